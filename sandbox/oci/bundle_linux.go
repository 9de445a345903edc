package oci

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// The files of a bundle.
const (
	configFile = "config.json"
	undoFile   = "undo.json"
	lockFile   = "lock"
	pidFile    = "pid"
	homeDir    = "home"
	stateDir   = "state" // the runtime's own
)

// A bundle is a directory with all that one sandbox has on the host. The runner
// and the runtime both hold its lock, so a free lock means that both are gone.
type bundle struct {
	dir  string
	lock *os.File
	undo undo
}

// undo says how to remove a sandbox. It is on disk before the runtime starts.
type undo struct {
	Version int `json:"version"`
	// Runtime is the runtime's path and its global flags.
	Runtime []string `json:"runtime"`
	// CgroupParents are where it makes cgroups that are named like the bundle.
	CgroupParents []string `json:"cgroup_parents"`
}

func bundlesDir() (string, error) { return disk.StateDir("oci") }

func (b *bundle) id() string              { return filepath.Base(b.dir) }
func (b *bundle) path(name string) string { return filepath.Join(b.dir, name) }

func newBundle() (*bundle, error) {
	parent, err := bundlesDir()
	if err != nil {
		return nil, err
	}
	// A sweep must not come between making the directory and locking it.
	guard, err := lock(parent, os.O_RDONLY, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer unlock(guard)
	b := &bundle{dir: filepath.Join(parent, "sandboxrun-"+strings.ToLower(rand.Text()))}
	if err := os.Mkdir(b.dir, 0o700); err != nil {
		return nil, err
	}
	if err := b.claim(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(b.dir))
	}
	return b, nil
}

func (b *bundle) claim() (err error) {
	b.lock, err = lock(b.path(lockFile), os.O_RDWR|os.O_CREATE, unix.LOCK_EX|unix.LOCK_NB)
	return err
}

func lock(name string, flags, how int) (*os.File, error) {
	file, err := os.OpenFile(name, flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		file.Close()
		return nil, &fs.PathError{Op: "lock", Path: name, Err: err}
	}
	return file, nil
}

// unlock does not leave it to Close: a child that is just being forked shares the lock.
func unlock(file *os.File) {
	_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
	file.Close()
}

func writeJSON[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

// command runs the runtime in a session of its own, out of reach of Ctrl-C.
func (b *bundle) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, b.undo.Runtime[0], b.undo.Runtime[1:]...)
	cmd.Args = append(cmd.Args, args...)
	cmd.Dir, cmd.Env = b.dir, runtimeEnv()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// forceDelete has the runtime kill whatever is left of the sandbox. It fails
// when there is nothing, so only the removal of the cgroups tells how it went.
func (b *bundle) forceDelete() {
	if len(b.undo.Runtime) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := b.command(ctx, "delete", "--force", b.id())
	cmd.Stdin = strings.NewReader("") // runsc changes the owner of its stdio, so no /dev/null.
	_, _ = cmd.CombinedOutput()
}

// removeCgroups fails while a process is in one.
func (b *bundle) removeCgroups() (err error) {
	for _, parent := range b.undo.CgroupParents {
		dir := filepath.Join(parent, b.id())
		if failure := unix.Rmdir(dir); failure != nil && exists(dir) {
			err = fmt.Errorf("cannot remove the cgroup %s: %w", dir, failure)
		}
	}
	return err
}

// remove leaves the bundle for the next sweep if the sandbox may still be there.
func (b *bundle) remove() error {
	defer unlock(b.lock)
	if b.removeCgroups() != nil {
		b.forceDelete()
		if err := b.removeCgroups(); err != nil {
			return err
		}
	}
	// HOME may take long, so it goes before sweeps are held up.
	if err := tree.RemoveAll(b.path(homeDir)); err != nil {
		return err
	}
	// Once the lock file has gone, a sweep would make it again.
	guard, err := lock(filepath.Dir(b.dir), os.O_RDONLY, unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer unlock(guard)
	return os.RemoveAll(b.dir)
}
