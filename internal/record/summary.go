package record

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// SummaryFile makes a directory a batch's. Each task's run is in the subdirectory named by its id.
const SummaryFile = "summary.json"

// BatchStateDir lies in a batch's directory from its start, and TaskFile in each task's.
const (
	BatchStateDir = ".batch"
	TaskFile      = "task.json"
)

// BatchLockFile lies in a batch's directory, and is locked while the batch runs.
const BatchLockFile = ".batch/.lock"

// The statuses that only a task in a Summary has.
const (
	NotStarted Status = "not_started"
	Running    Status = "running"
)

// Summary is the content of summary.json.
type Summary struct {
	Version int `json:"version"`
	// Tasks holds this shard's tasks, in the order of the task file.
	Tasks []Task `json:"tasks"`
	// Shard is absent unless the batch was split.
	Shard Shard `json:"shard,omitzero"`
	// AllTasks holds every id of the task file if the batch was split, so that
	// a merge can name the tasks of a shard that is missing.
	AllTasks []string `json:"all_tasks,omitempty"`
	// Stopped says why the batch ended before all its tasks had.
	Stopped string `json:"stopped,omitempty"`
	// TotalCostUSD is the sum over Tasks, those of earlier invocations included.
	TotalCostUSD float64 `json:"total_cost_usd"`
	// CostEstimated is true if it is for any of the tasks.
	CostEstimated bool `json:"cost_estimated,omitempty"`
	// StartedAt and DurationMS are those of the last invocation.
	StartedAt  time.Time `json:"started_at,omitzero"`
	DurationMS int64     `json:"duration_ms"`
}

// Shard is part Index, from 1, of Count.
type Shard struct {
	Index int `json:"index"`
	Count int `json:"count"`
}

// Task is one row of a Summary. Its cost, usage, turns and time add up all attempts.
type Task struct {
	ID       string `json:"id"`
	Status   Status `json:"status"`
	Attempts int    `json:"attempts"`
	Reason   string `json:"reason,omitempty"`
	// Workdir is the absolute path of the directory that the patch is for.
	Workdir       string  `json:"workdir"`
	FilesChanged  int     `json:"files_changed"`
	NumTurns      int     `json:"num_turns"`
	TotalCostUSD  float64 `json:"total_cost_usd"`
	CostEstimated bool    `json:"cost_estimated,omitempty"`
	Usage         Usage   `json:"usage,omitzero"`
	DurationMS    int64   `json:"duration_ms"`
}

const killedReason = "the batch was killed during this attempt"

// WasKilled reports whether ReadSummary found the task running in a batch that no longer does.
func (t Task) WasKilled() bool { return t.Reason == killedReason }

// Count is the number of tasks with a status.
func (s *Summary) Count(status Status) (n int) {
	for _, task := range s.Tasks {
		if task.Status == status {
			n++
		}
	}
	return n
}

// ReadSummary reads summary.json from a batch's directory. If there is none,
// the error matches fs.ErrNotExist. Every id is safe to join to dir.
// A task that was running when its batch was killed reads as interrupted.
func ReadSummary(dir string) (*Summary, error) {
	s, err := readSummary(dir)
	if err != nil || s.Count(Running) == 0 {
		return s, err
	}
	lock := lockIfEnded(dir)
	if lock == nil {
		return s, nil
	}
	defer lock.Close()
	// The batch may have ended in good order since the first reading.
	if s, err = readSummary(dir); err != nil {
		return nil, err
	}
	for i := range s.Tasks {
		if task := &s.Tasks[i]; task.Status == Running {
			task.Status = Interrupted
			task.Reason = killedReason
		}
	}
	return s, nil
}

// lockIfEnded returns nil if the batch may still run, as that of a copied summary may.
func lockIfEnded(dir string) *disk.Lock {
	path := filepath.Join(dir, BatchLockFile)
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	lock, _ := disk.TryLock(path)
	return lock
}

func readSummary(dir string) (*Summary, error) {
	path := filepath.Join(dir, SummaryFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var s Summary
	if err := json.Unmarshal(data, &s); err != nil {
		return nil, fmt.Errorf("%s is not a batch's summary: %w", path, err)
	}
	if s.Version != Version {
		return nil, fmt.Errorf("%s has version %d, and this sandboxrun reads version %d", path, s.Version, Version)
	}
	for _, task := range s.Tasks {
		if !filepath.IsLocal(task.ID) || task.ID != filepath.Base(task.ID) {
			return nil, fmt.Errorf("%s holds the unsafe task id %q", path, task.ID)
		}
	}
	return &s, nil
}
