package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/internal/run/terminal"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

func init() { commands = append(commands, execCommand) }

func execCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec [flags] -- COMMAND...",
		Short: "Run any command in a verified sandbox",
		Long: `Run any command in a verified sandbox. Its stdin, stdout, stderr and exit code are
passed through. At a terminal it gets a terminal. No agent and no key are needed.

Path rules, protected paths, limits and the allowlist bind the command as they bind
the agent.`,
		Example: "  sandboxrun exec -- python3 -m unittest\n  sandboxrun exec --deny 'Read(.env)' -- bash",
	}
	flags := addSandboxFlags(cmd)
	flags.hideAgentFlags()
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("name a command, as in 'sandboxrun exec -- ls -l'")
		}
		config, err := run.Prepare(cmd.Context(), flags.request(lint.Use{}))
		if err != nil {
			return err
		}
		warnOfAgentFlags(flags)
		j := run.Do(run.OnSignals(cmd.Context()), config, func(ctx context.Context, j *run.Job) error {
			return j.WithServices(ctx, nil, func() error { return runCommand(ctx, j, args) })
		})
		return endExec(j, config.Options.Policy.Workdir.Copy)
	}
	return cmd
}

func runCommand(ctx context.Context, j *run.Job, args []string) error {
	attach := runPiped
	if terminal.Present() {
		attach = terminal.Run
	}
	code, err := attach(ctx, j.Sandbox.Start, sandbox.Command{Args: args})
	if err == nil {
		noteExit(j, code)
	}
	return err
}

// warnOfAgentFlags names the flags that look like a protection, and bind only an agent.
func warnOfAgentFlags(flags *sandboxFlags) {
	var idle []string
	for _, name := range agentFlags {
		if flags.set.Changed(name) {
			idle = append(idle, "--"+name)
		}
	}
	for _, given := range flags.given["deny"] {
		if rule, _ := rules.Parse(given); rule.Access() == rules.NoPath { // Prepare has refused a bad one
			idle = append(idle, "--deny '"+given+"'")
		}
	}
	if len(idle) > 0 {
		warn("exec has no agent, so these do nothing: " + strings.Join(idle, ", "))
	}
}

func runPiped(ctx context.Context, start terminal.Starter, command sandbox.Command) (int, error) {
	stdout, resetStdout := terminal.Guard(os.Stdout)
	defer resetStdout()
	stderr, resetStderr := terminal.Guard(os.Stderr)
	defer resetStderr()
	command.Stdin = os.Stdin
	command.Stdout = stdout
	command.Stderr = stderr
	process, err := start(ctx, command)
	if err != nil {
		return 0, err
	}
	defer context.AfterFunc(ctx, func() {
		signal := syscall.SIGTERM
		if errors.Is(context.Cause(ctx), run.ErrInterrupted) {
			signal = syscall.SIGINT
		}
		_ = process.Signal(signal)
	})()
	return process.Wait()
}

func noteExit(j *run.Job, code int) {
	j.Killed = code == run.ExitKilled
	j.Result.ExitCode = &code
	j.Result.Status = record.Success
	if code != 0 {
		j.Result.Status = record.AgentError
		j.Result.Reason = exitedWith(code)
	}
}

func exitedWith(code int) string { return fmt.Sprintf("the command exited with code %d", code) }

// endExec says only what the command itself could not, and exits as it did
// unless the run ended for another reason.
func endExec(j *run.Job, onCopy bool) error {
	r := j.Result
	for _, warning := range r.Warnings {
		say("warning: " + warning)
	}
	for _, hint := range r.Hints {
		say(hint)
	}
	if onCopy && len(r.ChangedFiles) > 0 {
		say(fmt.Sprintf("%d changed in the copy, kept as %s", len(r.ChangedFiles), filepath.Join(j.Dir.Path, record.PatchFile)))
	}
	switch {
	case j.Err != nil:
		return j.Err
	case r.Status == record.Success:
		return nil
	case r.ExitCode != nil && r.Reason == exitedWith(*r.ExitCode):
		return exit(*r.ExitCode, nil)
	}
	return exit(j.ExitCode(), fmt.Errorf("%s: %s", r.Status, r.Reason))
}
