// Package sandbox starts containers and proves their isolation.
//
// [Start] is the only way to a [Verified], and a Verified is the only way to
// start a process. It exists only if every probe passed in that very container.
package sandbox

import (
	"errors"
	"io"
	"syscall"

	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/workspace/launch"
	"github.com/sandboxrun/sandboxrun/policy"
)

// Places inside every sandbox.
const (
	Workdir = evidence.Workdir
	Home    = evidence.Home
	Guest   = evidence.Guest
)

// Options say what to start.
type Options struct {
	// Policy may be nil, for the defaults.
	Policy *policy.Policy
	// Workdir is the one directory of the host that the sandbox sees. Empty
	// means the current directory.
	Workdir string
	// RunDir receives changes.patch and whatever is taken out of the workdir.
	// Empty means a new directory under the user's state directory.
	RunDir string
	// Files are added to the read-only root.
	Files []File
	// Progress, if set, is told of slow steps and of warnings.
	Progress func(string)

	// Internal is for sandboxrun's own commands.
	Internal launch.Options
}

// File is a file in the sandbox's root. Set one of Data, Source and Link.
type File struct {
	// Path is absolute, inside the sandbox.
	Path string
	Data []byte
	// Source is a file on the host, which is copied once and cached.
	Source string
	// Link makes the file a symbolic link with this target.
	Link       string
	Executable bool
}

// Command is a process to start in the sandbox, in [Verified.Cwd].
type Command struct {
	// Args[0] is looked up in the sandbox's PATH. If it cannot be run, the
	// process ends as in a shell: with a line on stderr and code 126 or 127.
	Args []string
	// Env is added to the sandbox's variables.
	Env []string
	// A nil Stdin is empty, and a nil Stdout or Stderr discards. The two are
	// never written at the same time.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// TTY, if set, gives the process a terminal. All output is then Stdout.
	TTY *Size
}

func (c Command) forWall(dir string) wall.Command {
	return wall.Command{
		Args: c.Args, Env: c.Env, Dir: dir, Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr, TTY: (*wall.Size)(c.TTY),
	}
}

// Size is a terminal's size in characters.
type Size struct{ Rows, Cols uint16 }

// Process is a started [Command].
type Process struct{ inner *wall.Process }

// Wait returns the exit code, which is 128 plus the signal for a process that
// was killed, once all its output is written. An error means that there is no
// code: the output could not be written, or the sandbox stopped.
func (p *Process) Wait() (int, error) { return p.inner.Wait() }

// PID returns the id that the process, its group and its session have in the sandbox.
func (p *Process) PID() int { return p.inner.PID() }

// Signal signals the process and its group. Numbers are Linux's.
func (p *Process) Signal(signal syscall.Signal) error { return p.inner.Signal(signal) }

// Resize sets the size of the process's terminal.
func (p *Process) Resize(size Size) error { return p.inner.Resize(wall.Size(size)) }

// RefusedError means that isolation was not proved, and nothing was started. Its
// field Report, a *verify.Report, has at least one probe that did not pass.
type RefusedError wall.RefusedError

func (e *RefusedError) Error() string { return (*wall.RefusedError)(e).Error() }

// Unwrap returns what kept the probes from running, if anything did.
func (e *RefusedError) Unwrap() error { return (*wall.RefusedError)(e).Unwrap() }

// public gives a refusal of the wall the type that callers can name.
func public(err error) error {
	if refused, ok := errors.AsType[*wall.RefusedError](err); ok {
		return (*RefusedError)(refused)
	}
	return err
}

// Why a sandbox stopped by itself. [Verified.Context] has one as its cause,
// wrapped with the details.
var (
	ErrTimeout     = wall.ErrTimeout
	ErrOutOfMemory = wall.ErrOutOfMemory
	ErrViolation   = wall.ErrViolation
	ErrLost        = wall.ErrLost
	// ErrDisrupted is an eviction, a lost node or a dropped stream. It can also come from [Start] or [Verified.Close].
	ErrDisrupted = wall.ErrDisrupted
)
