package repo

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// Withhold keeps the blobs in secret from the sandbox, where `git show HEAD:.env`
// would read what a mount hides. If there is any, it makes an object directory at
// dir that has all the rest, and sets Withheld and Shown.
func (r *Repo) Withhold(ctx context.Context, dir string, hidden []string, secret map[string]bool) error {
	if len(secret) > 0 {
		// What a visible file holds too is no secret, and git needs it for that file.
		isHidden := Within(hidden)
		r.eachEntry(func(e entry) {
			if !isHidden(e.path) {
				delete(secret, e.difference().ID)
			}
		})
	}
	if len(secret) == 0 {
		return nil
	}
	if err := r.packWithout(ctx, dir, secret); err != nil {
		return err
	}
	// Git commits no tree that names a missing object, so each reads as an empty file.
	var empty bytes.Buffer
	compressor := zlib.NewWriter(&empty)
	_, _ = io.WriteString(compressor, "blob 0\x00")
	_ = compressor.Close()
	for id := range secret {
		file := filepath.Join(dir, id[:2], id[2:])
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(file, empty.Bytes(), 0o444); err != nil {
			return err
		}
	}
	r.Withheld = secret
	r.Shown = []string{dir}
	return nil
}

// roots returns the input for a walk over all that the sandbox's git directory names.
func (r *Repo) roots() string {
	words := slices.AppendSeq(strings.Fields(r.Head+" "+r.Files[stashLog]), maps.Values(r.Refs))
	for _, name := range mergeFiles {
		words = append(words, strings.Fields(r.Files[name])...)
	}
	return lines(slices.DeleteFunc(words, func(word string) bool { return !git.IsID(word) }))
}

func lines(words []string) string {
	if len(words) == 0 {
		return ""
	}
	return strings.Join(words, "\n") + "\n"
}

// Versions returns the blobs that hold a version of the files at and below the
// hidden paths. top is the scan of the work tree at dir.
func (r *Repo) Versions(ctx context.Context, dir string, top *tree.Node, hidden []string) ([]string, error) {
	if len(hidden) == 0 {
		return nil, nil
	}
	var group errgroup.Group
	var ids []string
	group.Go(func() (err error) {
		ids, err = r.storedCopies(ctx, dir, top, hidden)
		return err
	})
	// The sandbox can list objects, so one that was amended away is as readable as any.
	versions, err := changesIn(ctx, r.Host(), r.roots(), []string{"--all", "--reflog"}, hidden)
	if err := errors.Join(err, group.Wait()); err != nil {
		return nil, err
	}
	isHidden := Within(hidden)
	r.eachEntry(func(e entry) {
		if isHidden(e.path) {
			versions = append(versions, e.difference())
		}
	})
	for _, v := range versions {
		if v.IsFile() {
			ids = append(ids, v.ID)
		}
	}
	return ids, nil
}

// storedCopies returns the blobs that equal a hidden file as it is now. Nothing
// names the one that `git add .` and `git reset` leave behind.
func (r *Repo) storedCopies(ctx context.Context, dir string, top *tree.Node, hidden []string) ([]string, error) {
	const maxSize, maxFiles = 1 << 20, 1000 // a hidden data set must not be read at every start
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var ids []string
	add := func(name string, n *tree.Node) {
		if !n.IsRegular() || n.Size == 0 || n.Size > maxSize || len(ids) == maxFiles {
			return
		}
		if file, err := tree.Open(root, name); err == nil { // git could not have read it either
			defer file.Close()
			id, _ := git.BlobID(r.noID(), n.Size, file)
			ids = append(ids, id)
		}
	}
	for _, name := range hidden {
		add(name, top.Find(name))
	}
	for _, name := range hidden {
		for parent, n := range top.Find(name).Below(name) {
			add(tree.Join(parent, n.Name), n)
		}
	}
	return existing(ctx, r.Host(), ids)
}

// existing returns those of the objects that dir has.
func existing(ctx context.Context, dir git.Dir, ids []string) ([]string, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	// Unlike cat-file, rev-list never asks a partial clone's remote for what is missing.
	out, err := dir.Output(ctx, lines(ids), "rev-list", "--ignore-missing", "--missing=allow-any",
		"--objects", "--filter=tree:0", "--no-object-names", "--no-walk", "--stdin")
	return strings.Fields(out), err
}

// Within returns a test for being at or below one of the paths.
func Within(paths []string) func(string) bool {
	set := setOf(paths)
	return func(name string) bool {
		for name != "." && name != "/" && !set[name] {
			name = path.Dir(name)
		}
		return set[name]
	}
}

func (r *Repo) packWithout(ctx context.Context, dir string, secret map[string]bool) error {
	// Git writes its temporary files among its objects, so for a moment dir borrows the host's.
	alternates := filepath.Join(dir, "info", "alternates")
	err := errors.Join(os.MkdirAll(filepath.Dir(alternates), 0o755), os.Mkdir(filepath.Join(dir, "pack"), 0o755),
		os.WriteFile(alternates, []byte(r.Objects[0]+"\n"), 0o600))
	if err != nil {
		return err
	}
	listed, list := io.Pipe()
	wanted, want := io.Pipe()
	var group errgroup.Group
	group.Go(func() error {
		defer list.Close()
		return r.Host().Run(ctx, strings.NewReader(r.roots()), list, "rev-list", "--ignore-missing", "--missing=allow-any",
			"--objects", "--no-object-names", "--single-worktree", "--indexed-objects", "--stdin")
	})
	group.Go(func() error {
		defer want.Close()
		out := bufio.NewWriter(want)
		for ids := bufio.NewScanner(listed); ids.Scan(); {
			if !secret[ids.Text()] {
				fmt.Fprintln(out, ids.Text())
			}
		}
		_ = out.Flush() // it fails only if pack-objects has
		return nil
	})
	// With no window git looks for no new deltas, and copies those that it has.
	pack := r.Host().Command(ctx, "pack-objects", "--quiet", "--window=0", "--delta-base-offset", filepath.Join(dir, "pack", "pack"))
	pack.Env = append(pack.Env, "GIT_OBJECT_DIRECTORY="+dir)
	pack.Stdin = wanted
	err = git.Wait(pack, "pack-objects")
	wanted.Close()
	return errors.Join(err, group.Wait(), os.Remove(alternates))
}
