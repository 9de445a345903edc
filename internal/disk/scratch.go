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
	remove, err = holdTemp(path, func() error { return os.Mkdir(path, 0o700) })
	return path, remove, err
}

// TempFile makes a new file that anyone can read, whatever the umask.
func TempFile(path, content string) (remove func(), err error) {
	return holdTemp(path, func() error {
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

func holdTemp(path string, create func() error) (remove func(), err error) {
	lock, err := Hold(path, Itself, create)
	if err != nil {
		return nil, err
	}
	return lock.removeTemp, nil
}

func (l *Lock) removeTemp() {
	_ = os.RemoveAll(l.Path) // the next sweep tries again
	_ = l.Close()
}

// Sweep removes this user's entries of dir that are named prefix and a
// [Nonce], unless their maker is alive.
func Sweep(dir, prefix string) {
	isTemp := func(entry fs.DirEntry) bool {
		nonce, ours := strings.CutPrefix(entry.Name(), prefix)
		return ours && len(nonce) == nonceLength && (entry.IsDir() || entry.Type().IsRegular())
	}
	for lock := range Abandoned(dir, Itself, isTemp) {
		var stat syscall.Stat_t
		if syscall.Fstat(int(lock.file.Fd()), &stat) == nil && int(stat.Uid) == os.Geteuid() {
			lock.removeTemp()
		}
		_ = lock.Close()
	}
}
