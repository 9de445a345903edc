package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// A module is the git directory of a submodule that was initialised in the
// sandbox. Git puts it below its parent's, which goes with the sandbox.
type module struct {
	// dir is its path on the host, and inside that in the sandbox.
	dir, inside string
	// name is the submodule's, which as a rule is its path.
	name string
	node *tree.Node
}

// moveSubmodules makes each module the .git directory of its work tree, where it is a new
// repository like any other. Those that have no work tree stay in e.modules, to be bundled.
func (e *ending) moveSubmodules(ctx context.Context) error {
	if err := e.findModules(ctx); err != nil || len(e.modules) == 0 {
		return err
	}
	var errs []error
	for dir, n := range e.after.Root.Below(".") {
		if n.Name != ".git" || !n.IsRegular() || e.Before.Root.Find(tree.Join(dir, n.Name)) != nil {
			continue
		}
		target := e.targetInside(dir)
		i := slices.IndexFunc(e.modules, func(m module) bool { return m.inside == target })
		if i < 0 || isMostlyHoles(e.modules[i].node) {
			continue
		}
		e.repaired = true
		if err := e.moveModule(ctx, e.modules[i], tree.Join(dir, n.Name)); err != nil {
			errs = append(errs, fmt.Errorf("bring back the submodule %s: %w", dir, err))
			continue
		}
		e.modules = slices.Delete(e.modules, i, i+1)
		if !e.Copy {
			e.warn("the sandbox initialised the submodule %s: its commits are in %[1]s/.git, and `git submodule init` registers it", dir)
		}
	}
	return errors.Join(errs...)
}

func (e *ending) findModules(ctx context.Context) error {
	for i, r := range e.Repos {
		if _, err := os.Lstat(filepath.Join(e.privateDir(i), "modules")); err != nil {
			continue
		}
		t, err := tree.Scan(ctx, e.privateDir(i), tree.ScanOptions{Force: true})
		if err != nil {
			return err
		}
		for dir, n := range t.Root.Child("modules").Below("modules") {
			if name := tree.Join(dir, n.Name); n.IsGitDir() && n.Child("objects").IsDir() {
				e.modules = append(e.modules, module{
					dir: filepath.Join(e.privateDir(i), name), inside: path.Join(e.gitDirInside(i), name), node: n,
					name: path.Join(r.Path, strings.ReplaceAll("/"+name, "/modules/", "/")),
				})
			}
		}
	}
	if len(e.modules) > maxRepos {
		e.modules = nil
		return fmt.Errorf("the sandbox initialised more than %d submodules", maxRepos)
	}
	room := int64(tree.MaxSaved)
	for i := range e.modules {
		if err := e.copyBorrowed(ctx, &e.modules[i], &room); err != nil {
			e.warn("the submodule %s lacks the objects that it borrowed in the sandbox: %v", e.modules[i].name, err)
		}
	}
	return nil
}

const alternatesFile = "objects/info/alternates"

// alternatesOf returns the object directories from which a git directory of the sandbox's borrows.
func alternatesOf(gitDir string) []string {
	root, err := os.OpenRoot(gitDir)
	if err != nil {
		return nil
	}
	defer root.Close()
	text, _ := tree.Read(root, alternatesFile, 1<<20) // most have none
	return strings.Fields(text)
}

// copyBorrowed gives a module the objects that it borrows, while there is room. A clone of a
// repository in the workdir borrows the host's objects, by a path that exists only in the sandbox.
func (e *ending) copyBorrowed(ctx context.Context, m *module, room *int64) error {
	borrowed := alternatesOf(m.dir)
	if len(borrowed) == 0 {
		return nil
	}
	root, err := os.OpenRoot(m.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for i, r := range e.Repos {
		for n, inside := range alternatesOf(e.privateDir(i)) {
			if n < len(r.Shown) && slices.Contains(borrowed, inside) {
				if err := copyObjects(ctx, r.Shown[n], root, room); err != nil {
					return err
				}
			}
		}
	}
	if err := root.Remove(alternatesFile); err != nil {
		return err
	}
	t, err := tree.Scan(ctx, m.dir, tree.ScanOptions{Force: true})
	if err == nil {
		m.node = t.Root
	}
	return err
}

// copyObjects adds to a git directory the files of the object directory from that it lacks.
func copyObjects(ctx context.Context, from string, gitDir *os.Root, room *int64) error {
	t, err := tree.Scan(ctx, from, tree.ScanOptions{})
	if err != nil {
		return err
	}
	*room -= t.Root.Usage(nil)
	if *room < 0 {
		return fmt.Errorf("they take more than %d GiB", tree.MaxSaved>>30)
	}
	for dir, n := range t.Root.Below(".") {
		name := path.Join("objects", dir, n.Name)
		if _, err := gitDir.Lstat(name); err == nil || !n.IsRegular() || !repo.IsObjectFile(name) {
			continue
		}
		if err := copyObject(filepath.Join(from, dir, n.Name), gitDir, name); err != nil {
			return err
		}
	}
	return nil
}

func copyObject(from string, gitDir *os.Root, name string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	if err := gitDir.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	out, err := gitDir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

// targetInside returns the path in the sandbox that the file .git in dir names.
func (e *ending) targetInside(dir string) string {
	text, _ := tree.Read(e.root, tree.Join(dir, ".git"), 4096) // then it names no module
	target := strings.TrimPrefix(strings.TrimSpace(text), "gitdir: ")
	if path.IsAbs(target) {
		return path.Clean(target)
	}
	return path.Join(pathrule.Workdir, dir, target)
}

// isMostlyHoles reports a tree whose copy would take far more room than limits.disk has counted.
func isMostlyHoles(top *tree.Node) bool {
	room := 2*top.Usage(nil) + tree.MaxFile
	for _, n := range top.Below(".") {
		if n.Size > room {
			return true
		}
		room -= n.Size
	}
	return false
}

// moveModule replaces the file name by a copy of the module, less those of its own submodules.
func (e *ending) moveModule(ctx context.Context, m module, name string) error {
	if err := tree.Remove(e.root, name); err != nil {
		return err
	}
	leftOut := map[string]bool{"modules": true}
	_, err := tree.Copy(ctx, &tree.Tree{Root: m.node}, m.dir, filepath.Join(e.Root(), name), e.Before.Owner, leftOut)
	if err != nil {
		return errors.Join(err, tree.Remove(e.root, name))
	}
	e.created = append(e.created, name) // wherever it lies, since its parent names it
	if !m.node.Child("config").IsRegular() {
		return nil
	}
	// Its core.worktree is a path from the old place.
	clean, _ := repo.CleanConfig(ctx, e.root, name+"/config")
	return e.root.WriteFile(name+"/config", []byte(clean), 0o644)
}
