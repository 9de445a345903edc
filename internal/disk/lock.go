package disk

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// ErrLocked is the error for a lock that another holds.
var ErrLocked = errors.New("it is in use")

// A Lock is a flock(2) on a file or a directory. The kernel drops it with its
// process, so an entry that nobody holds was left by one that has died:
//
//	Hold       makes an entry, locked from its first moment
//	Abandoned  yields the entries that nobody holds, to be finished or removed
//	TryLock, WaitLock, ShareLock  take turns at something that stays
type Lock struct {
	// Path is what the lock stands for.
	Path string
	file *os.File
}

// File returns the locked file. A child that inherits it holds the lock too.
func (l *Lock) File() *os.File { return l.file }

// Close gives the lock up. It may be called twice, and on nil.
func (l *Lock) Close() error {
	if l == nil || l.file == nil {
		return nil
	}
	file := l.file
	l.file = nil
	// Closing is not enough: a child that is just being forked shares the file.
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
	return file.Close()
}

// TryLock locks a directory or a file, which it makes if there is none. The
// error matches ErrLocked if another holds it.
func TryLock(path string) (*Lock, error) { return take(path, syscall.LOCK_EX) }

// WaitLock is TryLock that waits for its turn. It calls waiting, unless that is nil, if it has to.
func WaitLock(ctx context.Context, path string, waiting func()) (*Lock, error) {
	return wait(ctx, path, syscall.LOCK_EX, waiting)
}

// ShareLock is WaitLock for a lock that any number may hold at once.
func ShareLock(ctx context.Context, path string) (*Lock, error) {
	return wait(ctx, path, syscall.LOCK_SH, nil)
}

func wait(ctx context.Context, path string, how int, waiting func()) (*Lock, error) {
	for {
		lock, err := take(path, how)
		if !errors.Is(err, ErrLocked) {
			return lock, err
		}
		if waiting != nil {
			waiting()
			waiting = nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func take(path string, how int) (*Lock, error) {
	// NFS gives an exclusive lock only to a writer, which a directory or a read-only cache cannot have.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		var readErr error
		if file, readErr = os.Open(path); readErr != nil {
			return nil, err
		}
	}
	err = syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB)
	if err == nil {
		return &Lock{Path: path, file: file}, nil
	}
	_ = file.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = ErrLocked
	}
	return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
}

// Itself is the name of a lock file that means that the entry has none and is locked itself.
const Itself = "."

// Hold calls create to make the entry at path, and locks the file lockName in it.
// It starts again whenever a sweep came between the making and the locking.
func Hold(path, lockName string, create func() error) (*Lock, error) {
	for {
		if err := create(); err != nil {
			return nil, err
		}
		lock, err := openEntry(path, lockName)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		// On a file system without locks, no sweep gets one either.
		_ = syscall.Flock(int(lock.file.Fd()), syscall.LOCK_SH)
		if lock.isInPlace() {
			return lock, nil
		}
		_ = lock.Close()
	}
}

// Abandoned yields, locked, the entries of dir that match and that nobody holds.
// The caller closes each lock.
func Abandoned(dir, lockName string, match func(fs.DirEntry) bool) iter.Seq[*Lock] {
	return func(yield func(*Lock) bool) {
		entries, _ := os.ReadDir(dir) // whoever makes an entry there reports a bad directory
		for _, entry := range entries {
			if !match(entry) {
				continue
			}
			lock, err := openEntry(filepath.Join(dir, entry.Name()), lockName)
			if err != nil {
				continue
			}
			if syscall.Flock(int(lock.file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil || !lock.isInPlace() {
				_ = lock.Close()
			} else if !yield(lock) {
				return
			}
		}
	}
}

// IsHeld reports whether somebody has locked path. To tell, it takes the lock for a moment.
func IsHeld(path string) bool {
	lock, err := openEntry(path, Itself)
	if err != nil {
		return false
	}
	defer lock.Close()
	return errors.Is(syscall.Flock(int(lock.file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// openEntry follows no link and waits on no pipe, since others can write to some of these directories.
func openEntry(path, lockName string) (*Lock, error) {
	flags := os.O_RDWR | os.O_CREATE
	if lockName == Itself {
		flags = os.O_RDONLY
	}
	file, err := os.OpenFile(filepath.Join(path, lockName), flags|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, err
	}
	return &Lock{Path: path, file: file}, nil
}

// isInPlace is false if the last holder has removed the entry.
func (l *Lock) isInPlace() bool {
	held, err := l.file.Stat()
	if err != nil {
		return false
	}
	there, err := os.Lstat(l.file.Name())
	return err == nil && os.SameFile(held, there)
}
