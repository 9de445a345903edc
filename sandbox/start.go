package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal"
	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/guest"
	"github.com/sandboxrun/sandboxrun/internal/wall/canary"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
)

// patience bounds each step that an honest guest does in milliseconds.
const patience = time.Minute

// Start makes a sandbox and probes it. The error is a *policy.Error for a
// mistake in the options, and otherwise a [*RefusedError]. Either way nothing
// is left behind. ctx bounds the start only; the caller must Close the sandbox.
func Start(ctx context.Context, engine Engine, options Options) (*Verified, error) {
	// Validate respells, and other starts may be reading the caller's policy.
	options.Policy = new(*cmp.Or(options.Policy, &policy.Policy{}))
	options.Workdir = cmp.Or(options.Workdir, ".")
	if options.Progress == nil {
		options.Progress = func(string) {}
	}
	if err := options.Policy.Validate(); err != nil {
		return nil, err
	}
	v := &Verified{options: options, identity: verify.Sandbox{
		Image:        cmp.Or(options.Policy.Image, images.Default),
		PolicyDigest: options.Policy.Digest(),
		Sandboxrun:   internal.Version(),
	}}
	if err := v.planNetwork(); err != nil {
		return nil, err
	}
	v.ctx, v.stop = context.WithCancelCause(context.Background())
	if err := v.start(ctx, engine); err != nil {
		v.abandon()
		return nil, err
	}
	v.supervise()
	return v, nil
}

func (v *Verified) start(ctx context.Context, engine Engine) error {
	var hostErr, workdirErr error
	var lender lender
	// The container keeps its own mounts, so ours are needed only for the start.
	release := sync.OnceFunc(func() { v.background.Go(lender.stop) })
	defer release()
	var first sync.WaitGroup
	first.Go(func() {
		if v.host, hostErr = engine.Host(ctx); hostErr == nil {
			lender.guest, hostErr = guest.Binary(ctx, v.host.Arch, v.options.Progress)
		}
		if hostErr == nil && v.expectsToLend() {
			_ = lender.start() // If it is needed, it is tried again.
		}
	})
	first.Go(func() { workdirErr = v.prepareWorkdir(ctx, engine) })
	first.Wait()
	v.identity.Engine, v.identity.EngineVersion, v.identity.Runtime = v.host.Engine, v.host.Version, v.host.Runtime
	if workdirErr != nil {
		return v.refuse("filesystem.workdir", "a workdir that is safe to mount", workdirErr)
	}
	if hostErr != nil {
		return v.refuse("kernel.engine", "an engine that answers", hostErr)
	}
	v.background.Go(func() {
		canary.Sweep()
		if err := engine.Sweep(ctx); err != nil && ctx.Err() == nil {
			v.options.Progress("warning: what an earlier run left could not be removed: " + err.Error())
		}
	})
	err := v.launch(ctx, engine, &lender)
	if release(); err != nil {
		return v.refuse("kernel.engine", "the engine starts the guest as asked", err)
	}
	if err := v.verify(ctx); err != nil {
		return err
	}
	return v.openNetwork()
}

func (v *Verified) prepareWorkdir(ctx context.Context, engine Engine) (err error) {
	o := &v.options
	if o.RunDir == "" {
		runs, err := disk.StateDir("runs")
		if err != nil {
			return err
		}
		if o.RunDir, err = os.MkdirTemp(runs, time.Now().UTC().Format("20060102-150405-")); err != nil {
			return err
		}
	}
	canary.Unmark(o.Workdir)
	v.workspace, err = workspace.Prepare(ctx, workspace.Options{
		Dir: o.Workdir, RunDir: o.RunDir, Policy: o.Policy, Base: o.Internal.Base, Seed: o.Internal.Seed,
		Protect: o.Internal.Protect,
		Sweep:   func() { _ = engine.Sweep(ctx) }, // the sweep of every start reports a failure
	})
	if err != nil {
		return err
	}
	for _, warning := range v.workspace.Warnings() {
		o.Progress("warning: " + warning)
	}
	return nil
}

// launch starts the container and connects to its guest.
func (v *Verified) launch(ctx context.Context, engine Engine, lender *lender) error {
	spec, err := v.makeSpec(lender.guest)
	if err != nil {
		return err
	}
	// The canaries are made while the engine works. But it may ship a copy, after
	// which the host cannot write to that.
	var canaries errgroup.Group
	if canaries.Go(v.placeNonce); spec.Copy {
		err = canaries.Wait()
	}
	if err == nil {
		err = v.mapRoot(spec, lender)
	}
	if err == nil {
		v.container, err = engine.Start(ctx, spec)
	}
	if err = cmp.Or(err, canaries.Wait()); err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = v.container.Close() })()
	if v.session, err = wire.Dial(v.container); err != nil {
		return fmt.Errorf("%w: %s", err, describe(v.exit()))
	}
	v.serveDNS(ctx)
	return nil
}

// exit closes the container and returns how its guest ended.
func (v *Verified) exit() Exit {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_ = v.container.Close()
	exit, err := v.container.Wait(ctx)
	if err != nil {
		return Exit{Code: -1, Stderr: err.Error()}
	}
	return exit
}

func describe(exit Exit) string {
	return strings.TrimSpace(fmt.Sprintf("the guest exited with code %d %s", exit.Code, exit.Stderr))
}

// refuse reports a start that did not get as far as the probes, as the one
// probe that says why.
func (v *Verified) refuse(id, expected string, cause error) error {
	if _, usage := errors.AsType[*policy.Error](cause); usage {
		return cause
	}
	group, _, _ := strings.Cut(id, ".")
	report := v.newReport()
	report.Add(verify.Probe{
		ID: id, Group: verify.Group(group), Status: verify.Inconclusive,
		Expected: expected, Observed: cause.Error(),
		Fix: "mend what was observed; 'sandboxrun doctor' checks this machine",
	})
	return &RefusedError{Report: report, cause: cause}
}

func (v *Verified) newReport() *verify.Report {
	return &verify.Report{Version: 1, Time: time.Now().UTC(), Sandbox: v.identity, Notes: []string{evidence.Caveat}}
}

// abandon undoes a start that failed at any step.
func (v *Verified) abandon() {
	v.stop(nil)
	if v.container != nil {
		_ = v.container.Close()
	}
	v.network.close()
	if v.canaries != nil {
		v.removeNonce()
	}
	v.background.Wait()
	if v.workspace != nil {
		v.workspace.Discard()
	}
}
