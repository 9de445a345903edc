package workspace

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

const (
	stateVersion = 2
	stateFile    = "state"
)

// state is what Finish needs to know of the time before the run.
type state struct {
	Dir, RunDir   string
	Copy, InBatch bool
	Spec          guard.Spec
	Repos         []*repo.Repo
	Before        *tree.Tree
	Store         tree.Store
	// Lower holds the ignored files and folders that the sandbox got from a layer under copyDir.
	Lower []string
	// Birth tells the workdir from a later one at its path. No sandbox can change it.
	Birth int64
	// Digests are those of some ignored files, by path.
	Digests map[string]digest
}

// write stores the state. It has to outlast the runner, not the machine, so there is no fsync.
func (s *state) write(home *stateDir) error {
	if s.InBatch {
		return nil // a batch starts an unfinished task again, so nothing of it is needed
	}
	file, err := os.OpenFile(home.path(stateFile+".new"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	// The nodes follow the rest, in a form of their own.
	encoder := gob.NewEncoder(file)
	rest := *s
	rest.Before = &tree.Tree{Owner: s.Before.Owner, Above: s.Before.Above}
	if err := errors.Join(encoder.Encode(stateVersion), encoder.Encode(rest), s.Before.Root.Encode(file), file.Close()); err != nil {
		return fmt.Errorf("store the state of the workdir: %w", err)
	}
	return os.Rename(file.Name(), home.path(stateFile))
}

func (s *state) read(home *stateDir) error {
	data, err := os.ReadFile(home.path(stateFile))
	if err != nil {
		return err
	}
	unread := bytes.NewBuffer(data)
	decoder := gob.NewDecoder(unread)
	var version int
	if err := decoder.Decode(&version); err != nil {
		return err
	}
	if version != stateVersion {
		return errors.New("another version of sandboxrun stored it")
	}
	if err := decoder.Decode(s); err != nil {
		return err
	}
	if s.Before == nil {
		return errors.New("it is damaged")
	}
	s.Before.Root, err = tree.Decode(unread.Bytes())
	return err
}

// A stateDir holds a run's state and scratch files. It is locked for as long as its runner lives.
type stateDir struct{ *disk.Lock }

func stateDirs() (string, error) { return disk.StateDir("workspaces") }

func newStateDir() (*stateDir, error) {
	parent, err := stateDirs()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(parent, time.Now().UTC().Format("20060102-150405-")+disk.Nonce()[:8])
	lock, err := disk.Hold(dir, disk.Itself, func() error { return os.Mkdir(dir, 0o700) })
	return &stateDir{lock}, err
}

func (d *stateDir) id() string              { return filepath.Base(d.Path) }
func (d *stateDir) path(name string) string { return filepath.Join(d.Path, name) }

// remove does nothing once the lock has been given up: the state is then the next start's.
func (d *stateDir) remove() error {
	if d.File() == nil {
		return nil
	}
	defer d.Close()
	// Without the state, what a crash leaves of the rest is only litter.
	if err := os.Remove(d.path(stateFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return tree.RemoveAll(d.Path)
}

// mark notes a fact in an empty file, for which even a full disk mostly has room. A lost mark only repeats a step.
func (d *stateDir) mark(name string) { _ = os.WriteFile(d.path(name), nil, 0o600) }

func (d *stateDir) has(mark string) bool {
	_, err := os.Lstat(d.path(mark))
	return err == nil
}

func (d *stateDir) keptNote() string {
	return fmt.Sprintf("its commits and saved files stay in %s until you remove that", d.Path)
}
