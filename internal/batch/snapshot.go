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
	// home is the HOME that the set-up left, or "" if the policy has no set-up.
	home string
	// failure, if set, is the result of every such attempt.
	failure *record.Result
}

func (s *Sandboxes) takeSnapshot(ctx context.Context, workdir string) *snapshot {
	var taken snapshot
	var err error
	p := s.shared.Options.Policy
	taken.base, err = workspace.NewBase(ctx, workspace.Options{
		Dir: workdir, Exclude: []string{s.out}, Hide: s.shared.Options.Internal.Hide, Policy: p,
	})
	if err == nil && p.Setup.Run != "" {
		err = s.setUp(ctx, workdir, &taken)
	}
	switch {
	case ctx.Err() != nil:
		taken.failure = &record.Result{Status: record.Interrupted, Reason: "interrupted before anything started"}
	case err != nil:
		taken.failure = &record.Result{Status: record.Refused, Reason: fmt.Sprintf("cannot prepare %s: %v", workdir, err)}
	}
	return &taken
}

// setUp runs the set-up phase in a sandbox of its own, whose files the snapshot takes over.
func (s *Sandboxes) setUp(ctx context.Context, workdir string, taken *snapshot) error {
	config := s.shared.Config
	name := fmt.Sprintf("%.40s-%.4x", filepath.Base(workdir), sha256.Sum256([]byte(workdir)))
	config.Out = filepath.Join(s.out, stateDir, ".setup", name)
	config.Options.Workdir = workdir
	config.Options.Internal.Base = taken.base.ForSetup()
	taken.home = taken.base.HomeFile()

	r := run.SetUpOnce(ctx, config, taken.home).Result
	if r.Status == record.Success {
		return nil
	}
	for _, hint := range r.Hints {
		config.Options.Progress(hint)
	}
	taken.failure = &record.Result{
		Status: record.SetupFailed, Reason: r.Reason,
		Hints: append(r.Hints, "the set-up's own records are in "+config.Out),
	}
	if r.Status == record.Refused {
		taken.failure.Status = record.Refused
	}
	return nil
}
