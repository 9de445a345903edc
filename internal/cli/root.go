// Package cli holds sandboxrun's commands, one to a file. It is the only
// package that prints.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal"
	"github.com/sandboxrun/sandboxrun/internal/text"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

// commands is filled by each command's file:
//
//	func init() { commands = append(commands, execCommand) }
var commands []func() *cobra.Command

// exitError ends the program with a code of its own. Any other error is taken
// as bad usage. A nil err means that the command has said all there is to say.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string { return fmt.Sprint(e.err) }
func (e *exitError) Unwrap() error { return e.err }

// exit returns the error that ends the program with code, after printing err.
func exit(code int, err error) error {
	if code == 0 && err == nil {
		return nil
	}
	return &exitError{code, err}
}

// Root returns the tree of commands.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:           "sandboxrun",
		Short:         "Run the Claude Code CLI in a sandbox that is proved before it starts",
		Version:       internal.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee '%s --help'", err, cmd.CommandPath())
	})
	for _, command := range commands {
		root.AddCommand(command())
	}
	return root
}

// Main runs the command that args name and returns the exit code.
func Main(args []string) int {
	root := Root()
	root.SetArgs(args)
	err := root.ExecuteContext(context.Background())
	if err == nil {
		return 0
	}
	code := exitUsage
	if coded, ok := errors.AsType[*exitError](err); ok {
		code, err = coded.code, coded.err
	}
	if err != nil {
		say(err.Error())
	}
	return code
}

// say prints a line of progress or an error to stderr. The text may be untrusted.
func say(message string) {
	fmt.Fprintln(os.Stderr, "sandboxrun:", text.Block(message))
}
