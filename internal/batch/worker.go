package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
)

type worker struct {
	*Batch
	runner  Runner
	onEvent func(Event)
	// cancel interrupts every attempt.
	cancel func()
}

// do gives a task its attempts, unless the batch has stopped.
func (w *worker) do(ctx context.Context, e *entry) {
	defer w.release(e.Workdir)
	if !w.mayStart(ctx) {
		return
	}
	digest := e.digest(w.config.Policy)
	h := w.store.history(e.ID, digest)
	if h.finished(e.Task) { // and so a failure that is to be retried
		h.judged = nil
	}
	for start, lost := time.Now(), 0; ; {
		a, err := w.attempt(ctx, e, digest, h)
		if a != nil {
			h.latest = a
		}
		if errors.Is(err, workspace.ErrSeed) {
			w.onEvent(Event{Kind: Note, Text: e.ID + " starts afresh: its workdir has changed, and its edits so far no longer apply"})
			h.judged = nil
			continue
		}
		if err == nil && conclusive(a.result) {
			h.judged = a
		}
		row := h.row(e.Task)
		ended := h.finished(e.Task) && err == nil || row.Status == record.SetupFailed
		w.record(e, row, ended, time.Since(start))
		w.onEvent(Event{Kind: Ended, Task: row, Of: e.Attempts})

		switch {
		case err != nil:
			w.abort(record.AgentError, fmt.Sprintf("the records of %s could not be stored: %v", e.ID, err))
		case stopsBatch(a.result):
			w.abort(row.Status, fmt.Sprintf("%s ended as %s: %s", e.ID, row.Status, row.Reason))
		}
		if err == nil && run.Disrupted(a.result) && lost < maxRepeats && w.mayStart(ctx) {
			lost++
			w.onEvent(Event{Kind: Note, Text: fmt.Sprintf("%s: repeating the attempt (%d of %d)", e.ID, lost, maxRepeats)})
			continue
		}
		if ended || h.judged != a || !w.mayStart(ctx) {
			return
		}
	}
}

func (w *worker) attempt(ctx context.Context, e *entry, digest digest, h history) (*attempt, error) {
	a, err := w.store.begin(e.ID, digest, h)
	if err != nil {
		return nil, err
	}
	live := &Running{ID: e.ID, Attempt: a.Attempt, Of: e.Attempts, Since: time.Now()}
	w.update(func() {
		w.running = append(w.running, live)
		row := &w.summary.Tasks[e.row]
		row.Status = record.Running
		row.Attempts = a.Attempt
		row.Reason = ""
	})
	defer w.update(func() { w.running = slices.DeleteFunc(w.running, func(r *Running) bool { return r == live }) })
	w.onEvent(Event{Kind: Started, Task: record.Task{ID: e.ID, Attempts: a.Attempt}, Of: e.Attempts})

	next := Attempt{
		Policy: e.Policy(w.config.Policy), Workdir: e.Workdir, Prompt: prompt(e.Task, h.judged), Out: a.dir,
		OnEvent: func(event record.Event) {
			w.mu.Lock()
			defer w.mu.Unlock()
			if event.Kind == record.KindToolCall || event.Kind == record.KindGate {
				live.Last = event
			}
		},
	}
	if a.Seed != "" {
		next.Seed = h.judged.patch()
	}
	result, err := w.runner.Run(ctx, next)
	if err != nil {
		// A result with no patch, or of a run that failed for want of disk, must not end the task.
		a.Before = (&attempt{stamp: a.stamp, result: result}).total()
		return a, errors.Join(err, a.void())
	}
	a.result = result
	for _, warning := range result.Warnings {
		// The others stay in the task's result. These put its status in doubt.
		if strings.HasSuffix(warning, workspace.GateAdvice) {
			w.onEvent(Event{Kind: Note, Text: fmt.Sprintf("warning: %s: %s", e.ID, warning)})
		}
	}
	return a, nil
}

func (w *worker) record(e *entry, row record.Task, ended bool, took time.Duration) {
	w.update(func() {
		w.summary.TotalCostUSD += row.TotalCostUSD - w.summary.Tasks[e.row].TotalCostUSD
		w.summary.CostEstimated = w.summary.CostEstimated || row.CostEstimated
		w.summary.Tasks[e.row] = row
		if ended {
			w.counts.add(row.Status)
			w.worked += took
		}
	})
}

// mayStart waits out a pause of the API first: a sandbox that started now would only use up its time.
func (w *worker) mayStart(ctx context.Context) bool {
	if w.config.Limiter != nil && w.config.Limiter.Wait(ctx) != nil || ctx.Err() != nil {
		return false
	}
	w.mu.Lock()
	cost := w.summary.TotalCostUSD
	w.mu.Unlock()
	budget := w.config.BudgetUSD
	if budget == 0 || cost < budget {
		return true
	}
	w.announce(record.BudgetExceeded, fmt.Sprintf(
		"the batch has cost $%.4f, which reaches its budget of $%g: raise --batch-budget-usd to go on", cost, budget))
	return false
}

func (w *worker) announce(cause record.Status, reason string) {
	if w.stop(cause, reason) {
		w.onEvent(Event{Kind: Note, Text: "stopping: " + reason})
	}
}

func (w *worker) abort(cause record.Status, reason string) {
	w.announce(cause, reason)
	w.cancel()
}

func (w *worker) release(workdir string) {
	last := false
	w.update(func() {
		w.users[workdir]--
		last = w.users[workdir] == 0
	})
	if !last {
		return
	}
	if err := w.runner.Release(workdir); err != nil {
		w.onEvent(Event{Kind: Note, Text: fmt.Sprintf("warning: the snapshot of %s was not removed: %v", workdir, err)})
	}
}
