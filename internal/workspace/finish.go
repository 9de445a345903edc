package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// An Outcome is what a run did to its workdir. Its texts hold names that the sandbox chose.
type Outcome struct {
	Changed []string
	// Commits came back from the top repository, oldest first. Branch is the one that it ended on.
	Commits []string
	Branch  string
	// Violations make the run's status policy_violation.
	Violations []string
	Warnings   []string
}

// An ending is a Workspace while it is being finished.
type ending struct {
	*Workspace
	Outcome
	root  *os.Root
	after *tree.Tree
	// created holds the .git directories that the sandbox made, outside ignored directories.
	created []string
	// modules holds the submodules that the sandbox initialised and that have not come back yet.
	modules []module
	// repaired says that repairGit has changed the workdir.
	repaired bool
	// keptDirs holds, by name, the directories among the results that are this run's own.
	keptDirs map[string]string
	// done holds the marks of the steps that need no second attempt.
	done []string
}

// The marks in the state of a run whose end failed: that it did, and each step that was done all the same.
const (
	failedMark  = "failed"
	repairMark  = "git-repaired"
	safeMark    = "made-safe"
	patchMark   = "patch-written"
	commitsMark = "commits-returned"
)

// Finish makes the workdir safe for the host and records what changed. Call it
// once the container is gone. It does all of that even if ctx has ended.
func (w *Workspace) Finish(ctx context.Context) (Outcome, error) {
	ctx = context.WithoutCancel(ctx)
	e := &ending{Workspace: w, keptDirs: map[string]string{}}
	for _, lost := range w.lostMounts() {
		e.violation("%v", lost)
	}
	w.closeAnchors()
	defer w.unmount()
	if err := e.scan(ctx); err != nil {
		_ = w.home.Close() // the next start tries again
		return e.Outcome, fmt.Errorf("the workdir could not be checked after the run: %w", err)
	}
	defer e.root.Close()
	e.compare()
	if top := w.topRepo(); top != nil {
		e.Branch = top.StartBranch()
	}
	if err := OverLimit(w.usage(ctx, e.after)-w.startUsage, w.diskLimit); err != nil && !w.recovering {
		e.violation("%v", err)
	}
	e.dropSnapshot()
	if w.base != nil && w.base.setup {
		err := e.finishSetup(ctx)
		return e.Outcome, errors.Join(err, w.home.remove())
	}
	err := errors.Join(
		e.step(ctx, repairMark, e.repairGit),
		e.step(ctx, safeMark, e.makeSafe),
		e.step(ctx, patchMark, e.writePatch),
		e.step(ctx, commitsMark, e.returnCommits),
	)
	w.unmount()
	if err != nil && !w.InBatch {
		return e.Outcome, e.postpone(err)
	}
	return e.Outcome, errors.Join(err, w.home.remove())
}

// step does what an earlier attempt has not. A copy is done whole again: nobody has worked in it since.
func (e *ending) step(ctx context.Context, mark string, do func(context.Context) error) error {
	if e.recovering && !e.Copy && e.home.has(mark) {
		return nil
	}
	defer patch.CrashPoint()
	err := do(ctx)
	if err == nil {
		e.done = append(e.done, mark)
	}
	return err
}

// postpone leaves the state to the next start, since what could not be written exists nowhere else.
func (e *ending) postpone(cause error) error {
	for _, mark := range append(e.done, failedMark) {
		e.home.mark(mark)
	}
	_ = e.home.Close()
	if e.Copy {
		return fmt.Errorf("%w: the copy stays in %s, and the next start tries again", cause, e.Root())
	}
	return fmt.Errorf("%w: the earlier content and the commits stay in %s, and the next start tries again", cause, e.home.Path)
}

func (e *ending) scan(ctx context.Context) (err error) {
	if e.after, err = e.scanRoot(ctx); err != nil {
		return err
	}
	e.root, err = os.OpenRoot(e.Root())
	return err
}

func (e *ending) violation(format string, args ...any) {
	e.Violations = note(e.Violations, format, args...)
}

func (e *ending) warn(format string, args ...any) {
	e.Outcome.Warnings = note(e.Outcome.Warnings, format, args...)
}

// note adds a line, unless the sandbox has caused too many to read.
func note(lines []string, format string, args ...any) []string {
	const limit = 100
	switch {
	case len(lines) < limit:
		return append(lines, fmt.Sprintf(format, args...))
	case len(lines) == limit:
		return append(lines, "and more of the kind")
	}
	return lines
}

// result returns the path of a file among the run's results, and makes its directory.
func (e *ending) result(name string) (string, error) {
	dir := e.RunDir
	if dir == "" {
		state, err := disk.StateDir()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(state, "kept", e.home.id())
	}
	file := filepath.Join(dir, name)
	// The directory may have come with the checkout, or been in an earlier sandbox's reach.
	if _, err := os.Readlink(file); err == nil {
		return file, os.Remove(file)
	}
	return file, os.MkdirAll(dir, 0o700)
}
