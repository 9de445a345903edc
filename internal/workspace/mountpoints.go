package workspace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// maxParts leaves most of maxMounts to the directories above the parts, and to the rules.
const maxParts = 1000

// A snapshot's part needs something of its kind in the workdir to be mounted on. Each one that we make has a
// marker in the state directory, which the runs that need it share a lock on: removing it would lift their mounts.
// The last to go removes it, or after a kill the next start does.
func markersDir() (string, error) { return disk.StateDir("mountpoints") }

func (w *Workspace) makeMountPoints(ctx context.Context, s *survey) error {
	if n := len(s.snapshot.Parts); n > maxParts {
		return fmt.Errorf("the set-up leaves %d separate ignored files and folders, and at most %d can be mounted: "+
			"use --copy, or have it write into one ignored folder", n, maxParts)
	}
	markers, err := markersDir()
	if err != nil {
		return err
	}
	turn, err := disk.WaitLock(ctx, markers, nil)
	if err != nil {
		return err
	}
	defer turn.Close()
	root, err := os.OpenRoot(w.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for dir, n := range s.snapshot.Tree.Outline(s.parts, tree.Paths{}).Root.Below(".") {
		if err := w.claim(ctx, root, markers, tree.Join(dir, n.Name), n); err != nil {
			return err
		}
	}
	return nil
}

// claim sees to it that the workdir has an entry of n's kind, and that it stays.
func (w *Workspace) claim(ctx context.Context, root *os.Root, markers, name string, n *tree.Node) error {
	marker := filepath.Join(markers, fmt.Sprintf("%x", sha256.Sum256([]byte(filepath.Join(w.Dir, name)))))
	info, err := root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		if err := os.WriteFile(marker, []byte(w.Dir+"\x00"+name+"\x00"+n.Link), 0o600); err != nil {
			return err
		}
		err = makeLike(root, name, n, w.Before.Owner)
	} else if link, _ := root.Readlink(name); err == nil && (info.IsDir() != n.IsDir() || link != n.Link || isSpecial(info)) {
		return fmt.Errorf("%s is not the kind of file that the set-up makes there, so the snapshot cannot cover it: "+
			"remove it, or use --copy", name)
	}
	if _, unmarked := os.Lstat(marker); unmarked != nil {
		return err
	}
	lock, lockErr := disk.ShareLock(ctx, marker)
	w.mountPoints = append(w.mountPoints, lock)
	return errors.Join(err, lockErr)
}

func isSpecial(info fs.FileInfo) bool { return info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 }

func makeLike(root *os.Root, name string, n *tree.Node, owner tree.Owner) (err error) {
	switch {
	case n.IsDir():
		err = root.Mkdir(name, 0o755)
	case n.IsLink():
		err = root.Symlink(n.Link, name)
	default:
		err = root.WriteFile(name, nil, 0o644)
	}
	if err != nil {
		return err
	}
	return owner.Give(root, name)
}

// releaseMountPoints gives up this run's locks, and reports whether it had any.
func (w *Workspace) releaseMountPoints() bool {
	held := w.mountPoints
	w.mountPoints = nil
	for _, lock := range held {
		_ = lock.Close()
	}
	return len(held) > 0
}

// sweepMountPoints removes those that no run needs, unless someone has put something in them.
func sweepMountPoints() {
	markers, err := markersDir()
	if err != nil {
		return
	}
	turn, err := disk.WaitLock(context.Background(), markers, nil)
	if err != nil {
		return
	}
	defer turn.Close()
	entries := map[string]string{}
	for lock := range disk.Abandoned(markers, disk.Itself, func(fs.DirEntry) bool { return true }) {
		content, _ := os.ReadFile(lock.Path)
		entries[string(content)] = lock.Path
		_ = lock.Close()
	}
	for _, content := range slices.Backward(slices.Sorted(maps.Keys(entries))) { // children first
		if fields := strings.Split(content, "\x00"); len(fields) == 3 {
			removeMountPoint(fields[0], fields[1], fields[2])
		}
		_ = os.Remove(entries[content])
	}
}

func removeMountPoint(workdir, name, link string) {
	root, err := os.OpenRoot(workdir)
	if err != nil {
		return
	}
	defer root.Close()
	info, err := root.Lstat(name)
	target, _ := root.Readlink(name)
	if err == nil && target == link && (!info.Mode().IsRegular() || info.Size() == 0) {
		_ = root.Remove(name) // a directory goes only if it is empty
	}
}
