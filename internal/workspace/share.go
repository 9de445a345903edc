package workspace

import (
	"errors"
	"os"
	"path/filepath"
)

// SharedDir is where [Workspace.Share] puts files, inside the sandbox.
const SharedDir = outside + "run"

// Share adds a read-only mount that holds these files, by name. It is for what
// differs in each run, and as a layer would make an engine build an image each time.
func (w *Workspace) Share(rule string, files map[string][]byte) error {
	dir := w.home.path("shared")
	err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755))
	for name, data := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.WriteFile(path, data, 0o644), os.Chmod(path, 0o644))
	}
	w.mounts = append(w.mounts, Mount{Source: dir, Target: SharedDir, Kind: ReadOnly, Rule: rule})
	return err
}
