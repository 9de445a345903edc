package disk

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// TempPrefix starts the names of the entries in the system's temporary directory.
const TempPrefix = "sandboxrun-scratch-"

// nonceLength is that of [rand.Text].
const nonceLength = 26

// Nonce returns the random end of a name.
func Nonce() string { return strings.ToLower(rand.Text()[:nonceLength]) }

// TempDir makes a private directory in the system's temporary one.
func TempDir() (path string, remove func(), err error) {
	path = filepath.Join(os.TempDir(), TempPrefix+Nonce())
	remove, err = hold(path, func() error { return os.Mkdir(path, 0o700) })
	return path, remove, err
}

// TempFile makes a new file that anyone can read, whatever the umask.
func TempFile(path, content string) (remove func(), err error) {
	return hold(path, func() error {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = f.WriteString(content)
		if err = errors.Join(err, f.Chmod(0o644), f.Close()); err != nil {
			_ = os.Remove(path)
		}
		return err
	})
}

// hold starts again whenever a sweep came between the making and the locking.
func hold(path string, create func() error) (remove func(), err error) {
	for {
		if err := create(); err != nil {
			return nil, err
		}
		f, err := open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		// On a filesystem without locks, no sweep gets one either.
		_ = syscall.Flock(int(f.Fd()), syscall.LOCK_SH)
		if isAt(f, path) {
			return func() { _, _ = os.RemoveAll(path), f.Close() }, nil
		}
		_ = f.Close()
	}
}

func open(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
}

func isAt(f *os.File, path string) bool {
	held, heldErr := f.Stat()
	there, thereErr := os.Lstat(path)
	return heldErr == nil && thereErr == nil && os.SameFile(held, there)
}

// Sweep removes this user's entries of dir that are named prefix and a
// [Nonce], unless their maker is alive.
func Sweep(dir, prefix string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		nonce, ours := strings.CutPrefix(entry.Name(), prefix)
		if !ours || len(nonce) != nonceLength || !entry.IsDir() && !entry.Type().IsRegular() {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		f, err := open(path)
		if err != nil {
			continue
		}
		var stat syscall.Stat_t
		mine := syscall.Fstat(int(f.Fd()), &stat) == nil && int(stat.Uid) == os.Geteuid()
		if mine && syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil && isAt(f, path) {
			_ = os.RemoveAll(path)
		}
		_ = f.Close()
	}
}
