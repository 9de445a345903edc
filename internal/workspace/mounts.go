package workspace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

const (
	maxMounts = 4000
	// outside is where mounts that are not in the workdir go.
	outside = "/.sandboxrun/mnt/"

	objectsRule = "git's objects"
)

// A Mount is a bind mount that the sandbox needs on top of Root.
type Mount struct {
	// Source is a file or directory of the host. Target is absolute inside the sandbox.
	Source, Target string
	Kind           Kind
	// Rule says why.
	Rule string
}

// A Kind says what a Mount is for.
type Kind int

const (
	// ReadOnly binds Source read-only.
	ReadOnly Kind = iota
	// Hidden binds an empty Source read-only.
	Hidden
	// Pinned binds a directory onto itself, writable. A mount point cannot be
	// renamed, so what is protected below it cannot be moved away and replaced.
	Pinned
	// Private binds a writable directory that is not the host's.
	Private
)

// A layout holds the mounts in the workdir, by their paths relative to it.
type layout map[string]Mount

func (l layout) add(name, source string, kind Kind, rule string) {
	l[name] = Mount{Source: source, Target: path.Join(pathrule.Workdir, name), Kind: kind, Rule: rule}
}

// under reports whether name is at or below a mount of that kind.
func (l layout) under(name string, kind Kind) bool {
	for ; ; name = path.Dir(name) {
		if m, ok := l[name]; ok && m.Kind == kind {
			return true
		}
		if name == "." {
			return false
		}
	}
}

func (w *Workspace) makeMounts(ctx context.Context) error {
	mounts := layout{}
	if rule := w.plan.Whole(); rule != nil {
		mounts.add(".", w.Root(), ReadOnly, rule.Name)
	}
	for _, hold := range w.plan.Holds {
		if !hold.Rule.Hide {
			if !mounts.under(hold.Path, ReadOnly) && w.Before.Root.Find(hold.Path) != nil {
				mounts.add(hold.Path, w.source(hold.Path), ReadOnly, hold.Rule.Name)
			}
		} else if w.Before.Root.Find(hold.Path) != nil {
			empty, err := w.empty(hold.Node.IsDir())
			if err != nil {
				return err
			}
			mounts.add(hold.Path, empty, Hidden, hold.Rule.Name)
		}
	}
	w.mountSnapshot(mounts)
	w.Repos = slices.DeleteFunc(slices.Clone(w.Repos), func(r *repo.Repo) bool {
		return mounts.under(tree.Join(r.Path, ".git"), Hidden)
	})
	for i, r := range w.Repos {
		if err := w.mountGit(ctx, mounts, i, r); err != nil {
			return fmt.Errorf("%smake the sandbox's git directory: %w", r.Label(), err)
		}
	}
	names := slices.Sorted(maps.Keys(mounts))
	for _, name := range append(names, slices.Collect(maps.Keys(w.plan.Links))...) {
		for dir := path.Dir(name); dir != "." && !mounts.under(dir, ReadOnly); dir = path.Dir(dir) {
			if _, ok := mounts[dir]; !ok && !mounts.under(dir, Hidden) {
				mounts.add(dir, w.source(dir), Pinned, "above "+name)
			}
		}
	}
	w.mounts = slices.AppendSeq(w.mounts, maps.Values(mounts))
	slices.SortFunc(w.mounts, func(a, b Mount) int { return strings.Compare(a.Target, b.Target) })
	if len(w.mounts) > maxMounts {
		return fmt.Errorf("the path rules need %d mounts, more than the limit of %d: "+
			"name directories in place of single files, as in Edit(tests/**)", len(w.mounts), maxMounts)
	}
	return w.openAnchors(mounts)
}

// empty returns the source of the mounts that hide a directory or a file.
func (w *Workspace) empty(dir bool) (string, error) {
	name := w.home.path("empty-file")
	if dir {
		name = w.home.path("empty-dir")
	}
	if _, err := os.Lstat(name); err == nil {
		return name, nil
	}
	if dir {
		return name, errors.Join(os.Mkdir(name, 0o555), os.Chmod(name, 0o555))
	}
	return name, errors.Join(os.WriteFile(name, nil, 0o444), os.Chmod(name, 0o444))
}

func (w *Workspace) privateDir(i int) string { return w.home.path(fmt.Sprintf("git-%d", i)) }

// mountGit covers a repository's .git with a directory of the sandbox's own.
func (w *Workspace) mountGit(ctx context.Context, mounts layout, i int, r *repo.Repo) error {
	view := w.view(r)
	w.completeView(i, &view)
	private := w.privateDir(i)
	if err := r.MakePrivate(ctx, private, view); err != nil {
		return err
	}
	if err := inside(w.Before.Owner).GiveAll(private); err != nil {
		return err
	}
	if r.Path == "." && !r.HasIdentity() {
		w.notes = append(w.notes, fmt.Sprintf(
			"Git has no user.name or user.email here: commits are made as %s <%s>.", repo.StandInName, repo.StandInEmail))
	}
	name := tree.Join(r.Path, ".git")
	kind := Private
	rule := "the sandbox's own git directory"
	if m, denied := mounts[name]; denied {
		kind = ReadOnly
		rule = m.Rule
	}
	if !r.GitFile {
		mounts.add(name, private, kind, rule)
		return nil
	}
	// Only a file can be mounted on a file.
	target := view.GitDir
	file := private + ".link"
	w.mounts = append(w.mounts, Mount{Source: private, Target: target, Kind: kind, Rule: rule})
	mounts.add(name, file, ReadOnly, rule)
	return errors.Join(os.WriteFile(file, []byte("gitdir: "+target+"\n"), 0o600), inside(w.Before.Owner).GiveAll(file))
}

// view mounts a repository's objects, and lists what is hidden in its work tree.
func (w *Workspace) view(r *repo.Repo) repo.View {
	var view repo.View
	for n, objects := range r.Shown {
		i := slices.IndexFunc(w.mounts, func(m Mount) bool { return m.Source == objects })
		if i < 0 {
			i = len(w.mounts)
			target := fmt.Sprintf("%sobjects-%d", outside, i)
			w.mounts = append(w.mounts, Mount{Source: objects, Target: target, Kind: ReadOnly, Rule: objectsRule})
			if _, ok := guard.Within(w.Dir, r.Objects[n]); !ok {
				w.notes = append(w.notes, fmt.Sprintf(
					"Besides the workdir, the sandbox can read %s, which holds the objects of its repository.", r.Objects[n]))
			}
		}
		view.Objects = append(view.Objects, w.mounts[i].Target)
	}
	for _, hold := range w.plan.Holds {
		if !hold.Rule.Hide || repoOf(w.Repos, hold.Path) != r {
			continue
		}
		name := strings.TrimPrefix(hold.Path, r.Path+"/")
		view.Hidden = append(view.Hidden, name)
		if hold.Node.Tracked {
			view.Tracked = append(view.Tracked, name)
		}
	}
	return view
}

// repoOf returns the innermost repository that holds a path, or nil.
func repoOf(repos []*repo.Repo, name string) *repo.Repo {
	for _, r := range slices.Backward(repos) {
		if r.Path == "." || strings.HasPrefix(name, r.Path+"/") {
			return r
		}
	}
	return nil
}
