package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/go-units"

	"github.com/sandboxrun/sandboxrun/internal/wall/canary"
	"github.com/sandboxrun/sandboxrun/internal/wall/cgroup"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/verify"
)

// Verified is a running sandbox whose probes have all passed. Its methods are
// safe for concurrent use, except Reverify.
type Verified struct {
	options   Options
	host      Host
	identity  verify.Sandbox
	workspace *workspace.Workspace
	container Container
	session   *wire.Session
	network   network
	timeout   time.Duration

	hasNameServer bool

	plan     evidence.Plan
	facts    evidence.Facts
	canaries *canary.Set
	report   atomic.Pointer[verify.Report]

	ctx        context.Context
	stop       context.CancelCauseFunc
	background sync.WaitGroup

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

// windDown is how long processes get to end by themselves at the time limit.
const windDown = 5 * time.Second

var errClosed = errors.New("the sandbox is closed")

// Report returns the latest verification.
func (v *Verified) Report() *verify.Report { return v.report.Load() }

// Context ends when the sandbox stops. Unless Close stopped it, its cause wraps
// [ErrTimeout], [ErrOutOfMemory], [ErrViolation] or [ErrLost]. At the time limit,
// processes have five more seconds to end.
func (v *Verified) Context() context.Context { return v.ctx }

func (v *Verified) supervise() {
	v.background.Go(v.keepTime)
	v.background.Go(func() {
		if err := v.workspace.Watch(v.ctx); err != nil && v.ctx.Err() == nil {
			v.stop(fmt.Errorf("%w: %w", ErrViolation, err))
			_ = v.container.Close()
		}
	})
	v.background.Go(func() {
		select {
		case <-v.session.Done():
			v.stop(v.whyLost())
		case <-v.ctx.Done():
			select {
			case <-v.session.Done():
			case <-time.After(windDown):
				_ = v.container.Close()
			}
		}
	})
}

func (v *Verified) keepTime() {
	began := time.Now()
	for left := v.timeout; left > 0; left = v.allowance() - time.Since(began) {
		select {
		case <-v.ctx.Done():
			return
		case <-time.After(left):
		}
	}
	v.stop(fmt.Errorf("%w (%s): raise it with --timeout or limits.timeout", ErrTimeout, v.timeout))
}

func (v *Verified) allowance() time.Duration {
	if held := v.options.Internal.Held; held != nil {
		return v.timeout + min(held(), v.timeout)
	}
	return v.timeout
}

func (v *Verified) whyLost() error {
	if cause := context.Cause(v.ctx); cause != nil {
		return cause
	}
	exit := v.exit()
	if err := v.container.Close(); errors.Is(err, ErrViolation) {
		return err
	}
	if exit.OutOfMemory {
		return v.outOfMemory()
	}
	return fmt.Errorf("%w: %s", ErrLost, describe(exit))
}

func (v *Verified) outOfMemory() error {
	return fmt.Errorf("%w (%s): raise it with --memory or limits.memory",
		ErrOutOfMemory, units.BytesSize(float64(v.plan.Limits.Memory)))
}

// explain replaces the error of a broken stream with why the sandbox stopped.
func (v *Verified) explain(err error) error {
	select {
	case <-v.session.Done():
	case <-time.After(100 * time.Millisecond):
		return err
	}
	select {
	case <-v.ctx.Done():
		return context.Cause(v.ctx)
	case <-time.After(patience):
		return err
	}
}

// KillAll returns when PID 1 is the only process left in the sandbox.
func (v *Verified) KillAll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := wire.KillAll.Call(ctx, v.session, wire.None{}); err != nil {
		return v.explain(err)
	}
	return nil
}

// usage reads the cgroup from outside where it can, since by now the guest is
// in untrusted company. It is zero if the container has gone.
func (v *Verified) usage() evidence.Cgroup {
	select {
	case <-v.session.Done():
		return evidence.Cgroup{}
	default:
	}
	if v.host.Local {
		used, _ := cgroup.Read(v.facts.PID)
		return used
	}
	ctx, cancel := context.WithTimeout(context.Background(), windDown)
	defer cancel()
	files, _ := wire.CgroupFiles.Call(ctx, v.session, wire.None{})
	return evidence.ParseCgroup(files)
}

// Close kills every process, removes the container, makes the workdir safe for
// the host and writes the patch. Every call returns the same.
func (v *Verified) Close() (Outcome, error) {
	v.closeOnce.Do(func() { v.outcome, v.closeErr = v.close() })
	return v.outcome, v.closeErr
}

func (v *Verified) close() (Outcome, error) {
	v.flushNetwork()
	used := v.usage()
	v.stop(errClosed)
	removeErr := v.container.Close()
	_ = v.session.Close()
	v.network.close()
	v.background.Wait()
	done, err := v.workspace.Finish(context.Background())
	if errors.Is(removeErr, ErrViolation) {
		done.Violations, removeErr = append(done.Violations, removeErr.Error()), nil
	}
	return Outcome{
		RunDir: v.options.RunDir, Hints: v.network.log.hints,
		Changed: done.Changed, Violations: done.Violations, Warnings: done.Warnings,
		PeakMemory: used.PeakMemory, CPUTime: used.CPUTime, OOMKills: used.OOMKills, Throttles: used.Throttled,
	}, errors.Join(removeErr, err)
}
