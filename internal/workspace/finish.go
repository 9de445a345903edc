package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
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
		w.home.dir.Close() // the next start tries again
		return e.Outcome, fmt.Errorf("the workdir could not be checked after the run: %w", err)
	}
	defer e.root.Close()
	if err := OverLimit(w.usage(ctx, e.after)-w.startUsage, w.diskLimit); err != nil && !w.recovering {
		e.violation("%v", err)
	}
	err := errors.Join(e.makeSafe(ctx), e.writePatch(ctx), e.returnCommits(ctx))
	if err == nil && len(e.Violations) == 0 && w.base != nil && w.base.setup {
		err = w.base.adopt(ctx, w)
	}
	if err != nil && w.Copy && !w.InBatch {
		w.home.dir.Close()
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
		Root: e.root, Store: e.Store, Scratch: e.home.path("patch"), File: file, Pack: filepath.Join(e.RunDir, packFile),
		Objects: func(name string) git.Dir { return repoOf(e.Repos, name).Host() },
	}
	// An earlier run in this directory may have left these.
	err = errors.Join(os.RemoveAll(writer.Pack), os.RemoveAll(filepath.Join(e.RunDir, originFile)), os.RemoveAll(writer.Scratch))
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

func (e *ending) returnCommits(ctx context.Context) error {
	var errs []error
	for i, r := range e.Repos {
		errs = append(errs, e.returnRepo(ctx, i, r, e.privateDir(i)))
	}
	if e.Copy {
		for i, dir := range e.created {
			errs = append(errs, e.returnRepo(ctx, len(e.Repos)+i, &repo.Repo{Path: path.Dir(dir)}, filepath.Join(e.Root(), dir)))
		}
	}
	return errors.Join(errs...)
}

func (e *ending) returnRepo(ctx context.Context, i int, r *repo.Repo, private string) error {
	t, err := tree.Scan(ctx, private, tree.ScanOptions{Force: true})
	if err != nil {
		return err
	}
	work, err := r.Collect(ctx, private, t, e.home.path(fmt.Sprintf("work-%d", i)))
	if work == nil || err != nil {
		return err
	}
	judge := func(changes []git.Difference) map[string]string { return e.judge(r, changes) }
	if e.Copy {
		err = e.bundle(ctx, i, r, work, judge)
	} else {
		var report repo.Report
		report, err = work.Return(ctx, e.home.id(), judge)
		for _, line := range report.Violations {
			e.violation("%s", line)
		}
		for _, line := range report.Warnings {
			e.warn("%s", line)
		}
	}
	if err == nil {
		return nil
	}
	dir, keepErr := e.result(fmt.Sprintf("commits-%s-%d.git", e.home.id(), i))
	if keepErr = errors.Join(keepErr, work.Keep(dir)); keepErr != nil {
		return errors.Join(err, keepErr)
	}
	e.warn("%sthe sandbox's commits could not be brought back, and are kept in the repository %s: %v", r.Label(), dir, err)
	return nil
}

func (e *ending) bundle(ctx context.Context, i int, r *repo.Repo, work *repo.Work, judge git.Judge) error {
	name := record.BundleFile
	if r.Path != "." {
		name = fmt.Sprintf("commits-%d.bundle", i)
	}
	file, err := e.result(name)
	if err != nil {
		return err
	}
	written, err := work.Bundle(ctx, file)
	if !written {
		return err
	}
	command := "git"
	if r.Path != "." {
		command += " -C '" + strings.ReplaceAll(r.Path, "'", `'\''`) + "'"
	}
	e.warn("%sthe sandbox's commits are in %s: take them with `%s fetch %[2]s 'refs/*:refs/sandboxrun/%[4]s/*'`",
		r.Label(), file, command, e.home.id())
	if i >= len(e.Repos) {
		return nil // a new repository has a history of its own
	}
	found, err := work.Forbidden(ctx, judge)
	if found != "" {
		e.violation("%sa commit in %s changes %s", r.Label(), file, found)
	}
	return err
}

// judge finds the commits' changes to protected paths. One that only records
// what the user has in the work tree, as `git add -A` does, is none.
func (e *ending) judge(r *repo.Repo, changes []git.Difference) map[string]string {
	inWorkdir := make([]git.Difference, len(changes))
	for i, change := range changes {
		inWorkdir[i] = git.Difference{Path: tree.Join(r.Path, change.Path), Mode: change.Mode, ID: change.ID}
	}
	rules := e.plan.Judge(inWorkdir)
	forbidden := map[string]string{}
	for i, change := range inWorkdir {
		if rule := rules[change.Path]; rule != "" && !e.isUsers(change) {
			forbidden[changes[i].Path] = rule
		} else if rule == "" && r.Withheld[change.ID] {
			forbidden[changes[i].Path] = "the Read rule that hides its content"
		}
	}
	return forbidden
}

func (e *ending) isUsers(change git.Difference) bool {
	n := e.Before.Root.Find(change.Path)
	is := func(content string) bool {
		id, _ := git.BlobID(change.ID, int64(len(content)), strings.NewReader(content))
		return id == change.ID
	}
	switch change.Mode {
	case git.ModeNone:
		return n == nil
	case git.ModeSubmodule:
		return n.IsDir()
	case git.ModeLink:
		return n.IsLink() && is(n.Link)
	}
	if !n.IsRegular() {
		return false
	}
	content, err := tree.Read(e.root, change.Path, tree.MaxFile)
	return err == nil && (is(content) || is(strings.ReplaceAll(content, "\r\n", "\n")))
}
