package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// RunFresh runs a command in a new proved sandbox, with the policy's services. That has the files which git
// did not ignore at the start, what the set-up made of them, and then this run's changes. It needs Config.KeepStart,
// and nothing may write to the workdir meanwhile. lacks says what the agent had that the command has not.
func (j *Job) RunFresh(ctx context.Context, command sandbox.Command) (code int, lacks string, err error) {
	config, err := j.FromStart(ctx)
	if err != nil {
		return 0, "the git-ignored files, which the set-up may need", fmt.Errorf("the set-up failed on a clean copy: %w", err)
	}
	changes, err := j.workspace.HandOver(ctx, workspace.Handover{
		Base: config.Options.Internal.Base, Since: j.workBegan,
		Fetch: func(w io.Writer, sums io.Reader) error {
			return j.runGuest(ctx, "save-workdir", sandbox.Command{Stdin: sums, Stdout: w})
		},
	})
	if err != nil {
		return 0, "", err
	}
	config.Options.Internal.Seed = changes.Seed
	config.Options.RunDir = changes.RunDir
	config.Options.Progress = func(string) {} // this job's start has said it all
	code, err = j.runApart(ctx, config, command)
	return code, describeLacks(changes), err
}

func (j *Job) runApart(ctx context.Context, config Config, command sandbox.Command) (code int, err error) {
	fresh := &Job{config: config, Dir: j.Dir, Result: &record.Result{}, apart: true}
	if err := fresh.startSandbox(ctx); err != nil {
		j.noteDisruption(err)
		return 0, err
	}
	fresh.conclude(ctx, fresh.work(ctx, func(ctx context.Context, _ *Job) error {
		if err := writeReport(j.Dir, record.GateVerificationFile, fresh.Sandbox.Report()); err != nil {
			return err
		}
		return fresh.WithServices(ctx, nil, func() (err error) {
			code, err = fresh.Sandbox.Run(ctx, command)
			fresh.Result.Status = record.Success
			return err
		})
	}))
	j.noteDisruption(fresh.disruption)
	for _, warning := range slices.Concat(fresh.Result.Warnings, fresh.Result.Hints) {
		j.Dir.Audit(record.Event{Kind: record.KindNote, Text: "in the fresh gate's sandbox: " + warning})
	}
	if fresh.Result.Status != record.Success {
		return 0, errors.New(fresh.Result.Reason)
	}
	return code, nil
}

func describeLacks(c workspace.Changes) string {
	const elsewhere = "what the agent left in HOME, in /tmp, in installed packages or in a service"
	switch {
	case len(c.Written) > 0:
		return "git-ignored files that the run wrote (" + text.FirstFew(c.Written) + "), or " + elsewhere
	case len(c.Lacking) > 0:
		return "git-ignored files that no set-up makes (" + text.FirstFew(c.Lacking) + "), or " + elsewhere
	}
	return elsewhere + ": the patch holds none of that"
}
