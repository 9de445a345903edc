package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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

// A bundle is a directory with all that one sandbox has on the host.
type bundle struct {
	dir string
	// owner is the lock on dir, which the runner alone holds.
	owner *disk.Lock
	// inUse is the lock on lockFile, which the runtime inherits.
	inUse *disk.Lock
	undo  undo
}

// undo says how to remove a sandbox. It is on disk before the runtime starts.
type undo struct {
	Version int `json:"version"`
	// Runtime is the runtime's path and its global flags.
	Runtime []string `json:"runtime"`
	// CgroupParents are where it makes cgroups that are named like the bundle.
	CgroupParents []string `json:"cgroup_parents"`
	// Scope is the cgroup that systemd makes and removes, in place of those.
	Scope string `json:"scope,omitempty"`
	// Owned says that the runner locked the directory. Version 1 of the file may lack it,
	// and then the runner holds only lockFile.
	Owned bool `json:"owned,omitempty"`
}

func bundlesDir() (string, error) { return disk.StateDir("oci") }

func (b *bundle) id() string              { return filepath.Base(b.dir) }
func (b *bundle) path(name string) string { return filepath.Join(b.dir, name) }

func newBundle() (*bundle, error) {
	parent, err := bundlesDir()
	if err != nil {
		return nil, err
	}
	b := &bundle{dir: filepath.Join(parent, "sandboxrun-"+disk.Nonce())}
	b.owner, err = disk.Hold(b.dir, disk.Itself, func() error { return os.Mkdir(b.dir, 0o700) })
	if err != nil {
		return nil, err
	}
	b.inUse, err = disk.TryLock(b.path(lockFile))
	if err != nil {
		return nil, errors.Join(err, b.remove())
	}
	return b, nil
}

func (b *bundle) unlock() {
	_ = b.inUse.Close()
	_ = b.owner.Close()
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
	cmd.Dir = b.dir
	cmd.Env = runtimeEnv()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// forceDelete has the runtime kill whatever is left of the sandbox. It fails
// when there is nothing, so only the removal of the cgroups tells how it went.
func (b *bundle) forceDelete() {
	if len(b.undo.Runtime) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), runtimeTimeout)
	defer cancel()
	cmd := b.command(ctx, "delete", "--force", b.id())
	cmd.Stdin = strings.NewReader("") // runsc changes the owner of its stdio, so no /dev/null.
	_, _ = cmd.CombinedOutput()
}

// hasProcesses asks the kernel. That the runtime has exited does not settle it: it may have been killed.
func (b *bundle) hasProcesses() bool {
	if b.undo.Scope != "" {
		events, _ := os.ReadFile(filepath.Join(b.undo.Scope, "cgroup.events"))
		return strings.Contains(string(events), "populated 1")
	}
	return slices.ContainsFunc(b.undo.CgroupParents, func(parent string) bool {
		pids, err := os.ReadFile(filepath.Join(parent, b.id(), "cgroup.procs"))
		return len(pids) > 0 || err != nil && exists(filepath.Join(parent, b.id()))
	})
}

// removeCgroups fails while a process is in one.
func (b *bundle) removeCgroups() (err error) {
	if b.undo.Scope != "" && b.hasProcesses() {
		return fmt.Errorf("the cgroup %s still has processes", b.undo.Scope)
	}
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
	defer b.unlock()
	if b.removeCgroups() != nil {
		b.forceDelete()
		if err := b.removeCgroups(); err != nil {
			return err
		}
	}
	return tree.RemoveAll(b.dir)
}
