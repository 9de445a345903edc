package wall

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sandboxrun/sandboxrun/internal"
	"github.com/sandboxrun/sandboxrun/internal/guest"
	"github.com/sandboxrun/sandboxrun/internal/wall/canary"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
	"github.com/sandboxrun/sandboxrun/verify"
)

// Unproved is a container in which only the guest runs.
type Unproved struct{ box *box }

// Start makes a container. The error is a *policy.Error for a mistake in the
// request, and otherwise a [*RefusedError]. Either way nothing is left behind.
// ctx bounds the start only.
func Start(ctx context.Context, engine Engine, request Request) (*Unproved, error) {
	b := &box{
		request:  request,
		identity: verify.Sandbox{Image: request.Image, PolicyDigest: request.PolicyDigest, Sandboxrun: internal.Version()},
	}
	b.ctx, b.stop = context.WithCancelCause(context.Background())
	if err := b.start(ctx, engine); err != nil {
		return nil, b.giveUp(err)
	}
	return &Unproved{b}, nil
}

// Prove runs the probes. Unless all pass, the error is a [*RefusedError] and the
// container is closed. Either way u is used up.
func (u *Unproved) Prove(ctx context.Context) (*Proved, error) {
	b := u.box
	u.box = nil
	if err := b.prove(ctx); err != nil {
		return nil, b.giveUp(err)
	}
	b.supervise()
	return &Proved{box: b}, nil
}

// Close removes the container, unless Prove has taken it.
func (u *Unproved) Close() error {
	if u.box == nil {
		return nil
	}
	return u.box.close()
}

func (b *box) start(ctx context.Context, engine Engine) error {
	var mapper idMapper
	// The container keeps its own mounts, so ours are needed only for the start.
	defer b.background.Go(mapper.stop)

	var engineErr, workdirErr error
	var both sync.WaitGroup
	both.Go(func() { engineErr = b.reach(ctx, engine, &mapper) })
	both.Go(func() { b.workdir, workdirErr = b.request.Workdir() })
	both.Wait()
	if workdirErr != nil {
		return Refuse(b.identity, "filesystem.workdir", "a workdir that is safe to mount", workdirErr)
	}
	if engineErr != nil {
		return Refuse(b.identity, "kernel.engine", "an engine that answers", engineErr)
	}
	b.background.Go(func() { b.sweep(ctx, engine) })

	err := b.launch(ctx, engine, &mapper)
	if err == nil {
		err = b.connect(ctx)
	}
	if err != nil {
		return Refuse(b.identity, "kernel.engine", "the engine starts the guest as asked", err)
	}
	return nil
}

// reach asks the engine about its machine, and gets the guest for that machine.
func (b *box) reach(ctx context.Context, engine Engine, mapper *idMapper) (err error) {
	b.host, err = engine.Host(ctx)
	b.plan.Shares = b.host.shares()
	b.plan.Pod = b.host.Engine == evidence.Kubernetes
	b.identity.Engine = b.host.Engine
	b.identity.EngineVersion = b.host.Version
	b.identity.Runtime = b.host.Runtime
	if err != nil {
		return err
	}
	if mapper.guest, err = guest.Binary(ctx, b.host.Arch, b.request.Progress); err != nil {
		return err
	}
	if b.request.RootOwned && b.canMapIDs() {
		_ = mapper.start() // If it is needed, it is tried again.
	}
	return nil
}

func (b *box) sweep(ctx context.Context, engine Engine) {
	canary.Sweep()
	if err := engine.Sweep(ctx); err != nil && ctx.Err() == nil {
		b.request.Progress("warning: what an earlier run left could not be removed: " + err.Error())
	}
}

// launch has the engine start the guest.
func (b *box) launch(ctx context.Context, engine Engine, mapper *idMapper) error {
	spec, err := b.makeSpec(mapper.guest)
	if err != nil {
		return err
	}
	// The canaries are made while the engine works. But it may ship a copy, after
	// which the host cannot write to that.
	var canaries errgroup.Group
	canaries.Go(b.placeCanaries)
	if spec.Copy {
		err = canaries.Wait()
	}
	if err == nil {
		err = b.mapRoot(spec, mapper)
	}
	if err == nil {
		b.container, err = engine.Start(ctx, spec)
	}
	return cmp.Or(err, canaries.Wait())
}

// connect opens the stream to the guest.
func (b *box) connect(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	stopWatching := context.AfterFunc(ctx, func() { _ = b.container.Close() })
	defer stopWatching()
	if b.session, err = wire.Dial(b.container); err != nil {
		return fmt.Errorf("%w: %s", err, describe(b.exit()))
	}
	// If the guest cannot listen, the probe network.allowlist refuses the start.
	if stream, _, err := wire.DNS.Open(ctx, b.session, wire.None{}); err == nil {
		b.hasNameServer = true
		go serveDNS(stream, b.request.NameServer)
	}
	return nil
}

func serveDNS(stream *wire.Stream, answer func(query []byte) []byte) {
	defer stream.Close()
	for {
		datagram, err := wire.Receive[wire.Datagram](stream)
		if err != nil {
			return
		}
		datagram.Packet = answer(datagram.Packet)
		if datagram.Packet != nil {
			_ = wire.Send(stream, datagram) // a broken stream fails the next Receive
		}
	}
}
