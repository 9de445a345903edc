package workspace

import (
	"context"

	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/ownimage"
)

// OwnImage reads the Dockerfile or dev container that the policy names, or returns nil.
// Of o it uses Dir, RunDir, Hide and Policy.
func OwnImage(ctx context.Context, o Options) (*ownimage.Image, error) {
	return ownimage.Read(o.Policy.Image, o.Dir, func() (map[string]bool, error) { return hiddenPaths(ctx, o) })
}

// hiddenPaths returns what a sandbox could not read. Unlike newSurvey, it changes nothing.
func hiddenPaths(ctx context.Context, o Options) (map[string]bool, error) {
	dir, err := resolveWorkdir(o.Dir)
	if err != nil {
		return nil, err
	}
	s := &survey{dir: dir, files: dir, keys: o.Hide}
	if s.excluded, err = ownDirs(dir, []string{o.RunDir}); err != nil {
		return nil, err
	}
	if s.mounts, err = mountsBelow(dir); err != nil {
		return nil, err
	}
	if err := s.look(ctx); err != nil {
		return nil, err
	}
	plan, err := guard.NewPlan(s.spec(o.Policy), s.tree)
	if err != nil {
		return nil, err
	}
	return plan.Held(true), nil
}
