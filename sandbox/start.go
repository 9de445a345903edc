package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"syscall"

	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/policy"
)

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
	floored, err := options.Policy.WithFloors()
	if err != nil {
		return nil, err
	}
	options.Policy = floored
	if len(floored.Services) > 0 && !options.Internal.RunsServices {
		return nil, &policy.Error{
			Message: "sandbox.Start does not run a policy's services",
			Fix:     "use sandboxrun.Run, or take them out and start each with Verified.Start",
		}
	}
	if floored.Setup.Cache != nil && options.Internal.Prepared == nil {
		options.Progress("warning: sandbox.Start does not use setup.cache, so SetUp runs the set-up each time: sandboxrun.Run uses it")
	}
	v := &Verified{options: options}
	if err := v.planNetwork(); err != nil {
		return nil, err
	}
	if err := v.prepareRoot(ctx, engine); err != nil {
		v.network.close()
		return nil, public(err)
	}
	if err := v.open(ctx, engine); err != nil {
		v.root.close()
		return nil, public(err)
	}
	return v, nil
}

func (v *Verified) open(ctx context.Context, engine Engine) error {
	if err := v.start(ctx, rooted{named{engine, v}, v.root}); err != nil {
		v.network.close()
		v.discardWorkdir()
		return err
	}
	v.workspace.Shipped = v.proved.Shipped()
	v.watcher.Go(v.watchWorkdir)
	return nil
}

func (v *Verified) start(ctx context.Context, engine Engine) error {
	p := v.options.Policy
	unproved, err := wall.Start(ctx, wallEngine{engine}, wall.Request{
		Image:        v.root.image,
		Limits:       p.Limits,
		PolicyDigest: p.Digest(),
		Files:        entries(v.options.Files),
		Workdir:      func() (wall.Workdir, error) { return v.prepareWorkdir(ctx, engine) },
		RootOwned:    !p.Workdir.Copy && v.options.Internal.Base == nil && rootOwns(v.options.Workdir),
		Env:          func(image []string) ([]string, error) { return v.environment(ctx, engine, image) },
		Withheld:     v.withheld,
		Hosts:        openedHosts(p),
		NameServer:   v.network.answer,
		Held:         v.options.Internal.Held,
		Progress:     v.options.Progress,
	})
	if err != nil {
		return err
	}
	if v.proved, err = unproved.Prove(ctx); err != nil {
		return err
	}
	if err := v.openNetwork(); err != nil {
		_ = v.proved.Close()
		return err
	}
	return nil
}

func entries(files []File) (list []layer.Entry) {
	for _, file := range files {
		entry := layer.Entry{Path: file.Path, Mode: 0o644, Data: file.Data, Source: file.Source, Link: file.Link}
		if file.Executable {
			entry.Mode = 0o755
		}
		list = append(list, entry)
	}
	return list
}

func rootOwns(dir string) bool {
	info, err := os.Stat(dir)
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Uid == 0
}

func (v *Verified) watchWorkdir() {
	ctx := v.Context()
	if err := v.workspace.Watch(ctx); err != nil && ctx.Err() == nil {
		v.proved.Stop(fmt.Errorf("%w: %w", ErrViolation, err))
	}
}
