package tree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
)

// Open opens a file for reading, without waiting on a pipe that has taken its place.
func Open(root *os.Root, name string) (*os.File, error) {
	return root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// OpenForced is Open for a file whose mode the sandbox may have set to 000.
func OpenForced(root *os.Root, name string) (*os.File, error) {
	file, err := Open(root, name)
	if !errors.Is(err, fs.ErrPermission) {
		return file, err
	}
	info, statErr := root.Lstat(name)
	if statErr != nil || root.Chmod(name, info.Mode()|0o400) != nil {
		return nil, err
	}
	file, err = Open(root, name)
	return file, errors.Join(err, root.Chmod(name, info.Mode()))
}

// Read returns a file that the sandbox wrote, if it has at most limit bytes.
func Read(root *os.Root, name string, limit int64) (string, error) {
	file, err := OpenForced(root, name)
	if err != nil {
		return "", err
	}
	return ReadAndClose(file, limit)
}

// ReadAndClose returns a file of at most limit bytes, and holds no second copy of it meanwhile.
func ReadAndClose(file *os.File, limit int64) (string, error) {
	defer file.Close()
	stat, err := fstat(file)
	if err != nil {
		return "", err
	}
	if stat.Size > limit {
		return "", fmt.Errorf("%s is larger than %d bytes", file.Name(), limit)
	}
	var text strings.Builder
	text.Grow(int(stat.Size))
	_, err = io.Copy(&text, io.LimitReader(file, stat.Size))
	return text.String(), err
}

// Unlock makes the directory of name writable by its owner.
func Unlock(root *os.Root, name string) error {
	info, err := root.Lstat(path.Dir(name))
	if err != nil || info.Mode()&0o700 == 0o700 {
		return err
	}
	return root.Chmod(path.Dir(name), info.Mode()|0o700)
}

// Remove removes a tree, also one with read-only directories.
func Remove(root *os.Root, name string) error {
	if err := root.RemoveAll(name); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	if err := Unlock(root, name); err != nil {
		return err
	}
	if info, err := root.Lstat(name); err == nil && info.IsDir() {
		unlockAll(root, name)
	}
	return root.RemoveAll(name)
}

// unlockAll leaves it to the removal to report what it cannot unlock.
func unlockAll(root *os.Root, dir string) {
	_ = root.Chmod(dir, 0o700)
	entries, _ := ReadDir(root, dir)
	for _, entry := range entries {
		if entry.IsDir() {
			unlockAll(root, Join(dir, entry.Name()))
		}
	}
}

// ReadDir lists a directory. Unlike root.FS, it takes names that are not UTF-8.
func ReadDir(root *os.Root, dir string) ([]fs.DirEntry, error) {
	file, err := Open(root, dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.ReadDir(-1)
}

// RemoveAll is Remove for a path of the host.
func RemoveAll(dir string) error {
	root, err := os.OpenRoot(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer root.Close()
	return Remove(root, filepath.Base(dir))
}

// OwnerOf returns who owns a file.
func OwnerOf(info fs.FileInfo) Owner {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return Owner{int(stat.Uid), int(stat.Gid)}
}

// IsOther reports whether files that we make must be handed over to o. Only root can do that.
func (o Owner) IsOther() bool { return os.Geteuid() == 0 && o != Owner{0, os.Getegid()} }

// Give hands a file that we made to o.
func (o Owner) Give(root *os.Root, name string) error {
	if !o.IsOther() {
		return nil
	}
	return root.Lchown(name, o.UID, o.GID)
}

// GiveAll hands a tree that we made to o.
func (o Owner) GiveAll(dir string) error {
	if !o.IsOther() {
		return nil
	}
	return filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(name, o.UID, o.GID))
	})
}
