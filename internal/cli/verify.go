package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/attest"
	"github.com/sandboxrun/sandboxrun/internal/record/report"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/deep"
	"github.com/sandboxrun/sandboxrun/internal/run/foreign"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
	"github.com/sandboxrun/sandboxrun/verify"
)

func init() { commands = append(commands, verifyCommand) }

type verifier struct {
	flags       *sandboxFlags
	format      report.Format
	deep, agent bool
}

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [flags] [-- LAUNCHER...]",
		Short: "Start a sandbox, probe it and print the report",
		Long: `Start a sandbox, probe it and print the report. No agent and no key are needed.

With a LAUNCHER, probe someone else's sandbox instead. The launcher is any command
that runs the program named after it with stdin and stdout attached.

The exit code is 1 if a probe did not pass, and 125 if nothing could be probed.`,
		Example: `  sandboxrun verify --deep
  sandboxrun verify --format json -- docker run -i --rm debian
  sandboxrun verify -- kubectl exec -i my-pod --`,
	}
	v := verifier{flags: addSandboxFlags(cmd), format: report.Text}
	cmd.Flags().Var(&v.format, "format", "text, json, markdown, junit or html")
	cmd.Flags().BoolVar(&v.deep, "deep", false, "also run into each limit, in a throw-away sandbox")
	cmd.Flags().BoolVar(&v.agent, "agent", false, "also rehearse the rules and hooks with the real CLI and a scripted model")
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = func(cmd *cobra.Command, launcher []string) error {
		return v.run(run.OnSignals(cmd.Context()), launcher)
	}
	return cmd
}

func (v *verifier) run(ctx context.Context, launcher []string) error {
	var use lint.Use
	if v.agent {
		use.Mode = policy.ModeBypass
	}
	config, err := run.Prepare(ctx, v.flags.request(use))
	if err != nil {
		return err
	}
	if config.SignKey != nil && config.Out == "" {
		return errors.New("--sign-key signs a directory: give --out too")
	}
	var found *verify.Report
	switch {
	case len(launcher) == 0:
		found, err = v.ours(ctx, config)
	case v.deep || v.agent:
		return errors.New("--deep and --agent need a sandbox of our own: leave them out, or the launcher")
	default:
		found, err = foreign.Probe(ctx, launcher, say)
		if err != nil {
			err = exit(record.Refused.ExitCode(), err)
		}
	}
	if ctx.Err() != nil {
		return exit(record.Interrupted.ExitCode(), context.Cause(ctx))
	}
	if found == nil {
		return err
	}
	if writeErr := v.write(found, config.SignKey); writeErr != nil {
		return exit(exitFailed, writeErr)
	}
	if err == nil && found.Verdict != verify.Pass {
		return exit(exitFailed, nil)
	}
	return err
}

func (v *verifier) ours(ctx context.Context, config run.Config) (*verify.Report, error) {
	found, err := probeOnce(ctx, config)
	if err != nil || found.Verdict != verify.Pass {
		return found, err
	}
	if v.deep {
		found.Add(deep.Probes(ctx, config.Engine, config.Options)...)
	}
	if v.agent {
		return rehearse(ctx, config, v.flags.given.Last("agent-binary"), found)
	}
	return found, nil
}

// probeOnce starts a sandbox and closes it. An error beside the report means
// that it did not get as far as the probes.
func probeOnce(ctx context.Context, config run.Config) (*verify.Report, error) {
	dir, remove, err := disk.TempDir()
	if err != nil {
		return nil, exit(record.Refused.ExitCode(), err)
	}
	defer remove()
	config.Options.RunDir = dir
	box, err := sandbox.Start(ctx, config.Engine, config.Options)
	if refused, ok := errors.AsType[*sandbox.RefusedError](err); ok {
		if cause := refused.Unwrap(); cause != nil {
			return refused.Report, exit(record.Refused.ExitCode(), cause)
		}
		return refused.Report, nil
	} else if err != nil {
		return nil, err
	}
	if _, err := box.Close(); err != nil {
		return box.Report(), exit(exitFailed, err)
	}
	return box.Report(), nil
}

func (v *verifier) write(found *verify.Report, key *attest.Key) error {
	if v.flags.out != "" {
		dir, err := run.CreateDir(v.flags.workdir, v.flags.out)
		if err != nil {
			return err
		}
		// An audit with no result would look like a run that was killed.
		audit := filepath.Join(dir.Path, record.AuditFile)
		if err := errors.Join(run.WriteVerification(dir, found), dir.Close(), os.Remove(audit), key.SignDir(dir.Path)); err != nil {
			return err
		}
	}
	return report.Write(os.Stdout, v.format, report.Verification(found))
}
