// Package sandbox starts containers and proves their isolation.
//
// [Start] is the only way to a [Verified], and a Verified is the only way to
// start a process. It exists only if every probe passed in that very container.
package sandbox

import (
	"errors"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/workspace/launch"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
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

// Why a sandbox stopped by itself. [Verified.Context] has one as its cause,
// wrapped with the details.
var (
	ErrTimeout     = errors.New("the time limit was reached")
	ErrOutOfMemory = errors.New("the memory limit was reached")
	ErrViolation   = errors.New("the policy was violated")
	ErrLost        = errors.New("the sandbox ended unexpectedly")
)

// RefusedError means that isolation was not proved. Nothing was started.
type RefusedError struct {
	// Report has at least one probe that did not pass.
	Report *verify.Report
	cause  error
}

func (e *RefusedError) Error() string {
	if e.cause != nil {
		return e.cause.Error()
	}
	var text strings.Builder
	text.WriteString("isolation was not proved")
	lastFix := ""
	for _, p := range e.Report.Failures() {
		text.WriteString("\n  " + p.ID + " (" + string(p.Status) + "): expected " + p.Expected + "; observed " + p.Observed)
		if p.Fix != lastFix {
			text.WriteString("\n    fix: " + p.Fix)
		}
		lastFix = p.Fix
	}
	return text.String()
}

// Unwrap returns what kept the probes from running, if anything did.
func (e *RefusedError) Unwrap() error { return e.cause }
