package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal/advise/starter"
	"github.com/sandboxrun/sandboxrun/internal/run"
)

func init() { commands = append(commands, initCommand) }

func initCommand() *cobra.Command {
	var workdir string
	cmd := &cobra.Command{
		Use:   "init [flags] [FILE]",
		Short: "Write a starter policy that fits the project",
		Long: `Write a policy for the project in the workdir: its toolchain, a cached set-up that reads
from this machine's registries, its tests as a fresh gate, and rules for its secrets
and tests. It knows npm, pnpm, Yarn, Go, pip, uv, Poetry, Cargo, Maven and Gradle.
It also copies the rules, hooks and MCP servers of .claude/settings.json and .mcp.json.

FILE defaults to sandboxrun.yaml in the workdir, and - is stdout. An existing file
is never overwritten. A policy counts only when it is given with --policy.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := run.Workdir(workdir)
			if err != nil {
				return err
			}
			file := filepath.Join(workdir, "sandboxrun.yaml")
			if len(args) == 1 {
				file = args[0]
			}
			written := starter.For(dir, starter.ThisMachine(cmd.Context()))
			if file == "-" {
				_, err = fmt.Fprint(cmd.OutOrStdout(), written.Text)
			} else {
				err = createFile(file, written.Text)
			}
			if err != nil {
				return err
			}
			for _, note := range written.Notes {
				say(note)
			}
			if file != "-" {
				up, _ := filepath.Rel(dir, written.Workdir) // Both are absolute.
				say(fmt.Sprintf("wrote %s. Read it, then try:\n  sandboxrun check -C %[2]s %[1]s\n"+
					"  sandboxrun run -C %[2]s --policy %[1]s \"Make the tests pass\"", asTyped(file), asTyped(filepath.Join(workdir, up))))
			}
			return nil
		},
	}
	cmd.Flags().StringVarP(&workdir, "workdir", "C", ".", "the project's directory")
	return cmd
}

func createFile(name, text string) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and is left as it is: name another file, or - for stdout", name)
	}
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, os.Remove(name))
	}
	return nil
}
