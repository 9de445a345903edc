package tarball

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
)

const maxLinks = 40 // as in the kernel's own path walk

// A directory is open, and known by two names.
type directory struct {
	*os.Root
	name string // as the archive spells it
	real string // with no link in it
}

func (u *unpacker) enter(name string) (*directory, error) {
	if u.parent != nil && u.parent.name == name {
		return u.parent, nil
	}
	u.leave()
	var err error
	u.parent, err = u.resolve(name)
	return u.parent, err
}

func (u *unpacker) leave() {
	if u.parent != nil {
		u.parent.Close()
		u.parent = nil
	}
}

// resolve opens the named directory, making what is missing. os.Root alone would
// not do: it follows a relative link silently and refuses an absolute one.
func (u *unpacker) resolve(name string) (*directory, error) {
	rest := name
	for range maxLinks {
		dir, redirect, err := u.walk(rest)
		if err != nil {
			return nil, err
		}
		if dir != nil {
			return &directory{Root: dir, name: name, real: rest}, nil
		}
		if rest, err = clean(redirect); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("its parents are a loop of symbolic links")
}

// walk opens the named directory or, at the first link on the way, returns the
// name with that link replaced by its target.
func (u *unpacker) walk(name string) (dir *os.Root, redirect string, err error) {
	if dir, err = u.root.OpenRoot("."); err != nil {
		return nil, "", err
	}
	parts := strings.Split(name, "/")
	for i, part := range parts {
		next, target, err := u.step(dir, part)
		dir.Close()
		if err != nil {
			return nil, "", err
		}
		if next == nil {
			if !path.IsAbs(target) {
				target = path.Join("/", path.Join(parts[:i]...), target) // ".." stops at the root.
			}
			return nil, path.Join(target, path.Join(parts[i+1:]...)), nil
		}
		dir = next
	}
	return dir, "", nil
}

// step opens a child of dir or, if that is a link, returns its target.
func (u *unpacker) step(dir *os.Root, base string) (next *os.Root, target string, err error) {
	info, err := dir.Lstat(base)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err = u.count(0); err == nil {
			err = u.mkdir(dir, base, 0o755)
		}
	case err != nil:
	case info.Mode().Type() == fs.ModeSymlink && u.Layer:
		target, err = dir.Readlink(base)
		return nil, target, err
	case !info.IsDir():
		err = fmt.Errorf("its parent %q is not a directory", base)
	}
	if err != nil {
		return nil, "", err
	}
	next, err = dir.OpenRoot(base)
	return next, "", err
}
