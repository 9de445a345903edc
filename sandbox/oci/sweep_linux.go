package oci

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// Sweep implements [sandbox.Engine]. A sandbox ends with its runner, so what
// stays is the bundle with HOME, and the empty cgroups.
func (*Engine) Sweep(context.Context) error {
	parent, err := bundlesDir()
	if err != nil {
		return err
	}
	for lock := range disk.Abandoned(parent, lockFile, fs.DirEntry.IsDir) {
		b := &bundle{dir: lock.Path, lock: lock}
		// Without a whole undo file, the runtime was never started.
		if data, readErr := os.ReadFile(b.path(undoFile)); readErr == nil && json.Unmarshal(data, &b.undo) == nil {
			b.forceDelete()
		}
		err = errors.Join(err, b.remove())
	}
	return err
}
