package sandbox

import (
	"cmp"
	"context"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/verify"
)

// root is what lies under the wall's own layers.
type root struct {
	image       string
	packages    *images.Packages // nil if there are none
	packagesEnv []string
}

func (v *Verified) prepareRoot(ctx context.Context, engine Engine) error {
	p := v.options.Policy
	v.root.image = cmp.Or(p.Image, images.Default)
	if err := v.addPackages(ctx, engine); err != nil {
		v.root.close()
		identity := verify.Sandbox{Image: v.root.image, PolicyDigest: p.Digest()}
		return wall.Refuse(identity, "kernel.engine", "the image and its packages can be had", err)
	}
	return nil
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
	if e.root.packages != nil {
		tree := layer.Layer{{Path: images.PackagesPrefix, Tree: e.root.packages.Dir}}
		spec.Layers = append([]layer.Layer{tree}, spec.Layers...)
	}
	return e.Engine.Start(ctx, spec)
}
