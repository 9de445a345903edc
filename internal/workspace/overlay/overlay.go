// Package overlay mounts overlay file systems on the host for as long as a run
// lasts. An engine binds one as it would a copy, and the probes check it as they
// would a copy. Only root on Linux can do that.
package overlay

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// parent is no place where we remove whole trees, and a restart empties it.
const parent = "/run/sandboxrun-overlay"

// unmountScript cleans up after a killed runner, whose death ends its stdin with no line.
const unmountScript = `trap '' HUP INT TERM; read -r _ && exit
for dir in "$1"/*; do umount -l "$dir"; rmdir "$dir"; done; rmdir "$1"`

// A Set is the overlays of one run. Its zero value is ready.
type Set struct {
	lock    *disk.Lock
	cleaner *exec.Cmd
	alive   io.WriteCloser
}

// Mount returns a directory that shows upper on top of lowers, of which the first
// is the highest. Every write goes to upper. The lowers must not change.
func (s *Set) Mount(upper string, lowers ...string) (string, error) {
	if err := s.open(); err != nil {
		return "", err
	}
	dir := filepath.Join(s.lock.Path, filepath.Base(upper))
	work := upper + ".work"
	if err := errors.Join(os.Mkdir(dir, 0o700), os.Mkdir(work, 0o700)); err != nil {
		return "", err
	}
	escape := strings.NewReplacer(`\`, `\\`, ",", `\,`, ":", `\:`).Replace
	var escaped []string
	for _, lower := range lowers {
		escaped = append(escaped, escape(lower))
	}
	options := []string{
		"lowerdir=" + strings.Join(escaped, ":"), "upperdir=" + escape(upper), "workdir=" + escape(work),
		"redirect_dir=on",           // or rename(2) would fail on a directory of a lower layer
		"metacopy=off", "index=off", // upper holds each changed file whole
		"xino=auto", // the probes know a mount by its inode number
		"volatile",  // or unmounting would flush the whole disk
	}
	if err := mount(dir, strings.Join(options, ",")); err != nil {
		return "", err
	}
	return dir, nil
}

func (s *Set) open() (err error) {
	if s.lock != nil {
		return nil
	}
	dir := filepath.Join(parent, disk.Nonce())
	cleaner := exec.Command("/bin/sh", "-c", unmountScript, "sh", dir)
	cleaner.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	cleaner.Dir = "/"
	// In a session of its own, it outlives a kill of our process group.
	cleaner.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if s.alive, err = cleaner.StdinPipe(); err != nil {
		return err
	}
	if err := cleaner.Start(); err != nil {
		return err
	}
	s.cleaner = cleaner
	if s.lock, err = disk.Hold(dir, disk.Itself, func() error { return os.MkdirAll(dir, 0o700) }); err != nil {
		s.Close()
	}
	return err
}

// Close unmounts them. A container keeps its own binds. It may be called twice.
func (s *Set) Close() {
	if s.lock != nil {
		release(s.lock)
	}
	if s.cleaner != nil {
		_, _ = io.WriteString(s.alive, "\n") // it fails only if the shell has gone
		_ = s.cleaner.Wait()
	}
	*s = Set{}
}

// Sweep unmounts the overlays of runners that were killed together with their shell.
func Sweep() {
	for lock := range disk.Abandoned(parent, disk.Itself, fs.DirEntry.IsDir) {
		release(lock)
	}
}

// release leaves what it cannot remove to the next sweep.
func release(lock *disk.Lock) {
	entries, _ := os.ReadDir(lock.Path)
	for _, entry := range entries {
		dir := filepath.Join(lock.Path, entry.Name())
		unmount(dir)
		_ = os.Remove(dir)
	}
	_ = os.Remove(lock.Path)
	_ = lock.Close()
}
