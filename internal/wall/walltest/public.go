package walltest

import (
	"context"

	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Host implements sandbox.Engine.
func (e *Engine) Host(ctx context.Context) (sandbox.Host, error) {
	host, err := ForWall{e}.Host(ctx)
	return sandbox.Host(host), err
}

// Start implements sandbox.Engine. It passes on what the fake reads of a spec.
func (e *Engine) Start(ctx context.Context, s *sandbox.Spec) (sandbox.Container, error) {
	spec := &wall.Spec{Layers: s.Layers, UID: s.UID, GID: s.GID, Limits: s.Limits}
	for _, bind := range s.Binds {
		spec.Binds = append(spec.Binds, wall.Bind(bind))
	}
	container, err := ForWall{e}.Start(ctx, spec)
	return publicContainer{container}, err
}

type publicContainer struct{ wall.Container }

func (c publicContainer) Wait(ctx context.Context) (sandbox.Exit, error) {
	exit, err := c.Container.Wait(ctx)
	return sandbox.Exit(exit), err
}
