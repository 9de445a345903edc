package workspace

import (
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// What a run writes, unless to the user's own files, lands in copyDir. Where it can, that is an overlay's upper layer:
//
//	           copyDir starts as           under it               the sandbox gets
//	in place   empty                       the snapshot           the workdir, with the snapshot's parts mounted over it
//	a copy     a copy of the user's files  the snapshot           the whole overlay
//	on a Base  empty                       the Base, its snapshot the whole overlay
//
// Elsewhere copyDir gets a copy of the lower layers too. The user's own directory is never a layer.
func (w *Workspace) copyDir() string { return w.home.path("copy") }

// layers returns the directory that shows copyDir with all that lies under it.
func (w *Workspace) layers() string {
	if w.overlaid != "" {
		return w.overlaid
	}
	return w.copyDir()
}

// source returns the host's path of what the sandbox sees as name.
func (w *Workspace) source(name string) string {
	if w.parts.Covers(name) {
		return filepath.Join(w.layers(), name)
	}
	return filepath.Join(w.Root(), name)
}

// holding says that dir holds the parts.
func holding(parts tree.Paths, dir string) func(name string) string {
	return func(name string) string {
		if parts.Covers(name) {
			return dir
		}
		return ""
	}
}

// fill makes the sandbox's files, and sets Before.
func (w *Workspace) fill(ctx context.Context, s *survey, mayMount bool) (err error) {
	w.parts = s.parts
	w.setupHome = s.home
	// What a set-up leaves must be whole in one directory.
	mayMount = mayMount && (w.base == nil || !w.base.setup)
	switch {
	case !w.Copy:
		err = w.fillInPlace(ctx, s, mayMount)
	case w.base != nil && mayMount && w.mountBase(s):
	default:
		err = w.makeCopy(ctx, s, mayMount && w.base == nil)
	}
	if err != nil {
		return err
	}
	if w.Copy {
		w.notes = append(w.notes, copyNote+w.Dir+".")
	}
	if w.overlaid != "" {
		w.outline()
	}
	if mayMount && s.home != "" {
		w.mountHome(inside(s.tree.Owner))
	}
	return nil
}

func (w *Workspace) fillInPlace(ctx context.Context, s *survey, mayMount bool) error {
	w.Before = s.ownTree()
	if err := refuseSpecial(w.plan, s); err != nil {
		return err
	}
	if err := w.hashIgnored(); err != nil || s.snapshot == nil {
		return err
	}
	if err := w.makeMountPoints(ctx, s); err != nil {
		return err
	}
	// Nothing can be mounted on a link, so those have been made in the workdir.
	w.Lower = slices.DeleteFunc(slices.Clone(s.snapshot.Parts), func(name string) bool { return s.tree.Root.Find(name).IsLink() })
	w.parts = tree.NewPaths(w.Lower)
	if mayMount && w.mountOver(s, s.snapshot.Files()) {
		w.Before = s.tree
		return nil
	}
	copied, err := tree.Copy(ctx, s.snapshot.Tree, s.snapshot.Files(), w.copyDir(), inside(s.tree.Owner), nil)
	if err == nil {
		w.Before = w.Before.Over(copied)
	}
	return err
}

func (w *Workspace) mountBase(s *survey) bool {
	lowers := []string{s.files}
	if s.snapshot != nil {
		lowers = append(lowers, s.snapshot.Files())
	}
	if !w.mountOver(s, lowers...) {
		return false
	}
	w.Before = s.tree
	// The mounts of a repository need its whole scan.
	w.Lower = slices.DeleteFunc(s.tree.IgnoredParts(), func(name string) bool {
		return slices.ContainsFunc(s.repos, func(r *repo.Repo) bool { return strings.HasPrefix(r.Path+"/", name+"/") })
	})
	return true
}

// mountOver mounts an empty copyDir over lowers. If that fails, it leaves no copyDir.
func (w *Workspace) mountOver(s *survey, lowers ...string) bool {
	if makeDir(w.copyDir(), os.FileMode(s.tree.Root.Mode).Perm(), inside(s.tree.Owner)) == nil && w.mount(lowers...) {
		return true
	}
	_ = os.Remove(w.copyDir()) // or the copy reports it
	return false
}

func (w *Workspace) mount(lowers ...string) bool {
	var err error
	if w.overlaid, err = w.overlays.Mount(w.copyDir(), lowers...); err != nil {
		w.notes = append(w.notes, "No overlay could be mounted ("+err.Error()+"), so the files were copied.")
	}
	return err == nil
}

// mountHome leaves HOME to be sent in as an archive if it fails.
func (w *Workspace) mountHome(owner tree.Owner) {
	upper := w.home.path("home")
	if makeDir(upper, 0o700, owner) != nil {
		return
	}
	if dir, err := w.overlays.Mount(upper, w.setupHome); err == nil {
		w.bindHome(dir)
	}
}

func (w *Workspace) bindHome(dir string) {
	w.mounts = append(w.mounts, Mount{Source: dir, Target: evidence.Home, Kind: Private, Rule: "the HOME that the set-up left"})
	w.homeMounted = true
}

func (w *Workspace) makeCopy(ctx context.Context, s *survey, mayMount bool) (err error) {
	w.warnings = append(w.warnings, leftOut(w.plan, s)...)
	owner := inside(s.tree.Owner)
	if w.Before, err = tree.Copy(ctx, s.ownTree(), s.files, w.copyDir(), owner, blanks(w.plan, s)); err != nil || s.snapshot == nil {
		return err
	}
	if mayMount && w.mount(s.snapshot.Files()) {
		w.Before = w.Before.Over(s.snapshot.Tree)
		w.Lower = s.snapshot.Parts
		return nil
	}
	dir := w.home.path("snapshot")
	copied, err := tree.Copy(ctx, s.snapshot.Tree, s.snapshot.Files(), dir, owner, blanks(w.plan, s))
	if err == nil {
		err = moveMissing(dir, w.copyDir(), copied.Root, w.Before.Root)
		w.Before = w.Before.Over(copied)
	}
	return err
}

// moveMissing moves what the directory to lacks out of the directory from.
func moveMissing(from, to string, fromScan, toScan *tree.Node) (err error) {
	for _, n := range fromScan.Children {
		source := filepath.Join(from, n.Name)
		target := filepath.Join(to, n.Name)
		if there := toScan.Child(n.Name); there == nil {
			err = errors.Join(err, os.Rename(source, target))
		} else {
			err = errors.Join(err, moveMissing(source, target, n, there))
		}
	}
	return err
}

// outline drops from Before what lies unprotected in a lower layer's ignored folders. That cannot change
// except by showing in copyDir, so neither the start nor the end has to look at it.
func (w *Workspace) outline() {
	protected := slices.AppendSeq(slices.Collect(maps.Keys(w.plan.Held(false))), maps.Keys(w.plan.Links))
	w.Before = w.Before.Outline(tree.NewPaths(w.Lower), tree.NewPaths(protected))
	w.notes = append(w.notes, "Files that runs share lie under an overlay, and this sandbox's changes stay its own.")
}

// scanRoot lists what the sandbox sees. In the folders of Lower it has only what Before has, and what was written.
func (w *Workspace) scanRoot(ctx context.Context) (*tree.Tree, error) {
	options := w.scanOptions()
	for _, name := range w.Lower {
		options.Skip[name] = true
	}
	t, err := tree.Scan(ctx, w.Root(), options)
	if err != nil {
		return nil, err
	}
	dropNonces(t)
	if w.Copy && w.overlaid != "" {
		// Before has each file with the device that it really lies on.
		device, _ := tree.Lstat(w.copyDir())
		for _, n := range t.Root.Below(".") {
			n.Inode.Device = device.Inode.Device
		}
	}
	if len(w.Lower) == 0 {
		return t, nil
	}
	written, err := tree.Scan(ctx, w.copyDir(), w.scanOptions())
	if err != nil {
		return nil, err
	}
	before := w.Before.Only(tree.NewPaths(w.Lower)).Outline(tree.Paths{}, tree.Paths{}) // the ending changes its scan
	for _, name := range w.Lower {
		n := t.Root.Find(name)
		if seen := written.Root.Find(name).Over(before.Root.Find(name)); n != nil && seen != nil {
			*n = *seen
		}
	}
	return t, nil
}

// mountedParts returns the paths under which the workdir has other files than the sandbox sees.
func (w *Workspace) mountedParts() tree.Paths {
	if w.Copy {
		return tree.Paths{}
	}
	return tree.NewPaths(w.Lower)
}

// dropSnapshot takes the snapshot's parts out of both scans of a run in place. What the
// sandbox wrote there is thrown away, and under those names the workdir has the user's own files.
func (e *ending) dropSnapshot() {
	if e.Copy || len(e.Lower) == 0 {
		return
	}
	parts := e.mountedParts()
	for _, breach := range e.plan.Check(e.after).Breaches {
		if parts.Covers(breach.Path) && (!breach.Node.IsDir() || breach.Node.HoldsFiles()) {
			e.violation("%s was made during the run, against %s: it went with the sandbox", breach.Path, breach.Rule.Name)
		}
	}
	maps.DeleteFunc(e.plan.Links, func(name string, _ *guard.Rule) bool { return parts.Covers(name) })
	e.Before = e.Before.Without(parts)
	e.after = e.after.Without(parts)
}

// mountSnapshot covers the user's own files with the snapshot's, unless a rule has done so.
func (w *Workspace) mountSnapshot(mounts layout) {
	for _, name := range w.Lower {
		if _, held := mounts[name]; w.Copy || held || mounts.under(name, Hidden) {
			continue
		}
		kind := Private
		if mounts.under(path.Dir(name), ReadOnly) {
			kind = ReadOnly
		}
		mounts.add(name, w.source(name), kind, "the set-up's snapshot")
	}
}

// SetUp reports whether the sandbox has a set-up's result. If HOME is not mounted,
// home is the directory to fill it from.
func (w *Workspace) SetUp() (done bool, home string) {
	if w.homeMounted {
		return true, ""
	}
	return w.setupHome != "", w.setupHome
}
