package batch

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/agent"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
)

// Sandboxes is the Runner that gives each attempt a verified sandbox. The
// attempts share the engine, the rate limiter, and each workdir's snapshot and set-up.
type Sandboxes struct {
	shared agent.Config
	out    string

	mu        sync.Mutex
	snapshots map[string]func() *snapshot
}

// NewSandboxes returns the Runner for the batch in the directory out. shared
// has the batch's own policy, and must have a Limiter.
func NewSandboxes(shared agent.Config, out string) *Sandboxes {
	return &Sandboxes{shared: shared, out: out, snapshots: map[string]func() *snapshot{}}
}

// Run implements Runner.
func (s *Sandboxes) Run(ctx context.Context, a Attempt) (*record.Result, error) {
	from := s.snapshot(ctx, a.Workdir)
	if from.failure != nil {
		return unstarted(a.Out, *from.failure)
	}
	config := s.shared
	config.Out = a.Out
	config.Cached = from.cached
	config.OnEvent = a.OnEvent
	options := &config.Options
	options.Policy = a.Policy
	options.Workdir = a.Workdir
	options.Internal.Base = from.base
	options.Internal.Seed = a.Seed
	heldBefore := config.Limiter.Held()
	options.Internal.Held = func() time.Duration { return s.shared.Limiter.Held() - heldBefore }

	j, err := agent.Run(ctx, config, a.Prompt)
	if j == nil {
		return unstarted(a.Out, record.Result{Status: record.Refused, Reason: err.Error()})
	}
	for _, hint := range j.Result.Hints {
		options.Progress(hint)
	}
	return j.Result, unusable(j)
}

// unusable says why a job's records must not end its task. Any other fault may
// be the agent's doing, and so must fail that task alone.
func unusable(j *run.Job) error {
	switch {
	case j.Dir == nil:
		return j.Err
	case noRoom(j.Fault):
		return j.Fault
	case errors.Is(j.Refusal, workspace.ErrSeed) && !noRoom(j.Refusal):
		return j.Refusal
	case j.Fault != nil:
		if _, err := record.ReadResult(j.Dir.Path); err != nil {
			return j.Fault
		}
	}
	return nil
}

// noRoom goes by the text, since git and the engines report in no other way.
func noRoom(err error) bool {
	text := strings.ToLower(fmt.Sprint(err))
	return strings.Contains(text, syscall.ENOSPC.Error()) || strings.Contains(text, "quota exceeded")
}

// unstarted stores the result of an attempt that never got a sandbox.
func unstarted(out string, result record.Result) (*record.Result, error) {
	result.StartedAt = time.Now().UTC()
	dir, err := record.Create(out)
	if err != nil {
		return &result, err
	}
	return &result, errors.Join(dir.Close(), dir.WriteResult(&result))
}

// snapshot takes a workdir's snapshot, or waits for the attempt that is taking it.
func (s *Sandboxes) snapshot(ctx context.Context, workdir string) *snapshot {
	s.mu.Lock()
	take := s.snapshots[workdir]
	if take == nil {
		take = sync.OnceValue(func() *snapshot { return s.takeSnapshot(ctx, workdir) })
		s.snapshots[workdir] = take
	}
	s.mu.Unlock()
	return take()
}

// Release implements Runner.
func (s *Sandboxes) Release(workdir string) error {
	s.mu.Lock()
	take := s.snapshots[workdir]
	delete(s.snapshots, workdir)
	s.mu.Unlock()
	if take == nil || take().base == nil {
		return nil
	}
	return take().base.Close()
}
