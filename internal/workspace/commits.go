package workspace

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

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
