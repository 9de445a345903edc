package patch

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// maxContent is how much changed content a patch holds. Git applies no patch
// of 1 GiB, and its binary encoding adds a quarter.
const maxContent = 768 << 20

// A Writer turns the touched files of a tree into a patch.
type Writer struct {
	// Root is the tree as it is now.
	Root *os.Root
	// The earlier content of a file is in Store, or in the repository that Objects returns.
	Store   tree.Store
	Objects func(path string) git.Dir
	// Scratch is a directory to make and use.
	Scratch string
	// File is the patch. Pack gets both versions of the changed files, which a
	// three-way merge needs.
	File, Pack string
	// Describe is called before the patch appears, for the files that must never be missing beside it.
	Describe func(Result) error

	blobs map[git.Dir]*git.Blobs
}

// A Result says what a patch holds.
type Result struct {
	// Changed holds the paths that differ, sorted.
	Changed []string
	// Held are those of them that the patch holds, and Omitted the others.
	Held    []tree.Change
	Omitted []Omission
}

// An Omission is a change that is missing from the patch.
type Omission struct {
	tree.Change
	Reason string
}

// Write writes the patch. It starts no process if nothing differs.
func (w *Writer) Write(ctx context.Context, touched []tree.Change) (result Result, err error) {
	defer func() {
		for _, blobs := range w.blobs {
			err = errors.Join(err, blobs.Close())
		}
	}()
	budget := int64(maxContent)
	for _, change := range touched {
		if w.same(change) {
			continue
		}
		result.Changed = append(result.Changed, change.Path)
		if reason := w.obstacle(ctx, change, budget); reason != "" {
			result.Omitted = append(result.Omitted, Omission{change, reason})
			continue
		}
		budget -= size(change.Old) + size(change.New)
		result.Held = append(result.Held, change)
	}
	slices.Sort(result.Changed)
	if err := w.Describe(result); err != nil {
		return result, err
	}
	CrashPoint()
	if len(result.Held) == 0 {
		return result, os.WriteFile(w.File, nil, 0o644)
	}
	return result, w.diff(ctx, result.Held)
}

func size(n *tree.Node) int64 {
	if n == nil {
		return 0
	}
	return n.Size
}

// same reports a file that was touched but ends as it began.
func (w *Writer) same(c tree.Change) bool {
	switch {
	case c.Old == nil || c.New == nil || c.Old.Size != c.New.Size:
		return false
	case modeOf(c.Old.IsLink(), c.Old.Mode) != modeOf(c.New.IsLink(), c.New.Mode):
		return false
	case c.Old.IsLink() || c.Old.Size == 0:
		return c.Old.Link == c.New.Link
	case c.Old.Blob == "" && c.Old.Saved == 0:
		return c.Old.Mtime/1e9 == c.New.Mtime/1e9 // a copy that was shipped comes back with whole seconds
	}
	id := hex.EncodeToString([]byte(c.Old.Blob))
	if id == "" {
		id = hash("", c.Old.Size, func() (io.ReadCloser, error) { return w.Store.Open(c.Old) })
	}
	return id != "" && id == hash(id, c.New.Size, func() (io.ReadCloser, error) { return w.openNew(c) })
}

// hash returns "" for content that cannot be read.
func hash(like string, size int64, open func() (io.ReadCloser, error)) string {
	content, err := open()
	if err != nil {
		return ""
	}
	defer content.Close()
	id, err := git.BlobID(like, size, content)
	if err != nil {
		return ""
	}
	return id
}

// refusedByGit matches the names that some file system takes for .git.
var refusedByGit = regexp.MustCompile(`(?i)(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])`)

func (w *Writer) obstacle(ctx context.Context, c tree.Change, budget int64) string {
	switch {
	case max(size(c.Old), size(c.New)) > tree.MaxFile:
		return "it is larger than 256 MiB"
	case size(c.Old)+size(c.New) > budget:
		return "the patch has reached its limit of 768 MiB"
	case refusedByGit.MatchString(c.Path), c.New.IsLink() && strings.EqualFold(path.Base(c.Path), ".gitmodules"):
		return "git refuses that name"
	}
	for _, open := range []func() (io.ReadCloser, error){
		func() (io.ReadCloser, error) { return w.openOld(ctx, c) },
		func() (io.ReadCloser, error) { return w.openNew(c) },
	} {
		content, err := open()
		if err != nil {
			return err.Error()
		}
		content.Close()
	}
	return ""
}

// inMemory returns the content of a node that needs no reading.
func inMemory(n *tree.Node) (io.ReadCloser, bool) {
	switch {
	case n.IsLink():
		return io.NopCloser(strings.NewReader(n.Link)), true
	case size(n) == 0:
		return io.NopCloser(strings.NewReader("")), true
	}
	return nil, false
}

func (w *Writer) openNew(c tree.Change) (io.ReadCloser, error) {
	if content, ok := inMemory(c.New); ok {
		return content, nil
	}
	return tree.OpenForced(w.Root, c.Path)
}

func (w *Writer) openOld(ctx context.Context, c tree.Change) (io.ReadCloser, error) {
	if content, ok := inMemory(c.Old); ok {
		return content, nil
	}
	if c.Old.Saved != 0 {
		return w.Store.Open(c.Old)
	}
	lost := errors.New("its earlier content was not kept")
	if c.Old.Blob == "" {
		return nil, lost
	}
	dir := w.Objects(c.Path)
	if w.blobs[dir] == nil {
		blobs, err := dir.OpenBlobs(ctx)
		if err != nil {
			return nil, err
		}
		if w.blobs == nil {
			w.blobs = map[git.Dir]*git.Blobs{}
		}
		w.blobs[dir] = blobs
	}
	content, size, err := w.blobs[dir].Open(hex.EncodeToString([]byte(c.Old.Blob)))
	if err != nil || size != c.Old.Size {
		return nil, lost
	}
	return io.NopCloser(content), nil
}

func (w *Writer) diff(ctx context.Context, changes []tree.Change) error {
	scratch, err := newScratch(w.Scratch)
	if err != nil {
		return err
	}
	err = load(ctx, scratch, func(stream importer) error {
		stream.commit("old")
		for _, c := range changes {
			if err := add(stream, c.Path, c.Old, func() (io.ReadCloser, error) { return w.openOld(ctx, c) }); err != nil {
				return err
			}
		}
		stream.commit("new")
		for _, c := range changes {
			if err := add(stream, c.Path, c.New, func() (io.ReadCloser, error) { return w.openNew(c) }); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	packs, _ := fs.Glob(os.DirFS(w.Scratch), "objects/pack/*.pack")
	if len(packs) != 1 {
		return fmt.Errorf("git fast-import wrote %d packs", len(packs))
	}
	err = writeWhole(w.Pack, func(out *os.File) error {
		pack, err := os.Open(filepath.Join(w.Scratch, packs[0]))
		if err != nil {
			return err
		}
		defer pack.Close()
		_, err = io.Copy(out, pack)
		return err
	})
	if err != nil {
		return err
	}
	return writeWhole(w.File, func(out *os.File) error {
		return scratch.Run(ctx, nil, out,
			"diff-tree", "-r", "--patch", "--binary", "--full-index", "--no-renames", "old", "new", "--")
	})
}

func add(stream importer, path string, n *tree.Node, open func() (io.ReadCloser, error)) error {
	if n == nil {
		return nil
	}
	content, err := open()
	if err != nil {
		return err
	}
	defer content.Close()
	return stream.file(path, modeOf(n.IsLink(), n.Mode), n.Size, content)
}

// writeWhole fills a file, whole or not at all.
func writeWhole(file string, fill func(*os.File) error) error {
	pending, err := renameio.NewPendingFile(file, renameio.WithTempDir(filepath.Dir(file)), renameio.WithPermissions(0o644))
	if err != nil {
		return err
	}
	defer CrashPoint()
	defer pending.Cleanup() //nolint:errcheck // After the rename it does nothing.
	if err := fill(pending.File); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}
