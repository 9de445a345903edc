package images

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

const (
	derivedKind   = "derived"
	derivedPrefix = derivedKind + "-"
)

// Derive returns a root filesystem that is base with one more layer, which write
// gives as a tar. base is Dir or an earlier result, and key names the outcome.
// It shares base's files by hard links, and is cached and pruned with the image.
// Like Dir, it must not be written to.
func (i *Image) Derive(ctx context.Context, base, key string, write func(io.Writer) error) (string, error) {
	return i.derive(ctx, base, key, func(dir string) error {
		root, err := os.OpenRoot(dir)
		if err != nil {
			return err
		}
		defer root.Close()
		layer := tarball.Stream(write)
		defer layer.Close()
		// Unpack replaces a file and never writes into one, so base's stay as they are.
		return tarball.Unpack(layer, root, tarball.Options{Layer: true})
	})
}

// Graft is Derive for a layer that is a directory in the cache, such as [Packages.Dir].
// Each name at its top replaces that of base. Nothing is copied.
func (i *Image) Graft(ctx context.Context, base, key, tree string) (string, error) {
	return i.derive(ctx, base, key, func(dir string) error {
		tops, err := os.ReadDir(tree)
		if err != nil {
			return err
		}
		for _, top := range tops {
			target := filepath.Join(dir, top.Name())
			if err := os.RemoveAll(target); err != nil {
				return err
			}
			if err := linkTree(filepath.Join(tree, top.Name()), target); err != nil {
				return err
			}
		}
		return nil
	})
}

func (i *Image) derive(ctx context.Context, base, key string, change func(dir string) error) (string, error) {
	name := fmt.Sprintf("%s%.16x", derivedPrefix, sha256.Sum256([]byte(key)))
	e := entry{dir: filepath.Join(filepath.Dir(i.Dir), name), title: "the sandbox's root filesystem"}
	return e.ensure(ctx, rootfsDir, nil, func(dir string) error {
		dir = filepath.Join(dir, rootfsDir)
		if err := linkTree(base, dir); err != nil {
			return err
		}
		return change(dir)
	})
}

// derived returns the roots that were made from the image in e.
func (e entry) derived() []entry {
	entries, _ := entriesIn(e.dir, derivedPrefix)
	return entries
}

// removeDerived removes roots that were made from the image in e, unless that is in use.
func (e entry) removeDerived(roots []entry, dryRun bool) (bool, error) {
	use, err := disk.TryLock(e.useLock())
	if errors.Is(err, disk.ErrLocked) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer use.Close()
	if dryRun {
		return true, nil
	}
	for _, d := range roots {
		if _, err := d.remove(false); err != nil {
			return false, err
		}
		// Their locks are taken only by a run that uses the image.
		_ = os.Remove(d.makeLock())
		_ = os.Remove(d.useLock())
	}
	return true, nil
}

// linkTree relies on Linux's link(2), which does not follow a symbolic link.
func linkTree(from, to string) error {
	return filepath.WalkDir(from, func(path string, file fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := to + path[len(from):]
		if !file.IsDir() {
			return os.Link(path, target)
		}
		info, err := file.Info()
		if err != nil {
			return err
		}
		return errors.Join(os.Mkdir(target, 0o700), os.Chmod(target, info.Mode()))
	})
}
