package batch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
)

// snapshot is what every attempt on one workdir starts from.
type snapshot struct {
	base *workspace.Base
	// cached says that no set-up had to run for it.
	cached bool
	// failure, if set, is the result of every such attempt.
	failure *record.Result
}

func (s *Sandboxes) takeSnapshot(ctx context.Context, workdir string) *snapshot {
	var taken snapshot
	var err error
	if o := s.shared.Options; o.Policy.Setup.Run != "" {
		taken = s.setUp(ctx, workdir)
	} else {
		taken.base, err = workspace.NewBase(ctx, workspace.Options{
			Dir: workdir, Exclude: []string{s.out}, Hide: o.Internal.Hide, Policy: o.Policy,
		})
	}
	switch {
	case ctx.Err() != nil:
		taken.failure = &record.Result{Status: record.Interrupted, Reason: "interrupted before anything started"}
	case err != nil:
		taken.failure = &record.Result{Status: record.Refused, Reason: fmt.Sprintf("cannot prepare %s: %v", workdir, err)}
	}
	return &taken
}

// setUp takes the snapshot with the set-up's result in it.
func (s *Sandboxes) setUp(ctx context.Context, workdir string) snapshot {
	config := s.shared.Config
	name := fmt.Sprintf("%.40s-%.4x", filepath.Base(workdir), sha256.Sum256([]byte(workdir)))
	config.Out = filepath.Join(s.out, stateDir, ".setup", name)
	config.Options.Workdir = workdir

	base, j := run.SetUpOnce(ctx, config, s.out)
	for lost := 0; run.Disrupted(j.Result) && lost < maxRepeats; lost++ {
		config.Options.Progress("warning: " + j.Result.Reason + "; repeating the set-up")
		base, j = run.SetUpOnce(ctx, config, s.out)
	}
	r := j.Result
	if base != nil {
		return snapshot{base: base, cached: r.Setup.Cached}
	}
	for _, hint := range r.Hints {
		config.Options.Progress(hint)
	}
	failure := &record.Result{
		Status: record.SetupFailed, Reason: r.Reason,
		Hints: append(r.Hints, "the set-up's own records are in "+config.Out),
	}
	if r.Status == record.Refused || run.Disrupted(r) {
		failure.Status = r.Status
	}
	return snapshot{failure: failure}
}
