package workspace

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

const quarantineDir = "quarantine"

var errHoles = errors.New("it is mostly holes, which a copy would fill")

// makeSafe takes out of the workdir what the sandbox must not leave there, in the scan as on disk.
func (e *ending) makeSafe(ctx context.Context) error {
	found := e.plan.Check(e.after)
	var errs []error
	for _, breach := range found.Breaches {
		if breach.Node.IsDir() && !breach.Node.HoldsFiles() {
			errs = append(errs, e.remove(breach.Path))
			continue
		}
		to, err := e.quarantine(breach.Path, breach.Node)
		e.violation("%s was made during the run, against %s: it was moved to %s", breach.Path, breach.Rule.Name, to)
		errs = append(errs, err)
	}
	for _, name := range slices.Sorted(maps.Keys(e.plan.Links)) {
		errs = append(errs, e.restoreLink(name))
	}
	for _, repository := range found.Repositories {
		errs = append(errs, e.defuse(ctx, repository))
	}
	for _, name := range found.Unscanned {
		e.violation("%s could not be checked: it is unreadable or more than %d directories deep", name, tree.MaxDepth)
	}
	for _, name := range found.Special {
		if !e.Copy {
			e.warn("the run left the socket or pipe %s: remove it before the next run", name)
		}
	}
	return errors.Join(errs...)
}

func (e *ending) restoreLink(name string) error {
	old := e.Before.Root.Find(name)
	now := e.after.Root.Find(name)
	dir := e.after.Root.Find(path.Dir(name))
	if now.IsLink() && now.Link == old.Link || !dir.IsDir() || dir.Closed {
		return nil
	}
	if now != nil {
		if _, err := e.quarantine(name, now); err != nil {
			return err
		}
	}
	e.violation("the link %s was changed during the run, against %s: it was put back", name, e.plan.Links[name].Name)
	e.Before.Root.Find(path.Dir(name)).Drop(func(n *tree.Node) bool { return n == old }) // so it is no change
	return errors.Join(tree.Unlock(e.root, name), e.root.Symlink(old.Link, name), e.Before.Owner.Give(e.root, name))
}

func (e *ending) forget(name string) {
	e.after.Root.Find(path.Dir(name)).Drop(func(n *tree.Node) bool { return n.Name == path.Base(name) })
}

func (e *ending) remove(name string) error {
	e.forget(name)
	return tree.Remove(e.root, name)
}

// quarantine moves an entry to the run's directory, and returns where it is now.
func (e *ending) quarantine(name string, n *tree.Node) (string, error) {
	to, err := e.keep(quarantineDir, name, n)
	patch.CrashPoint()
	if err == nil {
		return to, e.remove(name)
	}
	// There is no room for it, but under another name it does no harm.
	e.forget(name)
	// The name may be as long as any can be, so it is cut.
	aside := path.Join(path.Dir(name), fmt.Sprintf("sandboxrun-quarantine-%.8s-%.40s.held", rand.Text(), path.Base(name)))
	return filepath.Join(e.Root(), aside), errors.Join(tree.Unlock(e.root, name), e.root.Rename(name, aside))
}

// keep copies an entry of the workdir to a directory among the results. What
// arrives is inert: no link, no program and no git directory, since results are
// browsed, and uploaded by tools that follow links.
func (e *ending) keep(dir, name string, n *tree.Node) (string, error) {
	dir, err := e.keptDir(dir)
	if err != nil {
		return "", err
	}
	errs := []error{e.keepFile(dir, name, n)}
	for parent, child := range n.Below(name) {
		errs = append(errs, e.keepFile(dir, tree.Join(parent, child.Name), child))
	}
	return filepath.Join(dir, inert(name, n)), errors.Join(errs...)
}

// keptDir makes a directory among the results. What an earlier run left under
// that name stays, and no link in it is followed.
func (e *ending) keptDir(name string) (string, error) {
	if dir := e.keptDirs[name]; dir != "" {
		return dir, nil
	}
	dir, err := e.result(name)
	if err != nil {
		return "", err
	}
	if os.Mkdir(dir, 0o700) != nil {
		if dir, err = os.MkdirTemp(dir, e.home.id()+"-"); err != nil {
			return "", err
		}
	}
	e.keptDirs[name] = dir
	return dir, nil
}

func inert(name string, n *tree.Node) string {
	names := strings.Split(name, "/")
	for i, name := range names {
		if tree.IsGit(name) || strings.EqualFold(name, "HEAD") {
			names[i] = "_" + name
		}
	}
	if n.IsLink() {
		return path.Join(names...) + ".link"
	}
	return path.Join(names...)
}

func (e *ending) keepFile(dir, name string, n *tree.Node) error {
	var content io.Reader = strings.NewReader(n.Link)
	switch {
	case n.Closed:
		return fmt.Errorf("%s could not be listed", name)
	case n.Size > tree.MaxFile && n.Size > 2*512*n.Blocks:
		return fmt.Errorf("%s: %w", name, errHoles)
	case n.IsRegular():
		file, err := tree.OpenForced(e.root, name)
		if err != nil {
			return err
		}
		defer file.Close()
		content = file
	case !n.IsLink():
		return nil
	}
	return writeNew(filepath.Join(dir, inert(name, n)), content)
}

func writeNew(to string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, content)
	return errors.Join(err, out.Close())
}
