// Package conversation keeps the CLI's conversations on the host, so that a
// fresh sandbox can go on with one. They come out of a sandbox: the host stores
// them as lines of JSON, within limits, and acts on nothing in them.
package conversation

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// Extension ends the name of a conversation's file, after its id.
const Extension = ".jsonl"

// maxBytes is the most that one run may have us keep.
const maxBytes = 512 << 20

// IsID reports whether text is a session id, and so safe in a file's name.
var IsID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`).MatchString

// Conversation is one that was kept.
type Conversation struct {
	ID   string
	Data []byte
	// RunDir is the directory of the run that last added to it, or "" if that is not known.
	RunDir string
}

// Shelf is the directory that holds the conversations of `sandboxrun claude` in one workdir.
type Shelf string

// ShelfOf returns the shelf of a workdir, given by its real path.
func ShelfOf(workdir string) (Shelf, error) {
	dir, err := disk.StateDir("conversations", fmt.Sprintf("%.12x", sha256.Sum256([]byte(workdir))))
	return Shelf(dir), err
}

// Path returns the file of a conversation.
func (s Shelf) Path(id string) string { return filepath.Join(string(s), id+Extension) }

// runNote ends the name of the file that names a conversation's latest run.
const runNote = ".run"

// NoteRun notes which run adds to a conversation. If that fails, resuming warns that it is not known.
func (s Shelf) NoteRun(id, runDir string) {
	_ = os.WriteFile(filepath.Join(string(s), id+runNote), []byte(runDir), 0o600)
}

// Entry names a conversation on a shelf.
type Entry struct {
	ID   string
	Used time.Time
}

// List returns the conversations, the latest first.
func (s Shelf) List() (entries []Entry) {
	files, _ := os.ReadDir(string(s)) // ShelfOf has made it
	for _, file := range files {
		id := strings.TrimSuffix(file.Name(), Extension)
		if info, err := file.Info(); err == nil && IsID(id) {
			entries = append(entries, Entry{id, info.ModTime()})
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return b.Used.Compare(a.Used) })
	return entries
}

// Find returns the conversation that name stands for: a run's directory, or a session id.
func Find(name string) (*Conversation, error) {
	if id := strings.ToLower(strings.TrimSpace(name)); IsID(id) {
		return byID(id)
	}
	if info, err := os.Stat(name); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%q is neither a run's directory nor a session id", name)
	}
	data, err := read(filepath.Join(name, record.SessionFile))
	if errors.Is(err, fs.ErrNotExist) {
		if result, err := record.ReadResult(name); err == nil && IsID(result.SessionID) {
			return inRun(result.SessionID, name)
		}
		return nil, fmt.Errorf("%s holds no conversation (%s): name the directory of a run in which the agent started",
			name, record.SessionFile)
	} else if err != nil {
		return nil, err
	}
	// The file says it, since a run that was killed has no result.
	id := lastID(data)
	if id == "" {
		return nil, fmt.Errorf("%s is not a conversation of the CLI", filepath.Join(name, record.SessionFile))
	}
	return &Conversation{id, data, name}, nil
}

func lastID(data []byte) (id string) {
	for line := range strings.Lines(string(data)) {
		var entry struct {
			ID string `json:"sessionId"`
		}
		if json.Unmarshal([]byte(line), &entry) == nil && IsID(entry.ID) {
			id = entry.ID
		}
	}
	return id
}

// byID looks on every shelf and in the runs that had no --out, and takes the latest.
func byID(id string) (*Conversation, error) {
	state, err := disk.StateDir()
	if err != nil {
		return nil, err
	}
	paths, _ := fs.Glob(os.DirFS(state), "conversations/*/"+id+Extension)
	runs, _ := fs.Glob(os.DirFS(state), "runs/*/"+record.SessionFile)
	for _, path := range slices.Backward(runs) {
		if result, err := record.ReadResult(filepath.Join(state, filepath.Dir(path))); err == nil && result.SessionID == id {
			paths = append(paths, path)
			break
		}
	}
	var latest string
	var used time.Time
	for _, path := range paths {
		if info, err := os.Stat(filepath.Join(state, path)); err == nil && info.ModTime().After(used) {
			latest = path
			used = info.ModTime()
		}
	}
	if latest == "" {
		return nil, fmt.Errorf("no conversation found with session id %s: if its run had --out, name that directory", id)
	}
	path := filepath.Join(state, latest)
	data, err := read(path)
	return &Conversation{id, data, runOf(path, id)}, err
}

// inRun returns a conversation that lies on a shelf, for a run that was named.
func inRun(id, runDir string) (*Conversation, error) {
	c, err := byID(id)
	if err == nil && c.RunDir == "" {
		c.RunDir = runDir
	}
	return c, err
}

// runOf returns the directory of the run that wrote the file of a conversation.
func runOf(path, id string) string {
	if filepath.Base(path) == record.SessionFile {
		return filepath.Dir(path)
	}
	noted, _ := os.ReadFile(strings.TrimSuffix(path, Extension) + runNote)
	dir := string(noted)
	if _, err := os.Stat(dir); err != nil {
		return ""
	}
	// A run that was killed has no result, and a later one may have had the same --out.
	if result, err := record.ReadResult(dir); err == nil && result.SessionID != id {
		return ""
	}
	return dir
}

func read(path string) ([]byte, error) {
	if info, err := os.Lstat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxBytes) {
		return nil, fmt.Errorf("%s is not a plain file of at most %d MiB", path, maxBytes>>20)
	}
	return os.ReadFile(path)
}
