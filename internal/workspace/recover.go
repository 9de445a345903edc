package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/overlay"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// KilledPrefix starts the name of the directory, in a run's own, for what a later start wrote in its place.
const KilledPrefix = "killed-"

// finishKilled finishes the runs whose runners died or gave up, and returns what the user should know of that.
func finishKilled(ctx context.Context, sweep func() error) []string {
	parent, err := stateDirs()
	if err != nil {
		return nil // newStateDir reports it
	}
	// The sweep comes after the locks, or it could miss the sandbox of a runner that dies in between.
	locks := slices.Collect(disk.Abandoned(parent, disk.Itself, fs.DirEntry.IsDir))
	if len(locks) > 0 && sweep != nil {
		if err := sweep(); err != nil {
			for _, lock := range locks {
				_ = lock.Close()
			}
			return []string{"an earlier run's workdir has not been checked for planted files yet: " + err.Error()}
		}
	}
	var warnings []string
	for _, lock := range locks {
		killed := &Workspace{home: &stateDir{lock}, recovering: true}
		warnings = append(warnings, killed.recover(ctx)...)
		_ = lock.Close()
	}
	if len(locks) > 0 {
		overlay.Sweep()
		sweepMountPoints()
	}
	return warnings
}

// recover finishes a killed run. State that it cannot finish stays, since it may hold the only copy of some work.
func (w *Workspace) recover(ctx context.Context) []string {
	err := w.read(w.home)
	if errors.Is(err, fs.ErrNotExist) { // nothing had run yet, or all was done
		w.Discard()
		return nil
	} else if err != nil {
		return []string{fmt.Sprintf("an earlier run was killed, and its state cannot be read (%v): "+
			"its workdir has not been checked for planted files; %s", err, w.home.keptNote())}
	}
	prefix := fmt.Sprintf("an earlier run in %s was killed: ", w.Dir)
	if w.home.has(failedMark) {
		prefix = fmt.Sprintf("an earlier run in %s could not write its results: ", w.Dir)
	}
	lines := w.finishLate(ctx)
	for i, line := range lines {
		lines[i] = prefix + line
	}
	return lines
}

// finishLate gives the results a directory of their own, since a later run may be using the run's by now.
func (w *Workspace) finishLate(ctx context.Context) []string {
	if fate := w.fateOfWorkdir(); fate != "" {
		return []string{fmt.Sprintf("that directory %s, so it has not been checked for planted files, and no commit has come back; "+
			"move it back and start again to finish that; %s", fate, w.home.keptNote())}
	}
	if w.RunDir != "" {
		w.RunDir = filepath.Join(w.RunDir, KilledPrefix+w.home.id())
	}
	var err error
	if w.plan, err = guard.NewPlan(w.Spec, w.Before); err != nil {
		return []string{fmt.Sprintf("%v; %s", err, w.home.keptNote())}
	}
	outcome, err := w.Finish(ctx)
	lines := slices.Concat(outcome.Violations, outcome.Warnings)
	if err != nil {
		return append(lines, fmt.Sprintf("%v; to give it up, remove %s", err, w.home.Path))
	}
	if len(outcome.Changed) > 0 && w.RunDir != "" {
		lines = append(lines, fmt.Sprintf("what changed since its start is in %s", w.RunDir))
	}
	return lines
}

// fateOfWorkdir is "" unless the run needs its workdir, and another directory or none is at that path.
func (w *Workspace) fateOfWorkdir() string {
	if w.Copy && len(w.Repos) == 0 {
		return ""
	}
	if _, err := os.Stat(w.Dir); err != nil {
		return "has been renamed or removed"
	}
	birth := birthOf(w.Dir)
	replaced := birth != w.Birth
	if birth == 0 || w.Birth == 0 {
		now, _ := tree.Lstat(w.Dir) // it was there a moment ago
		replaced = now.Inode.Number != w.Before.Root.Inode.Number
	}
	if replaced && !w.Copy {
		return "has been replaced"
	}
	return ""
}
