package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// Sweep implements [sandbox.Engine]. A sandbox ends with its runner, so what
// stays is mostly the bundle with HOME, and the empty cgroups.
func (*Engine) Sweep(ctx context.Context) error {
	parent, err := bundlesDir()
	if err != nil {
		return err
	}
	// A bundle that another sweep holds would look like that of a live runner.
	turn, err := disk.WaitLock(ctx, parent, nil)
	if err != nil {
		return err
	}
	defer turn.Close()
	for owner := range disk.Abandoned(parent, disk.Itself, fs.DirEntry.IsDir) {
		b := &bundle{dir: owner.Path, owner: owner}
		err = errors.Join(err, b.sweep(ctx))
	}
	return err
}

func (b *bundle) sweep(ctx context.Context) (err error) {
	defer b.unlock()
	// Without a whole undo file, the runtime was never started.
	data, _ := os.ReadFile(b.path(undoFile))
	_ = json.Unmarshal(data, &b.undo)

	b.inUse, err = disk.TryLock(b.path(lockFile))
	if errors.Is(err, disk.ErrLocked) && !b.undo.Owned {
		return nil // Its runner, of an earlier release, may be alive.
	}
	b.forceDelete()
	if errors.Is(err, disk.ErrLocked) {
		// The runtime has outlived the runner, and exits once its sandbox has.
		ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
		defer cancel()
		b.inUse, err = disk.WaitLock(ctx, b.path(lockFile), nil)
	}
	if err != nil {
		return fmt.Errorf("the sandbox of %s may still run: %w", b.dir, err)
	}
	return b.remove()
}
