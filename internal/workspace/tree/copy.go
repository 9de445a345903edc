package tree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

type copier struct {
	owner Owner
	blank map[string]bool
	group *errgroup.Group
}

// Copy copies the tree that t describes from the directory from to a new
// directory to, and returns the copy's description. The paths in blank, and
// Closed directories, come out empty. Sockets, devices and pipes are left out.
func Copy(ctx context.Context, t *Tree, from, to string, owner Owner, blank map[string]bool) (*Tree, error) {
	if err := os.Mkdir(to, 0o700); err != nil {
		return nil, err
	}
	source, err := os.OpenRoot(from)
	if err != nil {
		return nil, err
	}
	target, err := os.OpenRoot(to)
	if err != nil {
		return nil, errors.Join(err, source.Close())
	}
	c := &copier{owner: owner, blank: blank}
	c.group, ctx = errgroup.WithContext(ctx)
	c.group.SetLimit(min(runtime.GOMAXPROCS(0), 8))
	top := *t.Root
	c.group.Go(func() error { return c.dir(ctx, source, target, &top, ".") })
	if err := c.group.Wait(); err != nil {
		return nil, fmt.Errorf("copy the workdir: %w", err)
	}
	return &Tree{Root: &top, Owner: owner, Above: t.Above}, nil
}

// dir fills target, replaces the children of dir by their copies, and closes both roots.
func (c *copier) dir(ctx context.Context, source, target *os.Root, dir *Node, path string) error {
	defer source.Close()
	defer target.Close()
	originals := dir.Children
	dir.Children = make([]*Node, 0, len(originals))
	for _, original := range originals {
		if err := ctx.Err(); err != nil {
			return err
		}
		n := *original
		below := Join(path, original.Name)
		var err error
		switch {
		case n.Special() != "":
			continue
		case n.IsDir():
			err = c.subdir(ctx, source, target, &n, below)
		case n.IsLink():
			err = errors.Join(target.Symlink(n.Link, n.Name), c.owner.Give(target, n.Name))
		default:
			err = c.file(source, target, &n, c.blank[below])
		}
		switch {
		case vanished(err):
		case errors.Is(err, fs.ErrPermission):
			return fmt.Errorf("%s: %w: make it readable, or hide it with a Read rule", below, err)
		case err != nil:
			return fmt.Errorf("%s: %w", below, err)
		default:
			dir.Children = append(dir.Children, &n)
		}
	}
	return errors.Join(c.owner.Give(target, "."), target.Chmod(".", fs.FileMode(dir.Mode).Perm()))
}

func (c *copier) subdir(ctx context.Context, source, target *os.Root, n *Node, path string) error {
	if n.Closed || c.blank[path] {
		n.Children = nil
		return errors.Join(target.Mkdir(n.Name, 0o755), c.owner.Give(target, n.Name))
	}
	from, err := source.OpenRoot(n.Name)
	if err != nil {
		return err
	}
	if err := target.Mkdir(n.Name, 0o700); err != nil {
		return errors.Join(err, from.Close())
	}
	to, err := target.OpenRoot(n.Name)
	if err != nil {
		return errors.Join(err, from.Close())
	}
	fill := func() error { return c.dir(ctx, from, to, n, path) }
	if c.group.TryGo(fill) {
		return nil
	}
	return fill()
}

func (c *copier) file(source, target *os.Root, n *Node, blank bool) (err error) {
	var in *os.File
	if !blank {
		if in, err = Open(source, n.Name); err != nil {
			return err
		}
		defer in.Close()
	}
	out, err := target.OpenFile(n.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	if !blank {
		// Between two files this is copy_file_range(2), which makes a reflink where it can.
		if _, err := io.Copy(out, in); err != nil {
			return err
		}
	}
	if now, err := fstat(in); err != nil || now.Ctime != n.Ctime || now.Size != n.Size {
		n.Blob = ""
		n.Saved = 0
	}
	// With its old mtime a file needs no second look from git or make.
	err = errors.Join(c.owner.Give(target, n.Name), out.Chmod(fs.FileMode(n.Mode).Perm()),
		target.Chtimes(n.Name, time.Time{}, time.Unix(0, n.Mtime)))
	if err != nil {
		return err
	}
	n.Stat, err = fstat(out)
	return err
}

func fstat(file *os.File) (Stat, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	return statOf(&stat), err
}
