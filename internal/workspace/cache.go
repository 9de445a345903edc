package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
	"github.com/sandboxrun/sandboxrun/internal/workspace/snapshot"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// ErrSecret is wrapped by the error for a set-up that left a secret's value on disk.
var ErrSecret = errors.New("the set-up left the value of a secret on disk")

// A Cache gives one run its snapshot: the one that fits, or else a new one. Close it after the run.
type Cache struct {
	// Settings stands for all of the key but the workdir and its files.
	Settings string
	// Renew makes a new snapshot in any case.
	Renew bool
	// Secrets must not be in a snapshot.
	Secrets []string
	// SetUp runs the set-up on a Base, and returns what identifies the image that it ran on.
	SetUp          func(context.Context, *Base) (image string, err error)
	Progress, Warn func(string)

	found *snapshot.Snapshot
	// rejected are snapshots of another image.
	rejected []string
	// setups counts those that were run.
	setups int
	// unfit says that the set-up can leave no snapshot.
	unfit bool
	// accepted says that a sandbox runs on found, so that the job's other sandboxes must get the same.
	accepted bool
}

// Hit reports whether the run has a snapshot for which it ran no set-up. c may be nil.
func (c *Cache) Hit() bool { return c != nil && c.found != nil && c.setups == 0 }

// Accept is told the image of the sandbox that has started, which no engine knows sooner. If it returns
// false the snapshot is another image's, and the next start will not get it. c may be nil.
func (c *Cache) Accept(image string) bool {
	if c == nil || c.found == nil {
		return true
	}
	if c.accepted = !c.Hit() || c.found.Image == image; c.accepted {
		return true
	}
	c.rejected = append(c.rejected, c.found.Dir)
	c.Close()
	return false
}

// Close lets the snapshot be pruned. c may be nil.
func (c *Cache) Close() {
	if c != nil {
		c.found.Close()
		c.found = nil
	}
}

// survey is newSurvey with the snapshot's parts in place of the user's own. c may be nil.
func (c *Cache) survey(ctx context.Context, o Options, forCopy bool) (*survey, error) {
	const maxSetups = 2
	// A set-up takes long, so after one the workdir is looked at again.
	for {
		s, err := newSurvey(ctx, o, forCopy)
		if err != nil || c == nil || c.unfit {
			return s, err
		}
		if c.accepted {
			s.add(c.found)
			return s, nil
		}
		key, unmatched, err := s.key(c.Settings, o.Policy.Setup.Cache)
		if err != nil {
			return nil, err
		}
		shelf, err := snapshot.Open(key)
		if err != nil {
			return nil, err
		}
		if c.take(ctx, shelf, s) {
			s.warnings = append(s.warnings, unmatched...)
			s.add(c.found)
			return s, nil
		}
		if c.setups == maxSetups {
			return nil, errors.New("the files of setup.cache keep changing while the set-up runs: try again")
		}
		for _, warning := range s.recovered {
			c.Warn(warning)
		}
		if err := c.build(ctx, shelf, s, o); err != nil {
			return nil, err
		}
	}
}

// take reports whether the shelf has a snapshot that may be used.
func (c *Cache) take(ctx context.Context, shelf snapshot.Shelf, s *survey) bool {
	if c.Renew && c.setups == 0 {
		return false
	}
	newest := shelf.Newest(ctx)
	if newest == nil || slices.Contains(c.rejected, newest.Dir) || !s.hasRoomFor(newest) {
		newest.Close()
		return false
	}
	c.Close()
	c.found = newest
	return true
}

// build runs the set-up on a clean copy, unless another run has just done so. It uses s up.
func (c *Cache) build(ctx context.Context, shelf snapshot.Shelf, s *survey, o Options) error {
	waited := false
	lock, err := shelf.Lock(ctx, func() {
		waited = true
		c.Progress("waiting for another run that is doing the same set-up")
	})
	if err != nil {
		return err
	}
	defer lock.Close()
	if waited || c.take(ctx, shelf, s) {
		return nil
	}
	base, err := s.makeBase(ctx, o.Policy, true)
	if err != nil {
		return err
	}
	defer base.Close()
	c.setups++
	// The key must be that of the files which the set-up gets.
	key, _, err := s.key(c.Settings, o.Policy.Setup.Cache)
	if again, _ := snapshot.Open(key); err != nil || again != shelf {
		return err
	}
	image, err := c.SetUp(ctx, base)
	if err != nil {
		return err
	}
	return c.store(ctx, shelf, base, image, diskLimit(o.Policy))
}

// store makes a snapshot of a clean Base that has been set up.
func (c *Cache) store(ctx context.Context, shelf snapshot.Shelf, base *Base, image string, limit int64) (err error) {
	s := base.survey
	// Python makes these again by itself, and in place each would be a mount.
	parts := slices.DeleteFunc(s.tree.IgnoredParts(), func(name string) bool { return path.Base(name) == "__pycache__" })
	kept := s.tree.Only(tree.NewPaths(slices.Concat(parts, newEmptyDirs(base.first.tree, s.tree))))
	files := snapshot.Source{Dir: s.files, Tree: kept}
	changed := snapshot.Source{Dir: s.files, Tree: s.tree.Only(tree.NewPaths(base.changed))}
	home := snapshot.Source{Dir: s.home}
	if home.Tree, err = tree.Scan(ctx, s.home, tree.ScanOptions{IntoGit: true, Force: true}); err != nil {
		return err
	}
	if size(files.Tree)+size(changed.Tree) > limit {
		return c.giveUp("its files, with the holes in them, are larger than limits.disk")
	}
	for _, source := range []snapshot.Source{files, changed, home} {
		name, err := source.FindSecret(ctx, c.Secrets)
		if source == home && name != "" {
			name = "~/" + name
		}
		if name != "" {
			return fmt.Errorf("%w, in %s: have setup.run remove it before it ends, or give the secret under setup.http", ErrSecret, name)
		} else if err != nil {
			return err
		}
	}
	if len(base.changed) > 0 {
		return c.giveUp("it changed files that git does not ignore (" + repo.List(base.changed) + "): ignore or commit them")
	}
	if err := removeOthers(s.files, s.tree, kept); err != nil {
		return err
	}
	c.Close()
	c.found, err = shelf.Add(ctx, s.dir, snapshot.Manifest{Image: image, Parts: parts}, files, home)
	return err
}

func (c *Cache) giveUp(why string) error {
	c.Close()
	c.unfit = true
	c.Warn("the set-up left no snapshot, and so runs again as it would without setup.cache: " + why)
	return nil
}

func size(t *tree.Tree) (total int64) {
	for _, n := range t.Root.Below(".") {
		if n.IsRegular() {
			total += min(n.Size, 1<<40)
		}
	}
	return total
}

// newEmptyDirs returns those that git does not ignore. It does not show them either.
func newEmptyDirs(before, after *tree.Tree) (names []string) {
	for dir, n := range after.Without(tree.NewPaths(after.IgnoredParts())).Root.Below(".") {
		name := tree.Join(dir, n.Name)
		if n.IsDir() && !n.Closed && before.Root.Find(name) == nil && len(after.Root.Find(name).Children) == 0 {
			names = append(names, name)
		}
	}
	return names
}

// removeOthers leaves in dir, which holds all, only what kept has.
func removeOthers(dir string, all, kept *tree.Tree) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var visit func(path string, all, kept *tree.Node) error
	visit = func(path string, all, kept *tree.Node) (err error) {
		for _, n := range all.Children {
			if stays := kept.Child(n.Name); stays == nil {
				err = errors.Join(err, tree.Remove(root, tree.Join(path, n.Name)))
			} else if stays != n {
				stays.Ignore = nil
				stays.Tracked = false
				err = errors.Join(err, visit(tree.Join(path, n.Name), n, stays))
			}
		}
		return err
	}
	kept.Root.Ignore = nil
	return visit(".", all.Root, kept.Root)
}

// hasRoomFor is false if the snapshot would cover something that git does not ignore, as after `git add -f`.
func (s *survey) hasRoomFor(found *snapshot.Snapshot) bool {
	parts := tree.NewPaths(found.Parts)
	var fits func(path string, own, theirs *tree.Node) bool
	fits = func(path string, own, theirs *tree.Node) bool {
		switch {
		case own == nil:
			return true
		case parts.Covers(path):
			return isAllIgnored(own)
		case !own.IsDir() || own.Closed:
			return false
		}
		return !slices.ContainsFunc(theirs.Children, func(n *tree.Node) bool {
			return !fits(tree.Join(path, n.Name), own.Child(n.Name), n)
		})
	}
	return fits(".", s.tree.Root, found.Tree.Root)
}

func isAllIgnored(n *tree.Node) bool {
	counts := func(n *tree.Node) bool { return !isAllIgnored(n) }
	return n.Ignored || n.IsDir() && !n.Closed && !slices.ContainsFunc(n.Children, counts)
}

// add puts a snapshot's parts in the place of the user's own.
func (s *survey) add(found *snapshot.Snapshot) {
	s.leaveOut(found.Parts)
	s.tree = s.tree.Over(found.Tree)
	s.snapshot = found
	s.parts = tree.NewPaths(found.Parts)
	s.home = found.Home()
}

// ownTree returns what lies in s.files.
func (s *survey) ownTree() *tree.Tree { return s.tree.Without(s.parts) }
