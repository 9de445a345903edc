package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal/claude/conversation"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/agent"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
)

func init() { commands = append(commands, runTaskCommand) }

func runTaskCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] PROMPT",
		Short: "Give the agent one task in a verified sandbox",
		Long: `Give the agent one task in a verified sandbox. A PROMPT of - is read from stdin.
The mode is bypassPermissions unless the policy or --mode sets another.

The agent's answer goes to stdout, progress and the summary to stderr. The model's
key comes from ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN or CLAUDE_CODE_OAUTH_TOKEN,
and never enters the sandbox. Nor do the credentials for Bedrock, Vertex or Foundry,
which the CLI's own variables choose, such as CLAUDE_CODE_USE_BEDROCK=1.

Ctrl-C interrupts the agent, and a second one kills it. Nothing is undone.`,
		Example: `  sandboxrun run "Make the tests pass" --gate 'python3 -m unittest' --deny 'Edit(tests/**)'
  sandboxrun run --copy --json - <task.md`,
	}
	flags := addSandboxFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print the result as one JSON document")
	stream := cmd.Flags().Bool("stream", false, "show the agent's text as it arrives")
	resume := cmd.Flags().String("resume", "", "go on with the conversation of `RUN-DIR`, of last, or of a session id")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		prompt, err := readPrompt(args)
		if err != nil {
			return err
		}
		var resumed *conversation.Conversation
		if cmd.Flags().Changed("resume") {
			if resumed, err = findConversation(*resume, flags.workdir, flags.out); err != nil {
				return err
			}
		}
		config, err := flags.prepareAgent(cmd.Context(), lint.Use{Mode: policy.ModeBypass}, resumed)
		if err != nil {
			return err
		}
		if config.Options.Policy.Permissions.Approver.Run == "" {
			config.Approver = terminalApprover()
		}
		return runTask(run.OnSignals(cmd.Context()), config, prompt, *asJSON, *stream)
	}
	return cmd
}

func readPrompt(args []string) (string, error) {
	if len(args) != 1 {
		return "", errors.New(`give the prompt as one argument, in quotes: sandboxrun run "Make the tests pass"`)
	}
	if args[0] != "-" {
		return args[0], nil
	}
	text, err := io.ReadAll(io.LimitReader(os.Stdin, agent.MaxPrompt+4))
	if err != nil {
		return "", fmt.Errorf("cannot read the prompt from stdin: %w", err)
	}
	return strings.TrimPrefix(string(text), "\uFEFF"), nil
}

// runTask runs the agent with its progress on stderr, and prints how it ended.
func runTask(ctx context.Context, config agent.Config, prompt string, asJSON, stream bool) error {
	config.OnEvent = new(progress).show
	live := liveText{out: os.Stdout}
	if asJSON || config.Options.Policy.Agent.OutputSchema != "" {
		live.out = os.Stderr // stdout is for the document alone
	}
	if stream {
		live.attach(&config)
	}
	stop := context.AfterFunc(ctx, func() { say("interrupting the agent; a second Ctrl-C kills it") })
	j, err := agent.Run(ctx, config, prompt)
	stop()
	if err != nil {
		return err
	}
	r := j.Result
	live.endLine()
	switch {
	case asJSON:
		err = text.WriteJSON(os.Stdout, r)
	case len(r.StructuredOutput) > 0:
		err = text.WriteJSON(os.Stdout, r.StructuredOutput)
	case r.Result != "" && !live.shown:
		_, err = fmt.Fprintln(live.out, text.Block(strings.TrimRight(r.Result, "\n")))
	}
	summarize(j, config.Options)
	if err != nil && j.ExitCode() == 0 {
		return exit(exitFailed, fmt.Errorf("cannot print the result: %w", err))
	}
	return exit(j.ExitCode(), nil)
}
