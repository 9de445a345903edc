package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/policy"
)

func init() { commands = append(commands, shimCommand) }

const shimHeader = "#!/bin/sh\n# Written by sandboxrun shim. It runs the Claude Code CLI in a verified sandbox.\n"

func shimCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "shim [flags] PATH",
		Short: "Write an executable that an Agent SDK takes as its CLI",
		Long: `Write an executable at PATH. Give it to an Agent SDK as pathToClaudeCodeExecutable
(TypeScript) or cli_path (Python), and each query runs in a verified sandbox on its cwd.

The shim keeps the flags given here. It reads the policy anew at each start.`,
		Example: "  sandboxrun shim --policy sandbox.yaml ~/bin/claude-sandboxed",
	}
	flags := addSandboxFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return errors.New("name the file to write, as in 'sandboxrun shim ./claude-sandboxed'")
		}
		use := lint.Use{Mode: policy.ModeDefault, Attended: true, AnyWorkdir: !flags.set.Changed("workdir")}
		if _, err := run.Prepare(cmd.Context(), flags.request(use)); err != nil {
			return err
		}
		path, err := filepath.Abs(args[0])
		if err != nil {
			return err
		}
		if err := checkShimPath(path); err != nil {
			return err
		}
		script, err := shimScript(flags)
		if err != nil {
			return err
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), renameio.WriteFile(path, script, 0o755)); err != nil {
			return fmt.Errorf("cannot write the shim: %w", err)
		}
		say("give this path to the SDK as pathToClaudeCodeExecutable or cli_path")
		_, err = fmt.Println(path)
		return err
	}
	return cmd
}

func checkShimPath(path string) error {
	if slices.Contains([]string{".js", ".mjs", ".jsx", ".ts", ".tsx"}, filepath.Ext(path)) {
		return fmt.Errorf("the SDK would run %s as JavaScript: choose a name without that ending", path)
	}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && info.Mode().IsRegular() {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		start, err := io.ReadAll(io.LimitReader(file, int64(len(shimHeader))))
		if err == nil && (len(start) == 0 || string(start) == shimHeader) {
			return nil
		}
	}
	return errors.Join(err, fmt.Errorf("%s exists and is not a shim: remove it, or choose another path", path))
}

func shimScript(flags *sandboxFlags) ([]byte, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	script := bytes.NewBufferString(shimHeader + "exec " + shellWord(self) + ` claude --shim="$0"`)
	flags.set.Visit(func(flag *pflag.Flag) {
		values := flags.given[flag.Name]
		if values == nil {
			values = []string{flag.Value.String()}
		}
		for _, value := range values {
			value, failure := anchored(flag.Name, value)
			err = errors.Join(err, failure)
			script.WriteString(" \\\n\t" + shellWord("--"+flag.Name+"="+value))
		}
	})
	script.WriteString(" \\\n\t-- \"$@\"\n")
	return script.Bytes(), err
}

// anchored makes a flag's path absolute: the shim runs in the workdir, which
// must not get to supply the policy.
func anchored(flag, value string) (string, error) {
	kind, path, hasKind := strings.Cut(value, ":")
	switch {
	case value == "":
	case flag == "image" && hasKind && slices.Contains([]string{"rootfs", "dockerfile", "devcontainer"}, kind):
		path, err := filepath.Abs(path)
		return kind + ":" + path, err
	case slices.Contains([]string{"policy", "floor", "sign-key", "workdir", "out", "agent-binary", "pod-template"}, flag),
		flag == "runtime" && strings.Contains(value, "/"):
		return filepath.Abs(value)
	}
	return value, nil
}

func shellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
