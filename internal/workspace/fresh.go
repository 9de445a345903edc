package workspace

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// A Handover takes the changes of a run that has not ended to a copy of a clean Base.
type Handover struct {
	Base *Base
	// Since is when the set-up had ended.
	Since time.Time
	// Fetch writes what the sandbox sees, as tarball.PackThin does. It is called if the copy lies on the engine's machine.
	Fetch func(w io.Writer, sums io.Reader) error
}

// Changes is what a Handover takes along, and what it leaves.
type Changes struct {
	// Seed is the patch, or "" if there is no change. RunDir is for the results of the copy.
	// Both go at the next Handover, or with the Workspace.
	Seed, RunDir string
	// Written holds ignored paths that the run wrote, and Lacking other ignored paths that the Base does not have.
	Written, Lacking []string
}

// HandOver writes a patch that gives the Base each file of the run's own patch. The two differ
// in their old sides, since the Base has had a set-up of its own. Nothing may be writing meanwhile.
func (w *Workspace) HandOver(ctx context.Context, h Handover) (Changes, error) {
	scratch := w.home.path("handover")
	if err := errors.Join(tree.RemoveAll(scratch), os.Mkdir(scratch, 0o700)); err != nil {
		return Changes{}, err
	}
	dir, after, err := w.scanNow(ctx, filepath.Join(scratch, "fetched"), h.Fetch)
	if err != nil {
		return Changes{}, err
	}
	after.Inherit(w.Before)
	clean, store := h.Base.current()
	changes := leftBehind(after, clean.tree, h.Since)
	changes.RunDir = filepath.Join(scratch, "run")

	before := w.Before
	if !w.Copy { // what was written over the snapshot is in no patch
		before = before.Without(w.parts)
		after = after.Without(w.parts)
	}
	touched, err := againstBase(tree.Diff(before, after, w.plan.Held(false)), clean.tree)
	if err != nil {
		return Changes{}, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return Changes{}, err
	}
	defer root.Close()
	writer := patch.Writer{
		Root: root, Store: store, Scratch: filepath.Join(scratch, "git"),
		File: filepath.Join(scratch, record.PatchFile), Pack: filepath.Join(scratch, record.PackFile),
		Objects:  func(name string) git.Dir { return repoOf(clean.repos, name).Host() },
		Describe: func(patch.Result) error { return nil },
	}
	result, err := writer.Write(ctx, touched)
	if len(result.Held) > 0 {
		changes.Seed = writer.File
	}
	return changes, err
}

// scanNow returns the directory that has the sandbox's files as they are now, and its scan.
// A shipped copy is fetched into dir.
func (w *Workspace) scanNow(ctx context.Context, dir string, fetch func(io.Writer, io.Reader) error) (string, *tree.Tree, error) {
	if !w.Shipped {
		t, err := w.scanRoot(ctx)
		return w.Root(), t, err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", nil, err
	}
	defer root.Close()
	sent, err := os.OpenRoot(w.Root())
	if err != nil {
		return "", nil, err
	}
	defer sent.Close()
	// Only what differs from the copy that was sent comes back.
	hidden := w.plan.Held(true)
	sums := tarball.Stream(func(w io.Writer) error { return tarball.Sums(w, sent, func(name string) bool { return hidden[name] }) })
	defer sums.Close()
	thin := tarball.Stream(func(w io.Writer) error { return fetch(w, sums) })
	defer thin.Close()
	archive := tarball.Stream(func(w io.Writer) error { return tarball.Fatten(w, bufio.NewReader(thin), sent) })
	defer archive.Close()
	options := tarball.Options{MaxBytes: size(w.Before) + w.startUsage + min(w.diskLimit, 1<<60)}
	if err := tarball.Unpack(archive, root, options); err != nil {
		return "", nil, fmt.Errorf("fetch the copy from the engine: %w", err)
	}
	t, err := tree.Scan(ctx, dir, w.scanOptions())
	return dir, t, err
}

// againstBase gives each change the Base's file as its old side.
func againstBase(touched []tree.Change, base *tree.Tree) (changes []tree.Change, err error) {
	var installed []string
	for _, change := range touched {
		if change.Old = base.Root.Find(change.Path); change.Old.IsDir() {
			change.Old = nil
		}
		if change.Old != nil && change.Old.Ignored {
			installed = append(installed, change.Path)
		} else if change.Old != nil || change.New != nil {
			changes = append(changes, change)
		}
	}
	if len(installed) > 0 {
		err = errors.New("a changed .gitignore puts files in the patch that are the set-up's to make: " + text.FirstFew(installed))
	}
	return changes, err
}

// caches are written by any run of the tests, and so explain nothing.
var caches = []string{"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".cache", ".vite", ".coverage"}

// leftBehind names at most one path for each part of the workdir that git ignores.
func leftBehind(now, base *tree.Tree, since time.Time) (c Changes) {
	for _, part := range now.IgnoredParts() {
		written := writtenSince(now.Root.Find(part), part, since.UnixNano())
		switch inBase := base.Root.Find(part) != nil; {
		case written != "" && inBase:
			c.Written = append(c.Written, written)
		case written != "":
			c.Written = append(c.Written, part)
		case !inBase && !slices.Contains(caches, path.Base(part)):
			c.Lacking = append(c.Lacking, part)
		}
	}
	return c
}

// writtenSince returns the first file at or below name that is newer than since, or "".
func writtenSince(n *tree.Node, name string, since int64) string {
	if slices.Contains(caches, n.Name) {
		return ""
	}
	if !n.IsDir() && n.Mtime > since {
		return name
	}
	for _, child := range n.Children {
		if found := writtenSince(child, tree.Join(name, child.Name), since); found != "" {
			return found
		}
	}
	return ""
}
