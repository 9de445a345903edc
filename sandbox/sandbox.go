// Package sandbox starts containers and proves their isolation.
//
// [Start] is the only way to a [Verified], and a Verified is the only way to
// start a process. It exists only if every probe passed in that very container.
package sandbox

import (
	"io"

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

// Command is a process to start in the sandbox's workdir.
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

// Size is a terminal's size in characters: Rows and Cols.
type Size = wall.Size

// Process is a started [Command]. Wait returns its exit code, Signal signals it
// and its group, and Resize sets the size of its terminal.
type Process = wall.Process

// RefusedError means that isolation was not proved, and nothing was started. Its
// Report has at least one probe that did not pass. Unwrap returns what kept the
// probes from running, if anything did.
type RefusedError = wall.RefusedError

// Why a sandbox stopped by itself. [Verified.Context] has one as its cause,
// wrapped with the details.
var (
	ErrTimeout     = wall.ErrTimeout
	ErrOutOfMemory = wall.ErrOutOfMemory
	ErrViolation   = wall.ErrViolation
	ErrLost        = wall.ErrLost
)

// Engine makes containers: pass one of package docker or oci to [Start]. You can
// wrap one of those, but not write your own, since the probes rest on types that
// are internal.
type Engine = wall.Engine

// What passes between [Start] and an [Engine].
type (
	// Host is what is known of an engine's machine before a start.
	Host = wall.Host
	// Spec is the container that an engine must make. It cannot ask for privilege.
	Spec = wall.Spec
	// Bind is a file or directory of the host, mounted in the container.
	Bind = wall.Bind
	// Container is a running guest.
	Container = wall.Container
	// Exit is how a guest ended.
	Exit = wall.Exit
)
