package workspace

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// defuse leaves a repository that the sandbox made with nothing that git would run.
func (e *ending) defuse(ctx context.Context, r guard.Repository) error {
	switch {
	case e.after.Root.Find(r.Path) == nil: // it went with something else
		return nil
	case !r.New.IsDir():
		return e.defusePointer(r)
	case len(r.Old.Entries()) > 0 && !r.Old.IsGitDir() || r.Path == ".":
		return e.unmakeGitDir(r)
	}
	removed, err := e.strip(ctx, r.Path, r.Old, r.New)
	switch {
	case len(removed) > 0:
		e.warn("the run made or changed the git repository %s, which was stripped of hooks and unsafe settings: %s",
			r.Path, strings.Join(removed[:min(len(removed), 10)], ", "))
	case !r.Foreign:
		e.warn("the run made the git repository %s, which has no hooks and no unsafe settings", r.Path)
	}
	if tree.IsGit(r.New.Name) && !r.Foreign {
		e.created = append(e.created, r.Path)
	}
	r.New.Closed = true // a patch holds no git directory
	return err
}

// defusePointer handles a .git that is a file or a link. It may name any
// directory of the host, which the next run would then mount.
func (e *ending) defusePointer(r guard.Repository) error {
	if r.New.IsRegular() {
		text, _ := tree.Read(e.root, r.Path, 4096)
		target, ok := strings.CutPrefix(strings.TrimSuffix(text, "\n"), "gitdir: ")
		// The submodule of a new repository: its git directory is stripped with that.
		if dir := e.after.Root.Find(path.Join(path.Dir(r.Path), target)); ok && isPlain(target) && dir.IsGitDir() {
			return nil
		}
	}
	to, err := e.quarantine(r.Path, r.New)
	e.warn("the run made %s, which points git at another directory: it was moved to %s", r.Path, to)
	return err
}

// isPlain reports a relative path that climbs only at its start, where no link can bend it.
func isPlain(target string) bool {
	return target == path.Clean(target) && !path.IsAbs(target) && strings.TrimSpace(target) == target
}

// unmakeGitDir handles a directory of the user's that the sandbox made into a git directory.
// Its config and hooks may be the user's own files, so what git knows it by goes instead.
func (e *ending) unmakeGitDir(r guard.Repository) error {
	for _, n := range slices.Clone(r.New.Children) {
		old := r.Old.Child(n.Name)
		if tree.GitMark(n.Name, n.IsDir()) == 0 || old != nil && old.IsDir() == n.IsDir() {
			continue
		}
		to, err := e.quarantine(tree.Join(r.Path, n.Name), n)
		if err != nil {
			return err
		}
		e.warn("the run made %s into a git directory: its %s was moved to %s", r.Path, n.Name, to)
	}
	return nil
}

// strip cleans a git directory and those inside it, and returns what it removed.
// What is as it was before the run stays.
func (e *ending) strip(ctx context.Context, top string, old, now *tree.Node) (removed []string, err error) {
	type entry struct {
		name string
		node *tree.Node
	}
	var entries []entry
	gitDirs := []string{"."}
	for dir, n := range now.Below(".") {
		name := tree.Join(dir, n.Name)
		if n.IsGitDir() || n.IsDir() && tree.IsGit(n.Name) {
			gitDirs = append(gitDirs, name)
		} else if (!n.IsDir() || n.Closed) && !tree.Untouched(old.Find(name), n) {
			entries = append(entries, entry{name, n})
		}
	}
	for _, en := range entries {
		name := tree.Join(top, en.name)
		active, config := roleIn(gitDirs, en.name, en.node)
		switch {
		case active:
			_, failure := e.quarantine(name, en.node)
			removed = append(removed, en.name)
			err = errors.Join(err, failure)
		case config:
			if clean, whole := repo.CleanConfig(ctx, e.root, name); !whole {
				_, failure := e.quarantine(name, en.node)
				removed = append(removed, "settings in "+en.name)
				err = errors.Join(err, failure, e.root.WriteFile(name, []byte(clean), 0o644), e.Before.Owner.Give(e.root, name))
			}
		}
	}
	return removed, err
}

// roleIn says whether git would run or follow an entry, and whether it is a config file, for any of the git directories.
func roleIn(gitDirs []string, name string, n *tree.Node) (active, config bool) {
	active = n.Closed || tree.IsGit(n.Name)
	for dir := path.Dir(name); ; dir = path.Dir(dir) {
		if slices.Contains(gitDirs, dir) {
			within := strings.TrimPrefix(name, dir+"/")
			active = active || repo.IsActive(within, n)
			config = config || strings.EqualFold(within, "config")
		}
		if dir == "." {
			return active, config
		}
	}
}
