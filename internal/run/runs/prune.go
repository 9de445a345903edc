package runs

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// Why an old run stays.
const (
	whyLive       = "it is still running"
	whyUnfinished = "its workdir has not been finished, which the next start does (--force removes it)"
	whyUnapplied  = "it worked on a copy, and its changes were never applied (--force removes it)"
)

// Pruning says which runs to remove.
type Pruning struct {
	// OlderThan counts from a run's end.
	OlderThan time.Duration
	// Force spares only live runs.
	Force, DryRun bool
}

// Prune removes ended runs from the state directory. It reports each that is
// old enough, with the reason why it stays, or "" if it goes.
func Prune(p Pruning, report func(r Run, whyKept string)) error {
	state, err := disk.StateDir()
	if err != nil {
		return err
	}
	runs, err := List()
	if err != nil {
		return err
	}
	unfinished, unreadable := workspace.Unfinished()
	var errs []error
	for _, r := range runs {
		marks := marksOf(state, r.Dir)
		if marks == "" || filepath.Dir(filepath.Dir(marks)) != filepath.Join(state, appliedDir) || time.Since(r.endedAt) < p.OlderThan {
			continue
		}
		var why string
		switch {
		case r.Status == record.Running, r.isLive():
			why = whyLive
		case p.Force:
		case unfinished[r.Dir], unreadable != nil && r.Status == Killed:
			why = whyUnfinished
		case r.hasUnapplied(state):
			why = whyUnapplied
		}
		if why == "" && !p.DryRun {
			if err := r.remove(marks); errors.Is(err, disk.ErrLocked) {
				why = whyLive
			} else if err != nil {
				errs = append(errs, err)
				continue
			}
		}
		report(r, why)
	}
	if !p.DryRun {
		errs = append(errs, removeStaleNotes(state))
	}
	return errors.Join(errs...)
}

// remove holds the run's own lock, so that no batch resumes in what is half gone.
func (r *Run) remove(marks string) error {
	lock, err := disk.TryLock(r.lockPath())
	if errors.Is(err, disk.ErrLocked) {
		return err
	}
	defer lock.Close()
	return errors.Join(tree.RemoveAll(r.Dir), os.RemoveAll(marks))
}

func removeStaleNotes(state string) error {
	latest, stale, err := readNotes(state)
	for dir, n := range latest {
		if _, err := os.Lstat(dir); os.IsNotExist(err) {
			stale = append(stale, n.file)
		}
	}
	for _, file := range stale {
		if !disk.IsHeld(file) {
			_ = os.Remove(file) // it does no harm
		}
	}
	return err
}

// hasUnapplied reports whether the directory holds the only copy of some work.
func (r *Run) hasUnapplied(state string) bool {
	dirs := append(subdirs(r.Dir, workspace.KilledPrefix+"*"), r.Dir)
	if r.Kind == kindBatch {
		dirs = subdirs(r.Dir, "*")
	} else if r.wasInPlace() {
		return false
	}
	return slices.ContainsFunc(dirs, func(dir string) bool {
		patch, err := os.Stat(filepath.Join(dir, record.PatchFile))
		if err != nil || patch.Size() == 0 && len(subdirs(dir, "*.bundle")) == 0 {
			return false
		}
		// A batch may have tried the task again since.
		mark, err := os.Stat(filepath.Join(marksOf(state, dir), markFile))
		return err != nil || mark.ModTime().Before(patch.ModTime())
	})
}

// wasInPlace is false if the records do not say.
func (r *Run) wasInPlace() bool {
	var policy struct{ Workdir struct{ Copy bool } }
	if readJSON(filepath.Join(r.Dir, record.PolicyFile), &policy) {
		return !policy.Workdir.Copy
	}
	var verification struct{ Notes []string }
	return readJSON(filepath.Join(r.Dir, record.VerificationFile), &verification) && !workspace.SaysCopy(verification.Notes)
}

// markFile starts with a dot, as no task's id does.
const markFile = ".applied"

// marksOf returns the place of a directory's marks, or "" if it lies where nothing is pruned.
func marksOf(state, dir string) string {
	for _, parent := range []string{runsDir, batchesDir} {
		if rest, err := filepath.Rel(disk.RealPath(filepath.Join(state, parent)), dir); err == nil && filepath.IsLocal(rest) {
			return filepath.Join(state, appliedDir, parent, rest)
		}
	}
	return ""
}

// MarkApplied notes whether the work in a run's directory is now also somewhere
// else. The directory stays as it is, since its records may be signed.
func MarkApplied(dir string, applied bool) error {
	state, err := disk.StateDir()
	if err != nil {
		return err
	}
	marks := marksOf(state, disk.RealPath(dir))
	if marks == "" {
		return nil
	}
	if err := os.RemoveAll(filepath.Join(marks, markFile)); err != nil || !applied {
		return err
	}
	if err := os.MkdirAll(marks, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(marks, markFile), nil, 0o600)
}
