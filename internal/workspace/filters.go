package workspace

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// saveWorkingForms keeps the files that git filters, so that git in the sandbox can check them out again.
func (s *survey) saveWorkingForms(ctx context.Context, plan *guard.Plan, home *stateDir) error {
	hiddenInWorkdir := slices.Collect(maps.Keys(plan.Held(true)))
	isHidden := repo.Within(hiddenInWorkdir)
	for i, r := range s.repos {
		top := s.tree.Root.Find(r.Path)
		if len(r.Filtered) == 0 || top == nil || isHidden(r.Path) {
			continue
		}
		forms := home.path(fmt.Sprintf("forms-%d", i))
		err := r.SaveWorkingForms(ctx, filepath.Join(s.files, r.Path), top, forms, pathsIn(r, hiddenInWorkdir))
		if err == nil && r.Forms != "" {
			err = inside(s.tree.Owner).GiveAll(forms)
		}
		if err != nil {
			return fmt.Errorf("%skeep the files that have a filter: %w", r.Label(), err)
		}
	}
	return nil
}

// pathsIn returns those of the workdir's paths that lie in r, as r names them.
func pathsIn(r *repo.Repo, paths []string) []string {
	if r.Path == "." {
		return paths
	}
	var names []string
	for _, name := range paths {
		if rest, ok := strings.CutPrefix(name, r.Path+"/"); ok {
			names = append(names, rest)
		}
	}
	return names
}

// restoreWorkingForms undoes the checkout of each file for which git in the sandbox had
// no working form. What it wrote there is a placeholder or a stored form, so git has it.
func (e *ending) restoreWorkingForms(ctx context.Context) error {
	var restored []string
	var errs []error
	for _, name := range e.withoutWorkingForm() {
		e.repaired = true
		restored = append(restored, name)
		errs = append(errs, e.restore(ctx, name))
	}
	if len(restored) > 0 {
		e.warn("only your git filter can check out the version that the sandbox wanted of %s: each is as before the run, "+
			"or absent if it is new or was too large to keep. `git restore` on the host checks it out", repo.List(restored))
	}
	return errors.Join(errs...)
}

func (e *ending) withoutWorkingForm() []string {
	if !slices.ContainsFunc(e.Repos, func(r *repo.Repo) bool { return r.Smudges }) {
		return nil
	}
	var names []string
	for dir, n := range e.after.Root.Below(".") {
		if !n.IsRegular() || !repo.MayBePlaceholder(n.Size) {
			continue
		}
		name := tree.Join(dir, n.Name)
		if content, _ := tree.Read(e.root, name, n.Size); repo.IsPlaceholder(content) && e.wasWritten(name) {
			names = append(names, name)
		}
	}
	// Git writes the stored form where the sandbox has taken a file's filter away.
	for _, r := range e.Repos {
		for name, file := range r.Filtered {
			name = tree.Join(r.Path, name)
			if file.Smudged && file.Working != "" && file.Working != file.Stored && e.wasWritten(name) && e.holds(name, file.Stored) {
				names = append(names, name)
			}
		}
	}
	return names
}

func (e *ending) wasWritten(name string) bool {
	now := e.after.Root.Find(name)
	return now.IsRegular() && !tree.Untouched(e.Before.Root.Find(name), now)
}

// holds reports whether a file has the content of the blob id.
func (e *ending) holds(name, id string) bool {
	size := e.after.Root.Find(name).Size
	if size > 2*tree.MaxFile { // no filter doubles a file
		return false
	}
	file, err := tree.OpenForced(e.root, name)
	if err != nil {
		return false
	}
	defer file.Close()
	found, err := git.BlobID(id, size, file)
	return err == nil && found == id
}

// restore gives a file the content that it had before the run, or removes it if we have none.
func (e *ending) restore(ctx context.Context, name string) error {
	if err := tree.Remove(e.root, name); err != nil {
		return err
	}
	old := e.Before.Root.Find(name)
	if !old.IsRegular() || old.Size > 0 && old.Saved == 0 && old.Blob == "" {
		return nil
	}
	out, err := e.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = e.writeEarlier(ctx, out, name, old)
	return errors.Join(err, out.Chmod(fs.FileMode(old.Mode).Perm()), out.Close(), e.Before.Owner.Give(e.root, name))
}

func (e *ending) writeEarlier(ctx context.Context, out io.Writer, name string, old *tree.Node) error {
	if old.Blob != "" {
		return repoOf(e.Repos, name).Host().Run(ctx, nil, out, "cat-file", "blob", hex.EncodeToString([]byte(old.Blob)))
	}
	if old.Size == 0 {
		return nil
	}
	content, err := e.Store.Open(old)
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = io.Copy(out, content)
	return err
}

// attributes returns those of r's work tree after the run.
func (e *ending) attributes(r *repo.Repo) (repo.Attributes, error) {
	top := e.after.Root.Find(r.Path)
	if !top.IsDir() {
		return repo.Attributes{}, nil
	}
	return repo.ReadAttributes(filepath.Join(e.Root(), r.Path), top)
}

// warnOfWorkingForms names the files of the patch that git would store otherwise, perhaps encrypted.
func (e *ending) warnOfWorkingForms(ctx context.Context) {
	for _, r := range e.Repos {
		own := slices.DeleteFunc(slices.Clone(e.Changed), func(name string) bool { return repoOf(e.Repos, name) != r })
		if len(own) == 0 {
			continue
		}
		var names []string
		after, err := e.attributes(r)
		if err == nil {
			names, err = r.FilteredAmong(ctx, pathsIn(r, own), after)
		}
		if err != nil {
			e.warn("%sthe patch may hold the working form of files that git filters: %v", r.Label(), err)
		} else if len(names) > 0 {
			e.warn("%sthe patch holds the working form of %s, not what its git filter would store: "+
				"if the filter encrypts, keep the run's directory secret", r.Label(), repo.List(names))
		}
	}
}
