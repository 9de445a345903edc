package cli

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal/demo"
	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/agent"
	"github.com/sandboxrun/sandboxrun/internal/run/engines"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/policy"
)

func init() { commands = append(commands, demoCommand) }

func demoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo [flags]",
		Short: "Watch a scripted model drive the real CLI; needs no key",
		Long: `Watch a scripted model drive the real CLI through a small Python project whose test
fails. It tries to read .env and to edit the tests, is denied, claims to be done, is
sent back by the gate, and fixes the code.

Only the model is scripted. No key is needed and nothing is paid. The project is made
in the state directory, and stays there.`,
		Args: cobra.NoArgs,
	}
	// The demo brings its own workdir and policy, and takes only the flags that say where it runs.
	flags := addSandboxFlags(&cobra.Command{})
	for _, name := range append([]string{"engine", "runtime", "image", "agent-binary", "copy", "out"}, engines.ClusterFlags...) {
		cmd.Flags().AddFlag(flags.set.Lookup(name))
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := stageDemo(flags); err != nil {
			return exit(record.Refused.ExitCode(), err)
		}
		server, err := demo.Model(func(text string) { printStep("it got", text) }).Serve()
		if err != nil {
			return exit(record.Refused.ExitCode(), err)
		}
		defer server.Close()
		request := flags.request(lint.Use{Mode: policy.ModeBypass})
		request.ModelEnv = server.Getenv
		config, err := run.Prepare(cmd.Context(), request)
		if err != nil {
			return err
		}

		say("demo with a SCRIPTED model: its tokens and cost are made up. The CLI and the sandbox are real.")
		say("project: " + flags.workdir)
		say("task: " + demo.Prompt)
		task := agent.Config{Config: config, Binary: flags.given.Last("agent-binary")}
		return runTask(run.OnSignals(cmd.Context()), task, demo.Prompt, false, false)
	}
	return cmd
}

// stageDemo writes the demo's files and points the flags at them.
func stageDemo(flags *sandboxFlags) error {
	demos, err := disk.StateDir("demos")
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(demos, "")
	if err != nil {
		return err
	}
	workdir, policyFile, err := demo.Write(dir)
	if err != nil {
		return err
	}
	flags.workdir, flags.out = workdir, cmp.Or(flags.out, filepath.Join(dir, "run"))
	return flags.set.Set("policy", policyFile)
}
