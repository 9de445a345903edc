// Package runs keeps track of this user's runs and batches, wherever their
// directories lie. In the state directory:
//
//	runs/, batches/  the directories of those that had no --out
//	started/         a note for each start, locked for as long as its runner lives
//	applied/         the same paths as runs/ and batches/, marked where a patch was applied
package runs

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
)

const (
	runsDir    = "runs"
	batchesDir = "batches"
	notesDir   = "started"
	appliedDir = "applied"
)

// A note says what no record does while a run lasts.
type note struct {
	Dir       patch.Name `json:"dir"`
	Workdir   patch.Name `json:"workdir"`
	StartedAt time.Time  `json:"started_at"`
	Batch     bool       `json:"batch,omitempty"`

	file string
}

// A Start is a run or a batch that counts as running until Close. Its methods do nothing on nil.
type Start struct{ lock *disk.Lock }

// Begin notes that a run or a batch has started in the directory dir.
func Begin(dir, workdir string, batch bool) (*Start, error) {
	notes, err := disk.StateDir(notesDir)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(note{
		Dir: patch.Name(disk.RealPath(dir)), Workdir: patch.Name(disk.RealPath(workdir)), StartedAt: time.Now().UTC(), Batch: batch,
	})
	if err != nil {
		return nil, err
	}
	file := filepath.Join(notes, disk.Nonce())
	// It is empty until it is locked, so that nobody takes it for that of a killed run.
	lock, err := disk.Hold(file, disk.Itself, func() error { return os.WriteFile(file, nil, 0o600) })
	if err != nil {
		return nil, err
	}
	start := &Start{lock}
	if err := os.WriteFile(file, data, 0o600); err != nil {
		start.Undo()
		return nil, err
	}
	return start, nil
}

// Close ends the run.
func (s *Start) Close() {
	if s != nil {
		_ = s.lock.Close()
	}
}

// Undo takes the place of Close for a run that has left no records.
func (s *Start) Undo() {
	if s != nil {
		_ = os.Remove(s.lock.Path) // a note without records is not listed
		s.Close()
	}
}

// readNotes returns the latest note for each directory, and the files of those that it replaces.
func readNotes(state string) (latest map[string]*note, replaced []string, err error) {
	dir := filepath.Join(state, notesDir)
	entries, err := readDir(dir)
	notes := make([]note, len(entries))
	inParallel(len(entries), func(i int) {
		notes[i].file = filepath.Join(dir, entries[i].Name())
		readJSON(notes[i].file, &notes[i])
	})
	latest = map[string]*note{}
	for i := range notes {
		n := &notes[i]
		switch other := latest[string(n.Dir)]; {
		case n.Dir == "":
		case other == nil:
			latest[string(n.Dir)] = n
		case other.StartedAt.Before(n.StartedAt):
			replaced = append(replaced, other.file)
			latest[string(n.Dir)] = n
		default:
			replaced = append(replaced, n.file)
		}
	}
	return latest, replaced, err
}

func readDir(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	if os.IsNotExist(err) {
		return nil, nil
	}
	return entries, err
}

// readJSON reports whether it could. One damaged file must not hide the other runs.
func readJSON[T any](file string, value *T) bool {
	// os.Open would offer each file to the poller, which doubles the system calls of a long list.
	fd, err := syscall.Open(file, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	opened := os.NewFile(uintptr(fd), file)
	defer opened.Close()
	return json.NewDecoder(opened).Decode(value) == nil
}
