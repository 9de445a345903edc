package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/verify"
)

// Verified is a running sandbox whose probes have all passed. Its methods are
// safe for concurrent use.
type Verified struct {
	proved    *wall.Proved
	options   Options
	root      root
	network   network
	workspace *workspace.Workspace
	watcher   sync.WaitGroup
	// madeDirs are the run's directory and its parents, if the start made them.
	madeDirs []string

	closeOnce sync.Once
	outcome   Outcome
	closeErr  error
}

// Outcome is what a sandbox did, as known once it is gone.
type Outcome struct {
	// RunDir holds changes.patch.
	RunDir string
	// Changed lists the paths in the workdir that the sandbox changed.
	Changed []string
	// Commits are the ids of its commits in the workdir's own repository, oldest first.
	Commits []string
	// Branch is the one that it ended on there, or "".
	Branch string
	// Violations describe what it made against the policy. That was moved to RunDir.
	Violations []string
	Warnings   []string
	// Hints say which hosts were denied or out of reach, and what would allow them.
	Hints []string

	PeakMemory int64
	CPUTime    time.Duration
	// OOMKills counts the processes that the kernel killed for the memory limit.
	OOMKills int64
	// Throttles counts the times that the CPU limit held the sandbox back.
	Throttles int64
}

var errNotStarted = errors.New("the sandbox was not made by Start")

// Start starts a process. ctx bounds the start only.
func (v *Verified) Start(ctx context.Context, c Command) (*Process, error) {
	if v.proved == nil {
		return nil, errNotStarted
	}
	process, err := v.proved.Start(ctx, c.forWall(v.Cwd()))
	if err != nil {
		return nil, public(err)
	}
	return &Process{process}, nil
}

// Run starts a process and waits for its exit code. If ctx ends or the sandbox
// stops first, it kills the process and returns the cause.
func (v *Verified) Run(ctx context.Context, c Command) (int, error) {
	if v.proved == nil {
		return 0, errNotStarted
	}
	code, err := v.proved.Run(ctx, c.forWall(v.Cwd()))
	return code, public(err)
}

// Cwd returns where processes start: [Workdir], or the policy's workdir.cwd in it.
func (v *Verified) Cwd() string { return v.workspace.Cwd() }

// Listen listens on a TCP address inside the sandbox, such as "127.0.0.1:0".
// Its connections arrive on the host, and have a CloseWrite method. Any
// process inside can connect, so trust nothing that they carry.
func (v *Verified) Listen(ctx context.Context, address string) (net.Listener, error) {
	return v.proved.Listen(ctx, address)
}

// KillAll returns when PID 1 is the only process left in the sandbox.
func (v *Verified) KillAll(ctx context.Context) error { return v.proved.KillAll(ctx) }

// Reverify kills every process in the sandbox and runs the probes again. If
// one does not pass, the error is a [*RefusedError] and the sandbox is stopped.
func (v *Verified) Reverify(ctx context.Context) error { return public(v.proved.ProveAgain(ctx)) }

// Report returns the latest verification.
func (v *Verified) Report() *verify.Report {
	if v.proved == nil {
		return nil
	}
	return v.proved.Report()
}

// Context ends when the sandbox stops. Unless Close stopped it, its cause wraps
// [ErrTimeout], [ErrOutOfMemory], [ErrViolation], [ErrDisrupted] or [ErrLost].
// At the time limit, processes have five more seconds to end.
func (v *Verified) Context() context.Context { return v.proved.Context() }

// Close kills every process, removes the container, makes the workdir safe for
// the host and writes the patch. If the container cannot be shown to have ended,
// the rest is left to the next start, and the error says so. Every call returns the same.
func (v *Verified) Close() (Outcome, error) {
	v.closeOnce.Do(func() {
		v.outcome, v.closeErr = v.close()
		v.root.close()
	})
	return v.outcome, v.closeErr
}

func (v *Verified) close() (Outcome, error) {
	v.flushNetwork()
	used := v.proved.Usage()
	removeErr := v.proved.Close()
	v.network.close()
	v.watcher.Wait()
	outcome := Outcome{
		RunDir: v.options.RunDir, Hints: v.network.log.hints,
		PeakMemory: used.PeakMemory, CPUTime: used.CPUTime, OOMKills: used.OOMKills, Throttles: used.Throttled,
	}
	if errors.Is(removeErr, wall.ErrMayLive) {
		v.workspace.Abandon()
		return outcome, fmt.Errorf("%w\nThe workdir has not been checked, so run nothing from it: "+
			"the next start removes the container, makes the workdir safe and writes the patch", removeErr)
	}
	done, err := v.workspace.Finish(context.Background())
	outcome.Changed = done.Changed
	outcome.Commits = done.Commits
	outcome.Branch = done.Branch
	outcome.Violations = done.Violations
	outcome.Warnings = slices.Concat(done.Warnings, v.root.warnings(done.Changed))
	if errors.Is(removeErr, ErrViolation) {
		outcome.Violations = append(outcome.Violations, removeErr.Error())
		return outcome, err
	}
	return outcome, errors.Join(removeErr, err)
}
