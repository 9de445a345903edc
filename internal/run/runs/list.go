package runs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
)

// The statuses that only a list has, beside record.Running.
const (
	// Killed is that of a run which has neither a runner nor a result.
	Killed record.Status = "killed"
	// Damaged is that of one whose result or summary cannot be read.
	Damaged record.Status = "damaged"
)

// A Run is a run or a batch.
type Run struct {
	Dir string `json:"dir"`
	// Kind is "run" or "batch". A batch has the status of its first task that did not succeed.
	Kind   string        `json:"kind"`
	Status record.Status `json:"status"`
	// Workdir is "" if it is not known.
	Workdir      string    `json:"workdir"`
	StartedAt    time.Time `json:"started_at"`
	DurationMS   int64     `json:"duration_ms"`
	TotalCostUSD float64   `json:"total_cost_usd"`
	FilesChanged int       `json:"files_changed"`
	Prompt       string    `json:"prompt,omitempty"`
	Tasks        int       `json:"tasks,omitempty"`

	// note is nil for a run of an earlier release.
	note    *note
	endedAt time.Time
}

const (
	kindRun   = "run"
	kindBatch = "batch"
)

// List returns the runs whose directories still exist, newest first.
func List() ([]Run, error) {
	state, err := disk.StateDir()
	if err != nil {
		return nil, err
	}
	notes, _, err := readNotes(state)
	if err != nil {
		return nil, err
	}
	runs := make([]Run, 0, len(notes))
	for dir, n := range notes {
		r := Run{Dir: dir, Kind: kindRun, Workdir: string(n.Workdir), StartedAt: n.StartedAt, note: n}
		if n.Batch {
			r.Kind = kindBatch
		}
		runs = append(runs, r)
	}
	for parent, kind := range map[string]string{runsDir: kindRun, batchesDir: kindBatch} {
		parent = disk.RealPath(filepath.Join(state, parent))
		entries, err := readDir(parent)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if dir := filepath.Join(parent, entry.Name()); entry.IsDir() && notes[dir] == nil {
				runs = append(runs, Run{Dir: dir, Kind: kind})
			}
		}
	}
	inParallel(len(runs), func(i int) { runs[i].read() })
	runs = slices.DeleteFunc(runs, func(r Run) bool { return r.Status == "" })
	slices.SortFunc(runs, func(a, b Run) int { return cmp.Or(b.StartedAt.Compare(a.StartedAt), cmp.Compare(b.Dir, a.Dir)) })
	return runs, nil
}

func inParallel(n int, do func(i int)) {
	var group sync.WaitGroup
	workers := runtime.GOMAXPROCS(0)
	for first := range workers {
		group.Go(func() {
			for i := first; i < n; i += workers {
				do(i)
			}
		})
	}
	group.Wait()
}

// read leaves the status empty if the directory holds no run.
func (r *Run) read() {
	if r.Kind == kindBatch {
		r.readBatch()
		return
	}
	if !r.readResult() {
		r.readUnended()
	}
	if r.note == nil {
		var origin struct{ Workdir patch.Name }
		readJSON(filepath.Join(r.Dir, record.OriginFile), &origin)
		r.Workdir = string(origin.Workdir)
	}
}

func (r *Run) readResult() bool {
	var result record.Result
	if !readJSON(filepath.Join(r.Dir, record.ResultFile), &result) || result.Status == "" {
		return false
	}
	r.Status = result.Status
	r.StartedAt = result.StartedAt
	r.DurationMS = result.DurationMS
	r.TotalCostUSD = result.TotalCostUSD
	r.FilesChanged = len(result.ChangedFiles)
	r.Prompt = fmt.Sprintf("%.200s", result.Prompt)
	r.endedAt = r.StartedAt.Add(time.Duration(result.PreparationMS)*time.Millisecond + result.Duration())
	return true
}

func (r *Run) readUnended() {
	audit, err := os.Stat(filepath.Join(r.Dir, record.AuditFile))
	if err != nil {
		// The next start makes the directory of a killed run again, if it has been removed.
		if len(subdirs(r.Dir, workspace.KilledPrefix+"*")) == 0 {
			return
		}
		if audit, err = os.Stat(r.Dir); err != nil {
			return
		}
	}
	r.endedAt = audit.ModTime()
	r.StartedAt = cmp.Or(r.StartedAt, r.endedAt)
	switch {
	case r.isLive():
		r.Status = record.Running
		r.DurationMS = time.Since(r.StartedAt).Milliseconds()
	case r.readResult(): // it has just ended
	case exists(filepath.Join(r.Dir, record.ResultFile)):
		r.Status = Damaged
	default:
		r.Status = Killed
	}
}

func (r *Run) readBatch() {
	info, err := os.Stat(filepath.Join(r.Dir, record.BatchStateDir))
	if err != nil {
		return
	}
	live := r.isLive()
	summary, err := record.ReadSummary(r.Dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		r.Status = Killed
	case err != nil:
		r.Status = Damaged
	default:
		r.addUp(summary)
	}
	r.StartedAt = cmp.Or(r.StartedAt, info.ModTime())
	r.endedAt = r.StartedAt.Add(time.Duration(r.DurationMS) * time.Millisecond)
	if live {
		r.Status = record.Running
	}
}

func (r *Run) addUp(summary *record.Summary) {
	r.Status = record.Success
	for _, task := range slices.Backward(summary.Tasks) {
		r.FilesChanged += task.FilesChanged
		if task.Status != record.Success {
			r.Status = task.Status
		}
		if r.note == nil {
			r.Workdir = task.Workdir
		}
	}
	if slices.ContainsFunc(summary.Tasks, record.Task.WasKilled) {
		r.Status = Killed
	}
	r.Tasks = len(summary.Tasks)
	r.StartedAt = cmp.Or(summary.StartedAt, r.StartedAt)
	r.DurationMS = summary.DurationMS
	r.TotalCostUSD = summary.TotalCostUSD
}

// isLive asks the note where there is one: a start that met our look at its directory's lock would fail.
func (r *Run) isLive() bool {
	if r.note != nil {
		return disk.IsHeld(r.note.file)
	}
	return disk.IsHeld(r.lockPath())
}

func (r *Run) lockPath() string {
	if r.Kind == kindBatch {
		return filepath.Join(r.Dir, record.BatchLockFile)
	}
	return r.Dir
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// subdirs returns the paths of the entries of dir that match a pattern.
func subdirs(dir, pattern string) []string {
	names, _ := fs.Glob(os.DirFS(dir), pattern) // our patterns are sound
	for i, name := range names {
		names[i] = filepath.Join(dir, name)
	}
	return names
}

// Last returns the directory of the newest run or batch in a workdir.
func Last(workdir string) (string, error) {
	runs, err := List()
	if err != nil {
		return "", err
	}
	workdir = disk.RealPath(workdir)
	i := slices.IndexFunc(runs, func(r Run) bool { return r.Workdir == workdir })
	switch {
	case i < 0:
		return "", fmt.Errorf("no run of %s is known: name a run's directory, as 'sandboxrun runs list' shows them", workdir)
	case runs[i].Status == record.Running:
		return "", fmt.Errorf("the last run of %s is still running, in %s: wait for it, or name an earlier one", workdir, runs[i].Dir)
	}
	return runs[i].Dir, nil
}
