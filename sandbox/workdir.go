package sandbox

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/wall/canary"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
)

// prepareWorkdir makes the run's directory, and turns the path rules into mounts.
func (v *Verified) prepareWorkdir(ctx context.Context, engine Engine) (_ wall.Workdir, err error) {
	if err := v.makeRunDir(); err != nil {
		return wall.Workdir{}, err
	}
	o := v.options
	canary.Unmark(o.Workdir)
	v.workspace, err = workspace.Prepare(ctx, workspace.Options{
		Dir: o.Workdir, RunDir: o.RunDir, Policy: o.Policy, Base: o.Internal.Base, Seed: o.Internal.Seed,
		Protect: o.Internal.Protect, Hide: o.Internal.Hide, ImageFiles: v.root.own.Files,
		Cache: o.Internal.Cache, Overlay: o.Internal.Overlay, Ships: o.Internal.Ships,
		Sweep: func() error { return engine.Sweep(ctx) },
	})
	if err != nil {
		return wall.Workdir{}, err
	}
	if o.Internal.Prepared != nil {
		o.Internal.Prepared(v.workspace)
	}
	if err := v.shareTrust(); err != nil {
		return wall.Workdir{}, err
	}
	for _, warning := range v.workspace.Warnings() {
		o.Progress("warning: " + warning)
	}
	workdir := wall.Workdir{Root: v.workspace.Root(), Copy: v.workspace.IsCopy(), Notes: v.workspace.Notes()}
	for _, m := range v.workspace.Mounts() {
		writable := m.Kind == workspace.Pinned || m.Kind == workspace.Private
		workdir.Mounts = append(workdir.Mounts, wall.Mount{
			Bind:   wall.Bind{Source: m.Source, Target: m.Target, Writable: writable},
			Rule:   m.Rule,
			Hidden: m.Kind == workspace.Hidden,
		})
	}
	return workdir, nil
}

// makeRunDir comes before the scan, since only a directory that exists can be
// kept from the sandbox, which could else put a link in its place.
func (v *Verified) makeRunDir() (err error) {
	o := &v.options
	if o.RunDir == "" {
		runs, err := disk.StateDir("runs")
		if err != nil {
			return err
		}
		o.RunDir, err = os.MkdirTemp(runs, time.Now().UTC().Format("20060102-150405-"))
		v.madeDirs = []string{o.RunDir}
		return err
	}
	if err := workspace.CheckResultsDir(o.Workdir, o.RunDir); err != nil {
		return err
	}
	dir, err := filepath.Abs(o.RunDir)
	if err != nil {
		return err
	}
	for missing := dir; !exists(missing); missing = filepath.Dir(missing) {
		v.madeDirs = append(v.madeDirs, missing)
	}
	return os.MkdirAll(dir, 0o755)
}

// named gives each container what is known once the workdir is prepared: the run's name, and what it shares.
type named struct {
	Engine
	sandbox *Verified
}

func (e named) Start(ctx context.Context, spec *Spec) (Container, error) {
	spec.Run = filepath.Base(disk.RealPath(e.sandbox.options.RunDir))
	spec.Sharing = layer.Sharing{Dirs: e.sandbox.workspace.Common, Secrets: e.sandbox.secretValues()}
	return e.Engine.Start(ctx, spec)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !os.IsNotExist(err)
}

// discardWorkdir undoes prepareWorkdir, for a sandbox in which nothing ran.
func (v *Verified) discardWorkdir() {
	if v.workspace != nil {
		v.workspace.Discard()
	}
	for _, dir := range v.madeDirs {
		_ = os.Remove(dir) // only if it is empty
	}
}
