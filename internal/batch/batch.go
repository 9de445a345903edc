package batch

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/policy"
)

// Config describes a batch.
type Config struct {
	// Tasks are all those of the file, and Shard picks this machine's.
	Tasks  []Task
	Shard  record.Shard
	Policy *policy.Policy
	Out    string
	Jobs   int
	// BudgetUSD, if not 0, is the cost at which no further attempt starts.
	BudgetUSD float64
	// RetryFailed starts the tasks that failed earlier afresh.
	RetryFailed bool
	// Limiter, if set, is that of the attempts' gateways. No attempt starts during its pauses.
	Limiter Limiter
}

// Limiter holds work back while the API asks us to slow down.
type Limiter interface {
	// Wait returns once no pause is in force, or with an error when ctx ends.
	Wait(ctx context.Context) error
}

// Runner runs attempts. Its methods are called concurrently.
type Runner interface {
	// Run returns an error if the attempt's records could not all be stored,
	// or workspace.ErrSeed if its seed no longer fits the workdir.
	Run(ctx context.Context, a Attempt) (*record.Result, error)
	// Release says that no task needs the workdir any more.
	Release(workdir string) error
}

// Attempt is one run of the agent.
type Attempt struct {
	Policy          *policy.Policy
	Workdir, Prompt string
	// Seed is the patch of the edits so far, or "".
	Seed string
	// Out is the run's directory.
	Out string
	// OnEvent gets each line of the audit that the agent causes.
	OnEvent func(record.Event)
}

// Batch is a locked output directory, and the work that is left to do in it.
type Batch struct {
	config Config
	store  *store
	// queue holds the tasks left, those of one workdir together so that few snapshots exist at once.
	queue []*entry

	mu      sync.Mutex
	summary record.Summary
	users   map[string]int // how many tasks left need each workdir
	running []*Running
	counts  Counts
	worked  time.Duration // on the tasks that have ended in this invocation
	cause   record.Status // of the stop
	dirty   bool
}

type entry struct {
	*Task
	row int
}

// Open locks the output directory and reads what earlier invocations left there.
func Open(config Config) (*Batch, error) {
	checked := map[string]bool{}
	for _, t := range config.Tasks {
		if !checked[t.Workdir] {
			if err := workspace.CheckResultsDir(t.Workdir, config.Out); err != nil {
				return nil, err
			}
			checked[t.Workdir] = true
		}
	}
	s, err := openStore(config.Out)
	if err != nil {
		return nil, err
	}
	b := &Batch{config: config, store: s, users: map[string]int{}}
	b.summary = record.Summary{Version: record.Version, Shard: config.Shard, Tasks: []record.Task{}}
	if err := b.plan(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// Close unlocks the directory.
func (b *Batch) Close() error { return b.store.lock.Close() }

// Dir is the absolute path of the output directory.
func (b *Batch) Dir() string { return b.store.dir }

func (b *Batch) plan() error {
	var workdirs []string
	byWorkdir := map[string][]*entry{}
	for i := range b.config.Tasks {
		t := &b.config.Tasks[i]
		if b.config.Shard.Count > 0 {
			b.summary.AllTasks = append(b.summary.AllTasks, t.ID)
		}
		if !t.In(b.config.Shard) {
			continue
		}
		if err := b.store.checkOurs(t.ID); err != nil {
			return err
		}
		h := b.store.history(t.ID, t.digest(b.config.Policy))
		if h.latest == nil && b.store.stamped(t.ID) {
			b.counts.Changed++
		}
		row := h.row(t)
		b.summary.Tasks = append(b.summary.Tasks, row)
		b.summary.TotalCostUSD += row.TotalCostUSD
		b.summary.CostEstimated = b.summary.CostEstimated || row.CostEstimated
		if h.finished(t) && (row.Status == record.Success || !b.config.RetryFailed) {
			b.counts.add(row.Status)
			continue
		}
		b.users[t.Workdir]++
		if b.users[t.Workdir] == 1 {
			workdirs = append(workdirs, t.Workdir)
		}
		byWorkdir[t.Workdir] = append(byWorkdir[t.Workdir], &entry{t, len(b.summary.Tasks) - 1})
	}
	for _, dir := range workdirs {
		b.queue = append(b.queue, byWorkdir[dir]...)
	}
	b.counts.Total = len(b.summary.Tasks)
	b.counts.Earlier = b.counts.Ended()
	return nil
}

// Outcome is how a batch ended.
type Outcome struct {
	Summary *record.Summary
	// ExitCode is the program's.
	ExitCode int
}

// Run works through the tasks that are left, and tells onEvent, concurrently,
// of each step. An error is a record that could not be stored.
func (b *Batch) Run(ctx context.Context, runner Runner, onEvent func(Event)) (Outcome, error) {
	b.update(func() { b.summary.StartedAt = time.Now().UTC() })
	// From here on, the summary no longer shows an earlier success of a task that has changed.
	if err := errors.Join(b.store.removeReports(), b.save()); err != nil {
		return Outcome{&b.summary, 1}, err
	}
	work, cancel := context.WithCancel(ctx)
	defer cancel()
	w := worker{Batch: b, runner: runner, onEvent: onEvent, cancel: cancel}

	var saver, workers sync.WaitGroup
	saver.Go(func() { b.keepSaved(work) })
	queue := make(chan *entry, len(b.queue))
	for _, e := range b.queue {
		queue <- e
	}
	close(queue)
	for range min(b.config.Jobs, len(b.queue)) {
		workers.Go(func() {
			for e := range queue {
				w.do(work, e)
			}
		})
	}
	workers.Wait()
	cancel()
	saver.Wait()

	if ctx.Err() != nil && b.counts.Ended() < b.counts.Total {
		b.stop(record.Interrupted, "interrupted")
	}
	err := b.save()
	return Outcome{&b.summary, b.exitCode(err)}, err
}

func (b *Batch) exitCode(saveErr error) int {
	switch {
	case b.cause != "":
		return b.cause.ExitCode()
	case saveErr != nil || b.counts.Succeeded < b.counts.Total:
		return 1
	}
	return 0
}

func (b *Batch) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	b.dirty = true
}

// stop keeps further attempts from starting. The first cause is kept, unless
// it was the budget: that lets attempts go on, so something worse can follow.
func (b *Batch) stop(cause record.Status, reason string) (recorded bool) {
	b.update(func() {
		recorded = b.cause == "" || b.cause == record.BudgetExceeded && cause != b.cause
		if recorded {
			b.cause = cause
			b.summary.Stopped = reason
		}
	})
	return recorded
}

// keepSaved keeps summary.json fresh for whoever watches it or outlives a kill.
// It rests in proportion to a write's cost, which grows with the batch.
func (b *Batch) keepSaved(ctx context.Context) {
	for rest := time.Second; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rest):
		}
		start := time.Now()
		_ = b.save() // Nothing rests on this copy, and the last save reports a failure.
		rest = max(time.Second, 100*time.Since(start))
	}
}

func (b *Batch) save() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.dirty {
		return nil
	}
	b.summary.DurationMS = time.Since(b.summary.StartedAt).Milliseconds()
	if err := writeJSON(filepath.Join(b.store.dir, record.SummaryFile), &b.summary); err != nil {
		return fmt.Errorf("the summary could not be written: %w", err)
	}
	b.dirty = false
	return nil
}
