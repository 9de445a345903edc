package wall

import (
	"cmp"
	"context"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
	"github.com/sandboxrun/sandboxrun/verify"
)

// Proved is a running container whose probes have all passed. Only
// [Unproved.Prove] makes one. It is safe for concurrent use.
type Proved struct {
	box *box
	// proof is locked while the probes run again, so that nothing starts meanwhile.
	proof sync.RWMutex
}

// Start starts a process in the workdir. ctx bounds the start only.
func (p *Proved) Start(ctx context.Context, c Command) (*Process, error) {
	p.proof.RLock()
	defer p.proof.RUnlock()
	return p.box.spawn(ctx, c, cmp.Or(c.Dir, evidence.Workdir))
}

// Run starts a process and waits for its exit code. If ctx ends or the sandbox
// stops first, it kills the process and returns the cause.
func (p *Proved) Run(ctx context.Context, c Command) (int, error) {
	process, err := p.Start(ctx, c)
	if err != nil {
		return 0, err
	}
	return process.waitOrKill(ctx)
}

// KillAll returns when PID 1 is the only process left.
func (p *Proved) KillAll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if _, err := wire.KillAll.Call(ctx, p.box.session, wire.None{}); err != nil {
		return p.box.explain(err)
	}
	return nil
}

// ProveAgain kills every process and runs the probes again. Unless all pass,
// the sandbox is stopped, and starts nothing more.
func (p *Proved) ProveAgain(ctx context.Context) error {
	p.proof.Lock()
	defer p.proof.Unlock()
	err := p.KillAll(ctx)
	if err == nil {
		p.box.plan.Used = true
		err = p.box.prove(ctx)
	}
	if err != nil {
		p.Stop(err)
	}
	return err
}

// Shipped reports whether the workdir was sent to the engine's machine.
func (p *Proved) Shipped() bool { return p.box.facts.Shipped }

// Report returns the latest verification.
func (p *Proved) Report() *verify.Report { return p.box.report.Load() }

// Context ends when the sandbox stops, with the reason as its cause.
func (p *Proved) Context() context.Context { return p.box.ctx }

// Stop kills the sandbox at once. It must still be closed.
func (p *Proved) Stop(cause error) {
	p.box.stop(cause)
	_ = p.box.container.Close()
}

// Usage reads the cgroup, from outside where it can, since by now the guest is
// in untrusted company. It is zero if the container has gone.
func (p *Proved) Usage() evidence.Cgroup {
	select {
	case <-p.box.session.Done():
		return evidence.Cgroup{}
	default:
	}
	if used, err := p.box.cgroupFromOutside(); err == nil {
		return used
	}
	ctx, cancel := context.WithTimeout(context.Background(), windDown)
	defer cancel()
	files, _ := wire.CgroupFiles.Call(ctx, p.box.session, wire.None{})
	return evidence.ParseCgroup(files)
}

// Close kills every process and removes the container. Its error wraps
// [ErrMayLive] unless the container is known to have ended.
func (p *Proved) Close() error { return p.box.close() }
