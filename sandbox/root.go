package sandbox

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/internal/workspace/ownimage"
	"github.com/sandboxrun/sandboxrun/verify"
)

// root is what lies under the wall's own layers.
type root struct {
	// image is the engine's name for it.
	image string
	// own is zero unless the policy names a Dockerfile or a dev container.
	own         ownimage.Image
	packages    *images.Packages // nil if there are none
	packagesEnv []string
	// dropped names the variables that did not reach the sandbox.
	dropped []string
}

func (v *Verified) prepareRoot(ctx context.Context, engine Engine) error {
	err := v.readOwnImage(ctx)
	p := v.options.Policy
	v.root.image = cmp.Or(v.root.own.Ref, p.Image, images.Default)
	if err == nil {
		err = v.addPackages(ctx, engine)
	}
	if err != nil {
		v.root.close()
		identity := verify.Sandbox{Image: v.root.image, PolicyDigest: p.Digest()}
		return wall.Refuse(identity, "kernel.engine", "the image and its packages can be had", err)
	}
	return nil
}

func (v *Verified) readOwnImage(ctx context.Context) error {
	o := v.options
	if own := o.Internal.Image; own != nil && own.Name == o.Policy.Image {
		v.root.own = *own
		return nil
	}
	own, err := workspace.OwnImage(ctx, workspace.Options{Dir: o.Workdir, RunDir: o.RunDir, Hide: o.Internal.Hide, Policy: o.Policy})
	if own == nil {
		return err
	}
	v.root.own = *own
	for _, warning := range own.Warnings {
		o.Progress("warning: " + warning)
	}
	return nil
}

// warnings tell of changed files that the next build would run or install outside the sandbox.
func (r root) warnings(changed []string) []string {
	inputs := r.own.Inputs(changed)
	if len(inputs) == 0 {
		return nil
	}
	const shown = 5
	more := ""
	if len(inputs) > shown {
		more = fmt.Sprintf(" and %d more", len(inputs)-shown)
		inputs = inputs[:shown]
	}
	return []string{fmt.Sprintf("the run changed inputs of the image's build, which runs outside the sandbox: "+
		"read %q%s before the next run", inputs, more)}
}

func (r root) close() {
	if r.packages != nil {
		_ = r.packages.Close()
	}
}

// rooted is an engine that puts a root under each spec.
type rooted struct {
	Engine
	root root
}

func (e rooted) Start(ctx context.Context, spec *Spec) (Container, error) {
	spec.Build = e.root.own.Build
	if e.root.packages != nil {
		tree := layer.Layer{{Path: images.PackagesPrefix, Tree: e.root.packages.Dir}}
		spec.Layers = append([]layer.Layer{tree}, spec.Layers...)
	}
	return e.Engine.Start(ctx, spec)
}
