package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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
	lock *disk.Lock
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
	dir := filepath.Join(parent, "sandboxrun-"+disk.Nonce())
	lock, err := disk.Hold(dir, lockFile, func() error { return os.Mkdir(dir, 0o700) })
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return &bundle{dir: dir, lock: lock}, nil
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
	defer b.lock.Close()
	if b.removeCgroups() != nil {
		b.forceDelete()
		if err := b.removeCgroups(); err != nil {
			return err
		}
	}
	if err := tree.RemoveAll(b.path(homeDir)); err != nil {
		return err
	}
	// A sweep that finds the lock file gone makes it again, and then removes the rest itself.
	if err := os.RemoveAll(b.dir); !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	return nil
}
