// Package images supplies what a sandbox is made from: the default image, other
// images unpacked for the oci engine, packages, and the Claude Code CLI.
//
// Each is made on first use and kept under XDG_CACHE_HOME. Any number of
// processes may ask at once: one does the work and the others wait for it.
// Every progress function may be nil, and gets one line of plain text a call.
package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

const (
	cacheVersion  = "v1"
	partialSuffix = ".partial"
)

// An entry is a directory in the cache. It appears by rename, so one that exists
// is complete. Beside it lie its locks, and NAME.partial while it is being made
// or removed.
type entry struct {
	dir   string
	title string // for people
}

func newEntry(kind, name, title string) (entry, error) {
	parent, err := disk.CacheDir(kind, cacheVersion)
	return entry{dir: filepath.Join(parent, name), title: title}, err
}

// makeLock is held by whoever makes or removes the entry.
func (e entry) makeLock() string { return e.dir + ".lock" }

// useLock is shared by the runs that use the entry.
func (e entry) useLock() string { return e.dir + ".use" }

// lastUsed is the time of the last ensure.
func (e entry) lastUsed() time.Time {
	for _, path := range []string{e.makeLock(), e.dir} {
		if info, err := os.Stat(path); err == nil {
			return info.ModTime()
		}
	}
	return time.Time{}
}

func (e entry) markUsed() {
	_ = os.Chtimes(e.makeLock(), time.Time{}, time.Now()) // The cache may be read-only.
}

func (e entry) path(name string) string { return filepath.Join(e.dir, name) }

func (e entry) has(name string) bool {
	_, err := os.Stat(e.path(name))
	return err == nil
}

// ensure returns the path of name in the entry. If that is missing, fill makes
// it in the empty directory that it is given.
func (e entry) ensure(ctx context.Context, name string, say reporter, fill func(dir string) error) (string, error) {
	e.markUsed()
	if e.has(name) {
		return e.path(name), nil
	}
	lock, err := disk.WaitLock(ctx, e.makeLock(), func() { say.printf("waiting for another run that is preparing %s", e.title) })
	if err == nil {
		defer lock.Close()
	}
	if err == nil && !e.has(name) {
		err = e.create(fill)
	}
	if err != nil {
		return "", fmt.Errorf("prepare %s: %w", e.title, err)
	}
	return e.path(name), nil
}

func (e entry) create(fill func(dir string) error) error {
	partial := e.dir + partialSuffix
	// Whoever left either of these no longer holds the lock.
	if err := errors.Join(os.RemoveAll(partial), os.RemoveAll(e.dir)); err != nil {
		return err
	}
	if err := os.Mkdir(partial, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	if err := fill(partial); err != nil {
		return err
	}
	return os.Rename(partial, e.dir)
}

// remove deletes the entry, unless it is in use or being made.
func (e entry) remove(dryRun bool) (bool, error) {
	for _, path := range []string{e.useLock(), e.makeLock()} {
		lock, err := disk.TryLock(path)
		if errors.Is(err, disk.ErrLocked) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		defer lock.Close()
	}
	if dryRun {
		return true, nil
	}
	partial := e.dir + partialSuffix
	if err := tree.RemoveAll(partial); err != nil {
		return false, err
	}
	// Were we killed half-way, the rest must not look complete.
	if err := os.Rename(e.dir, partial); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return true, tree.RemoveAll(partial) // a snapshot may hold read-only directories
}

func readJSON[T any](path string, value *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}

func writeJSON[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

type reporter func(string)

func (r reporter) printf(format string, args ...any) {
	if r != nil {
		r(fmt.Sprintf(format, args...))
	}
}
