package workspace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/workspace/branch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// origin is the content of changes.json: where and under which rules a patch was made, and what it cannot hold.
type origin struct {
	Version int `json:"version"`
	// Denied and Unprotect are path patterns. Protected are paths that Unprotect can lift.
	Denied    []string `json:"denied,omitempty"`
	Protected []string `json:"protected,omitempty"`
	Unprotect []string `json:"unprotect,omitempty"`
	// Omitted are the changed paths that the patch could not hold.
	Omitted []string `json:"omitted,omitempty"`

	Workdir patch.Name `json:"workdir,omitempty"`
	// Landmarks are a few names at the workdir's top, by which a clone of it is told from another directory.
	Landmarks []patch.Name `json:"landmarks,omitempty"`
	Modes     []patch.Mode `json:"modes,omitempty"`
	// Moved are the changed files that may hold all that is left of a file outside the patch.
	Moved          []move `json:"moved,omitempty"`
	DeletedIgnored int    `json:"deleted_ignored,omitempty"`

	Git branch.History `json:"git,omitzero"`
}

func (e *ending) newOrigin() origin {
	o := origin{Version: 1, Unprotect: e.Spec.Unprotect, Workdir: patch.Name(e.Dir)}
	if top := e.topRepo(); top != nil {
		o.Git.Base = top.Base()
	}
	before := e.Before.Root
	for _, rule := range e.Spec.Rules {
		switch {
		case !rule.Builtin && rule.Pattern != "":
			o.Denied = append(o.Denied, rule.Pattern)
		case rule.Builtin && rule.Path != "" && !rule.Existing:
			o.Protected = append(o.Protected, rule.Path)
		}
	}
	const maxLandmarks = 10
	for _, n := range before.Children {
		// Most projects have the same dotfiles, and an untracked file is not in a clone.
		inClone := n.Tracked || !before.Tracked && before.Child(".git") == nil && !n.Ignored && !n.Closed
		if inClone && n.Name[0] != '.' && e.after.Root.Child(n.Name) != nil && len(o.Landmarks) < maxLandmarks {
			o.Landmarks = append(o.Landmarks, patch.Name(n.Name))
		}
	}
	return o
}

func (o origin) write(runDir string) error {
	data, err := json.Marshal(o)
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(runDir, record.OriginFile), append(data, '\n'), 0o644, renameio.WithTempDir(runDir))
}

func readOrigin(runDir string) (origin, error) {
	o := origin{Version: 1}
	file := filepath.Join(runDir, record.OriginFile)
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &o)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return o, fmt.Errorf("read %s: %w", file, err)
	}
	if o.Version != 1 {
		return o, fmt.Errorf("%s has version %d: use a newer sandboxrun", file, o.Version)
	}
	return o, nil
}

// isOther reports whether dir is known not to be the run's workdir, which is still at its place.
func (o origin) isOther(dir string) bool {
	workdir, err := realDir(string(o.Workdir))
	return o.Workdir != "" && err == nil && workdir != dir
}

// isUnrelated reports whether dir looks neither like the run's workdir nor like a clone of it.
func (o origin) isUnrelated(dir string, top *tree.Node) bool {
	workdir := string(o.Workdir)
	if workdir == "" || workdir == dir {
		return false
	}
	if len(o.Landmarks) == 0 {
		_, above := guard.Within(dir, workdir)
		_, below := guard.Within(workdir, dir)
		return above || below
	}
	found := 0
	for _, name := range o.Landmarks {
		if top.Child(string(name)) != nil {
			found++
		}
	}
	return 2*found <= len(o.Landmarks)
}
