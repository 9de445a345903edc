package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// An Outcome is what a run did to its workdir. Its texts hold names that the sandbox chose.
type Outcome struct {
	Changed []string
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
	// fresh holds the directories among the results that this run made.
	fresh []string
	// modules holds the submodules that the sandbox initialised and that have not come back yet.
	modules []module
	// repaired says that repairGit has changed the workdir.
	repaired bool
}

// Finish makes the workdir safe for the host and records what changed. Call it
// once the container is gone. It does all of that even if ctx has ended.
func (w *Workspace) Finish(ctx context.Context) (Outcome, error) {
	ctx = context.WithoutCancel(ctx)
	e := &ending{Workspace: w}
	for _, lost := range w.lostMounts() {
		e.violation("%v", lost)
	}
	w.closeAnchors()
	if err := e.scan(ctx); err != nil {
		_ = w.home.Close() // the next start tries again
		return e.Outcome, fmt.Errorf("the workdir could not be checked after the run: %w", err)
	}
	defer e.root.Close()
	e.compare()
	if err := OverLimit(w.usage(ctx, e.after)-w.startUsage, w.diskLimit); err != nil && !w.recovering {
		e.violation("%v", err)
	}
	err := errors.Join(e.repairGit(ctx), e.makeSafe(ctx), e.writePatch(ctx), e.returnCommits(ctx))
	if err == nil && len(e.Violations) == 0 && w.base != nil && w.base.setup {
		err = w.base.adopt(ctx, w)
	}
	if err != nil && w.Copy && !w.InBatch {
		_ = w.home.Close()
		return e.Outcome, fmt.Errorf("%w: the copy stays in %s, and the next start tries again", err, w.Root())
	}
	return e.Outcome, errors.Join(err, w.home.remove())
}

func (e *ending) scan(ctx context.Context) (err error) {
	if e.after, err = tree.Scan(ctx, e.Root(), e.scanOptions()); err != nil {
		return err
	}
	dropNonces(e.after)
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

func (e *ending) writePatch(ctx context.Context) error {
	touched := tree.Diff(e.Before, e.after, e.plan.Held(false))
	if e.RunDir == "" || e.recovering && len(touched) == 0 {
		return nil
	}
	file, err := e.result(record.PatchFile)
	if err != nil {
		return err
	}
	writer := patch.Writer{
		Root: e.root, Store: e.Store, Scratch: e.home.path("patch"), File: file, Pack: filepath.Join(e.RunDir, record.PackFile),
		Objects: func(name string) git.Dir { return repoOf(e.Repos, name).Host() },
	}
	// An earlier run in this directory may have left these.
	err = errors.Join(os.RemoveAll(writer.Pack), os.RemoveAll(filepath.Join(e.RunDir, record.OriginFile)), os.RemoveAll(writer.Scratch))
	if err != nil {
		return err
	}
	result, err := writer.Write(ctx, touched)
	e.Changed = result.Changed
	if err != nil {
		return fmt.Errorf("write %s: %w", record.PatchFile, err)
	}
	var omitted []string
	for _, o := range result.Omitted {
		kept := ""
		if e.Copy && o.New != nil {
			if to, err := e.keep("omitted", o.Path, o.New); err == nil {
				kept = "; it is kept as " + to
			}
		}
		e.warn("%s is not in the patch: %s%s", o.Path, o.Reason, kept)
		omitted = append(omitted, o.Path)
	}
	if len(e.Changed) == 0 {
		return nil
	}
	return writeOrigin(e.RunDir, e.Spec, omitted)
}
