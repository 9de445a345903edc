package tarball

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

const (
	defaultMaxBytes   = 64 << 30
	defaultMaxEntries = 4_000_000
	maxName           = 4096 // PATH_MAX
	maxDepth          = 256
)

var (
	// ErrTooLarge is wrapped by the error for an archive past a limit.
	ErrTooLarge = errors.New("the archive is too large")

	errLongName = fmt.Errorf("%w: a name is over %d bytes or %d levels", ErrTooLarge, maxName, maxDepth)
	errClimbs   = errors.New("the name climbs out of the directory")
)

// Options say how to unpack. The zero value is safe for an untrusted archive.
type Options struct {
	// MaxBytes caps the sum of file sizes. Zero means 64 GiB.
	MaxBytes int64
	// MaxEntries caps the number of entries. Zero means four million.
	MaxEntries int
	// Owner, if set, is given all that is made. The archive's owners are ignored.
	Owner *Owner
	// Layer treats the archive as a layer of an image: whiteouts delete what
	// earlier layers made, and a symbolic link among an entry's parents is
	// followed as if root were /. Otherwise such a link is an error.
	Layer bool
	// Taken, if set, is told of each entry whose name something has already.
	Taken func(name string)
}

// An Owner is a user and a group.
type Owner struct{ UID, GID int }

// Unpack extracts r into root, replacing what is in an entry's way and never
// writing into an existing file. It drops setuid and setgid bits, skips devices
// and FIFOs, and leaves each directory writable by its owner so that the tree
// can be removed. After an error, the entries before it remain.
func Unpack(r io.Reader, root *os.Root, options Options) error {
	options.MaxBytes = cmp.Or(options.MaxBytes, defaultMaxBytes)
	options.MaxEntries = cmp.Or(options.MaxEntries, defaultMaxEntries)
	u := &unpacker{
		Options: options,
		root:    root,
		buffer:  make([]byte, 256<<10),
		made:    map[string]bool{},
		erased:  map[string]bool{},
	}
	defer u.leave()

	archive := tar.NewReader(r)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read tar archive: %w", err)
		}
		if err := u.entry(header, archive); err != nil {
			return fmt.Errorf("unpack %.200q: %w", header.Name, err)
		}
	}
}

type unpacker struct {
	Options
	root    *os.Root
	bytes   int64
	entries int
	buffer  []byte
	parent  *directory      // of the last entry, which the next one mostly shares
	made    map[string]bool // paths of this layer, which its own whiteouts spare
	erased  map[string]bool // directories that hold nothing of earlier layers
}

// count charges one entry, listed or implied, to the limits.
func (u *unpacker) count(size int64) error {
	if u.entries++; u.entries > u.MaxEntries {
		return fmt.Errorf("%w: over %d entries", ErrTooLarge, u.MaxEntries)
	}
	if size > u.MaxBytes-u.bytes {
		return fmt.Errorf("%w: over %d bytes", ErrTooLarge, u.MaxBytes)
	}
	u.bytes += max(size, 0)
	return nil
}

// clean makes an archive's name relative to the root.
func clean(name string) (string, error) {
	if len(name) > maxName || strings.Count(name, "/") > maxDepth {
		return "", errLongName
	}
	if slices.Contains(strings.Split(name, "/"), "..") {
		return "", errClimbs
	}
	return path.Clean("./" + name), nil
}

func (u *unpacker) entry(header *tar.Header, content io.Reader) error {
	if err := u.count(header.Size); err != nil {
		return err
	}
	name, err := clean(header.Name)
	if err != nil || name == "." || header.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	dir, err := u.enter(path.Dir(name))
	if err != nil {
		return err
	}
	base := path.Base(name)
	if u.Taken != nil {
		if _, err := dir.Lstat(base); err == nil {
			u.Taken(name)
		}
	}
	if u.Layer {
		if strings.HasPrefix(base, whiteoutPrefix) {
			return u.whiteout(dir, base)
		}
		u.remember(path.Join(dir.real, base))
	}

	switch header.Typeflag {
	case tar.TypeDir:
		return u.mkdir(dir.Root, base, header.FileInfo().Mode())
	case tar.TypeReg, tar.TypeGNUSparse:
		return replace(dir.Root, base, func() error { return u.file(dir.Root, base, header, content) })
	case tar.TypeSymlink:
		if err := replace(dir.Root, base, func() error { return dir.Symlink(header.Linkname, base) }); err != nil {
			return err
		}
		return u.chown(dir.Root, base)
	case tar.TypeLink:
		return u.link(dir, base, header.Linkname)
	default:
		return nil
	}
}

// replace calls create, and again after removing what was in its way.
func replace(dir *os.Root, base string, create func() error) error {
	if err := create(); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := dir.RemoveAll(base); err != nil {
		return err
	}
	return create()
}

func (u *unpacker) mkdir(dir *os.Root, base string, mode fs.FileMode) error {
	if info, err := dir.Lstat(base); err != nil || !info.IsDir() {
		if err := replace(dir, base, func() error { return dir.Mkdir(base, 0o700) }); err != nil {
			return err
		}
	}
	return errors.Join(u.chown(dir, base), dir.Chmod(base, mode&(fs.ModePerm|fs.ModeSticky)|0o700))
}

func (u *unpacker) file(dir *os.Root, base string, header *tar.Header, content io.Reader) error {
	file, err := dir.OpenFile(base, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// Hiding the file's ReadFrom makes the copy use our buffer, not a new one.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, u.buffer)
	if err := errors.Join(err, file.Chmod(header.FileInfo().Mode().Perm()), file.Close()); err != nil {
		return err
	}
	// Build tools and Python's bytecode cache compare modification times.
	return errors.Join(u.chown(dir, base), dir.Chtimes(base, header.ModTime, header.ModTime))
}

func (u *unpacker) link(dir *directory, base, target string) error {
	target, err := clean(target)
	if err != nil {
		return fmt.Errorf("hard link: %w", err)
	}
	targetDir, err := u.resolve(path.Dir(target))
	if err != nil {
		return err
	}
	defer targetDir.Close()
	from, to := path.Join(targetDir.real, path.Base(target)), path.Join(dir.real, base)
	if from == to {
		return nil
	}
	return replace(dir.Root, base, func() error { return u.root.Link(from, to) })
}

func (u *unpacker) chown(dir *os.Root, base string) error {
	if u.Owner == nil {
		return nil
	}
	return dir.Lchown(base, u.Owner.UID, u.Owner.GID)
}
