package tree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// MaxDepth is the depth at which a scan leaves directories Closed.
	MaxDepth = 256
	// maxIgnoreFile is how much of a .gitignore file is read.
	maxIgnoreFile = 1 << 20
)

// ScanOptions adjust a scan.
type ScanOptions struct {
	// IntoGit lists the directories named .git too, except those in Skip.
	IntoGit bool
	// Skip holds the paths of directories to leave Closed.
	Skip map[string]bool
	// Force makes our own unreadable directories readable, since the sandbox
	// could hide files behind a mode of 000. Otherwise they are left Closed.
	Force bool
	// MaxEntries, unless zero, ends the scan of a larger tree with an error.
	MaxEntries int64
}

type scanner struct {
	ScanOptions
	group   *errgroup.Group
	entries atomic.Int64
}

// Scan lists the tree at dir.
func Scan(ctx context.Context, dir string, options ScanOptions) (*Tree, error) {
	s := &scanner{ScanOptions: options}
	s.group, ctx = errgroup.WithContext(ctx)
	s.group.SetLimit(min(runtime.GOMAXPROCS(0), 8))

	file, err := s.open(unix.AT_FDCWD, dir)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	t := &Tree{Root: &Node{Stat: statOf(&stat)}, Owner: Owner{int(stat.Uid), int(stat.Gid)}}
	s.group.Go(func() error { return s.list(ctx, file, t.Root, ".", 1) })
	if err := s.group.Wait(); err != nil {
		return nil, fmt.Errorf("scan %s: %w", dir, err)
	}
	return t, nil
}

func (s *scanner) open(parent int, name string) (*os.File, error) {
	var stat unix.Stat_t
	if s.Force && os.Geteuid() != 0 && unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil {
		if mode := statOf(&stat).Mode; mode&unix.S_IFMT == unix.S_IFDIR && mode&0o500 != 0o500 {
			_ = unix.Fchmodat(parent, name, mode&0o777|0o700, 0) // if it is not ours, the open fails
		}
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// list fills in dir from file, and closes file.
func (s *scanner) list(ctx context.Context, file *os.File, dir *Node, path string, depth int) error {
	defer file.Close()
	if err := s.readEntries(file, dir); errors.Is(err, fs.ErrPermission) {
		dir.Children = nil
		dir.Closed = true
	} else if err != nil && !vanished(err) {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, n := range dir.Children {
		if !n.IsDir() {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		below := Join(path, n.Name)
		if IsGit(n.Name) && !s.IntoGit || s.Skip[below] || depth == MaxDepth {
			n.Closed = true
			continue
		}
		child, err := s.open(int(file.Fd()), n.Name)
		if n.Closed = errors.Is(err, fs.ErrPermission); n.Closed || vanished(err) {
			continue
		} else if err != nil {
			return fmt.Errorf("%s: %w", below, err)
		}
		list := func() error { return s.list(ctx, child, n, below, depth+1) }
		if !s.group.TryGo(list) {
			if err := list(); err != nil {
				return err
			}
		}
	}
	return nil
}

// vanished reports an entry that was removed or replaced during the scan.
func vanished(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func (s *scanner) readEntries(file *os.File, dir *Node) error {
	names, err := file.Readdirnames(-1)
	if err != nil {
		return err
	}
	if s.entries.Add(int64(len(names))) > s.MaxEntries && s.MaxEntries > 0 {
		return fmt.Errorf("there are more than %d files: choose a smaller workdir", s.MaxEntries)
	}
	slices.Sort(names)
	fd := int(file.Fd())
	nodes := make([]Node, len(names))
	dir.Children = make([]*Node, 0, len(names))
	for i, name := range names {
		var stat unix.Stat_t
		if err := unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW); vanished(err) {
			continue
		} else if err != nil {
			return err
		}
		n := &nodes[i]
		n.Name = name
		n.Stat = statOf(&stat)
		switch {
		case n.IsLink():
			n.Link = readLink(fd, name)
		case n.IsRegular() && name == ".gitignore":
			dir.Ignore = &Ignore{Gitignore: readIgnore(fd, name)}
		}
		dir.Children = append(dir.Children, n)
	}
	return nil
}

func readLink(dir int, name string) string {
	var target [unix.PathMax]byte
	size, _ := unix.Readlinkat(dir, name, target[:])
	return string(target[:max(size, 0)])
}

// readIgnore takes an unreadable file for an empty one, as git does.
func readIgnore(dir int, name string) string {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxIgnoreFile))
	return string(text)
}
