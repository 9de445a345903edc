package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/claude/caller"
	"github.com/sandboxrun/sandboxrun/internal/claude/conversation"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/agent"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/internal/run/terminal"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

func init() { commands = append(commands, claudeCommand) }

func claudeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "claude [flags] -- CLI-ARGS...",
		Short: "Run the CLI itself in a verified sandbox, at a terminal or for an Agent SDK",
		Long: `Run the Claude Code CLI itself in a verified sandbox: at a terminal, or driven by an
Agent SDK through 'sandboxrun shim'.

The arguments after -- are the CLI's, and pass an allowlist: '-- --help' prints it.
They pick the permission mode unless the policy or --mode sets one. If none does, it
is default, in which the CLI asks before it acts.`,
		Example: "  sandboxrun claude\n  sandboxrun claude --mode bypassPermissions --timeout 4h -- --continue",
	}
	flags := addSandboxFlags(cmd)
	shim := cmd.Flags().String("shim", "", "the `PATH` of the shim that runs this command")
	_ = cmd.Flags().MarkHidden("shim")
	cmd.Flags().SetInterspersed(false)
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w\nThe CLI's own flags go after --, as in 'sandboxrun claude -- --continue'", err)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := runClaude(cmd.Context(), flags, *shim, args)
		if _, ran := errors.AsType[*exitError](err); err != nil && !ran && caller.FromSDK(args) {
			caller.Refuse(os.Stdin, os.Stdout, err)
		}
		return err
	}
	return cmd
}

func runClaude(ctx context.Context, flags *sandboxFlags, shim string, args []string) error {
	workdir, err := run.Workdir(flags.workdir)
	if err != nil {
		return err
	}
	resolved, err := filepath.EvalSymlinks(workdir)
	if err != nil {
		return err
	}
	places := slices.Compact([]string{resolved, workdir})
	// What the arguments resume adds to the policy, against which they are then read again.
	asked, err := caller.Parse(args, &policy.Policy{}, places, terminal.Present())
	if err != nil {
		return err
	}
	shelf, err := conversation.ShelfOf(resolved)
	if err != nil {
		return err
	}
	resumed, err := chooseConversation(asked, shelf, flags)
	if err != nil {
		return err
	}
	config, err := flags.prepareAgent(ctx, lint.Use{Mode: asked.Mode, Attended: true}, resumed)
	if err != nil {
		return err
	}
	config.Shelf = shelf
	p := config.Options.Policy
	request, err := caller.Parse(args, p, places, terminal.Present())
	switch {
	case err != nil:
		return err
	case request.Help:
		fmt.Println("These flags of the CLI pass into the sandbox:\n  " + strings.Join(caller.Flags(), "\n  "))
		return nil
	case request.Version && config.Binary != "":
		fmt.Printf("unknown (Claude Code at %s)\n", config.Binary) // to ask it would be to run it unsandboxed
		return nil
	case request.Version:
		fmt.Println(cmp.Or(p.Agent.Version, images.AgentVersion), "(Claude Code)")
		return nil
	}
	if config.Options.Internal.Protect, err = ownPrograms(shim); err != nil {
		return err
	}
	for _, note := range request.Notes {
		warn(note)
	}
	j, err := agent.RunFor(run.OnSignals(ctx), config, request)
	if j == nil {
		return err
	}
	return endClaude(j, config.Options, request.Interactive, err)
}

// ownPrograms returns the files that an SDK's next query runs on the host.
func ownPrograms(shim string) ([]string, error) {
	self, err := os.Executable()
	if err != nil || shim == "" {
		return []string{self}, err
	}
	shim, err = filepath.Abs(shim)
	return []string{self, shim}, err
}

func chooseConversation(
	request *caller.Request, shelf conversation.Shelf, flags *sandboxFlags,
) (*conversation.Conversation, error) {
	if request.Resume != nil && *request.Resume != "" {
		return findConversation(*request.Resume, flags.workdir, flags.out)
	} else if request.Resume == nil && !request.Continue {
		return nil, nil
	}
	kept := shelf.List()
	switch {
	case len(kept) == 0 && request.Resume == nil && !request.Interactive:
		return nil, nil // as the CLI does, start a new one
	case len(kept) == 0:
		return nil, fmt.Errorf("no conversation has been kept for %s: leave out --continue and --resume", flags.workdir)
	case request.Resume == nil:
		return findConversation(kept[0].ID, flags.workdir, "")
	}
	list := "--resume needs a session id or a run's directory. The latest here:"
	for _, entry := range kept[:min(len(kept), maxListed)] {
		list += fmt.Sprintf("\n  %s  %s", entry.ID, entry.Used.Format(time.DateTime))
	}
	return nil, errors.New(list)
}

// endClaude says what the CLI could not. The reason comes last, since an SDK
// puts the end of stderr in its error.
func endClaude(j *run.Job, options sandbox.Options, interactive bool, printErr error) error {
	r := j.Result
	for _, warning := range r.Warnings {
		warn(warning)
	}
	for _, hint := range r.Hints {
		say(hint)
	}
	sayHowToApply(j, options)
	if interactive && r.Status != record.Refused {
		say("changed: " + listFiles(r.ChangedFiles))
		say("records: " + j.Dir.Path)
		if r.SessionID != "" {
			say("to go on: sandboxrun claude [the same flags] -- --resume " + r.SessionID)
		}
	}
	switch {
	case r.Status != record.Success:
		return exit(j.ExitCode(), fmt.Errorf("%s: %s", r.Status, r.Reason))
	case printErr != nil:
		return exit(exitFailed, fmt.Errorf("cannot print the result: %w", printErr))
	}
	return nil
}
