// Package terminal joins the user's terminal to a process in a sandbox. What
// the process writes is untrusted, so all of it goes through a [Screen].
package terminal

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/term"

	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Present reports whether stdin, stdout and stderr are all a terminal. With one
// of them redirected a process gets pipes, since a pty would mix the three.
func Present() bool { return Is(os.Stdin) && Is(os.Stdout) && Is(os.Stderr) }

// Is reports whether f is a terminal.
func Is(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Guard returns a writer for f that is a Screen if f is a terminal, and
// otherwise f itself. Call reset when the process has ended.
func Guard(f *os.File) (w io.Writer, reset func()) {
	if !Is(f) {
		return f, func() {}
	}
	screen := NewScreen(f)
	return screen, screen.Reset
}

// Starter starts a process in a sandbox.
type Starter func(context.Context, sandbox.Command) (*sandbox.Process, error)

// Run runs command on a pty that follows the user's terminal, and returns its
// exit code. When ctx ends, the process is hung up on.
func Run(ctx context.Context, start Starter, command sandbox.Command) (int, error) {
	return RunSuspendable(ctx, start, command, "")
}

// RunSuspendable is Run for a program that suspends itself on Ctrl-Z, and then
// prints suspended. The user gets their own shell back until they type fg.
func RunSuspendable(ctx context.Context, start Starter, command sandbox.Command, suspended string) (int, error) {
	// SIGQUIT would end us with the terminal still raw.
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGWINCH, syscall.SIGQUIT)
	defer signal.Stop(signals)

	fd := int(os.Stdin.Fd())
	saved, err := term.MakeRaw(fd)
	if err != nil {
		return 0, fmt.Errorf("cannot take over the terminal: %w", err)
	}
	screen := NewScreen(os.Stdout)
	restore := func() {
		screen.Reset()
		_ = term.Restore(fd, saved) // it fails if the terminal has gone
	}
	defer restore()

	watcher := &suspension{keys: os.Stdin, screen: screen, words: []byte(suspended), due: make(chan struct{}, 1)}
	command.Stdin = watcher
	command.Stdout = watcher
	command.Stderr = watcher
	command.TTY = new(size())
	command.Env = append(environment(), command.Env...)
	process, err := start(ctx, command)
	if err != nil {
		return 0, err
	}
	exited := make(chan struct{})
	go func() {
		_, _ = process.Wait()
		close(exited)
	}()
	// A signal or a resize fails only once the process has gone.
	for ended := ctx.Done(); ; {
		select {
		case <-exited:
			return process.Wait()
		case <-ended:
			ended = nil
			restore()                          // a further signal may end us before the process has gone
			_ = process.Signal(syscall.SIGHUP) // an interactive shell ignores SIGINT and SIGTERM
		case got := <-signals:
			if got == syscall.SIGWINCH {
				_ = process.Resize(size())
			} else {
				_ = process.Signal(syscall.SIGHUP)
			}
		case <-watcher.due:
			restore()
			stopJob()
			_, _ = term.MakeRaw(fd)
			_ = process.Resize(size())
			_ = process.Signal(linuxContinue)
		}
	}
}

func size() sandbox.Size {
	cols, rows, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || cols == 0 || rows == 0 {
		return sandbox.Size{Rows: 24, Cols: 80}
	}
	return sandbox.Size{Rows: uint16(rows), Cols: uint16(cols)}
}

// commonTerminals are those that even a small image has a description of.
var commonTerminals = []string{
	"dumb", "linux", "screen", "screen-256color", "tmux", "tmux-256color", "vt100", "vt220", "xterm",
}

func environment() []string {
	env := []string{"TERM=xterm-256color"}
	if name := os.Getenv("TERM"); slices.Contains(commonTerminals, name) {
		env[0] = "TERM=" + name
	}
	for _, name := range []string{"COLORTERM", "COLORFGBG", "NO_COLOR", "TERM_PROGRAM"} {
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}
