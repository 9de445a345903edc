package workspace

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

const heldBackFile = "held-back.bundle"

// A sandboxRepo is a git directory that the sandbox could write, and the work in it.
type sandboxRepo struct {
	*repo.Repo
	*repo.Work
	// number tells its files among the results from those of other repositories.
	number int
	gitDir string
	// isNew says that the host has no such repository.
	isNew bool
}

// returnCommits brings the sandbox's commits to the host's repositories, or from a copy into bundles.
func (e *ending) returnCommits(ctx context.Context) error {
	e.warnOfStoppedGit()
	e.warnOfWorkingForms(ctx)
	slices.Sort(e.created)
	e.created = slices.Compact(e.created)
	e.created = slices.DeleteFunc(e.created, func(dir string) bool { return !e.after.Root.Find(dir).IsDir() }) // quarantined
	var errs []error
	// Parents are read first, since a submodule must keep each commit that its parent names.
	var changed []sandboxRepo
	var named []string
	for _, r := range e.sandboxRepos() {
		work, err := e.collect(ctx, r, named)
		if work == nil || err != nil {
			errs = append(errs, err)
			continue
		}
		r.Work = work
		if err := r.ReadCommits(ctx); err != nil {
			errs = append(errs, e.keepWork(r, err))
			continue
		}
		named = append(named, r.SubmoduleCommits()...)
		changed = append(changed, r)
	}
	// Submodules come back first, since no parent may name a commit that did not.
	objects := e.objectDirs()
	for _, r := range slices.Backward(changed) {
		if err := e.returnWork(ctx, r, objects); err != nil {
			errs = append(errs, e.keepWork(r, err))
		} else if e.Copy {
			objects = append(objects, filepath.Join(e.scratchDir(r), "objects"))
		}
	}
	return errors.Join(errs...)
}

// sandboxRepos lists the git directories that go with the sandbox, parents first.
func (e *ending) sandboxRepos() []sandboxRepo {
	var all []sandboxRepo
	for i, r := range e.Repos {
		all = append(all, sandboxRepo{Repo: r, number: i, gitDir: e.privateDir(i)})
	}
	addNew := func(workTree, gitDir string) {
		all = append(all, sandboxRepo{Repo: &repo.Repo{Path: workTree}, number: len(all), gitDir: gitDir, isNew: true})
	}
	if e.Copy {
		for _, dir := range slices.Concat(e.created, e.changedSetupRepos()) {
			addNew(path.Dir(dir), filepath.Join(e.Root(), dir))
		}
	}
	for _, m := range e.modules {
		addNew(m.name, m.dir)
	}
	return all
}

// changedSetupRepos returns the .git directories that a batch's set-up made, and that have new objects.
func (e *ending) changedSetupRepos() []string {
	if !e.InBatch {
		return nil
	}
	var dirs []string
	for dir, n := range e.Before.Root.Below(".") {
		if n.Name != ".git" || n.Ignored || !n.IsGitDir() {
			continue
		}
		name := tree.Join(dir, n.Name)
		for parent, object := range e.after.Root.Find(name + "/objects").Below("objects") {
			if n.Find(tree.Join(parent, object.Name)) == nil {
				dirs = append(dirs, name)
				break
			}
		}
	}
	return dirs
}

// objectDirs returns the object directories that outlast the run.
func (e *ending) objectDirs() []string {
	var dirs []string
	for _, r := range e.Repos {
		dirs = append(dirs, r.Objects...)
	}
	if e.Copy {
		return dirs
	}
	for _, dir := range e.created {
		dirs = append(dirs, filepath.Join(e.Root(), dir, "objects"))
	}
	return dirs
}

func (e *ending) scratchDir(r sandboxRepo) string {
	return e.home.path(fmt.Sprintf("work-%d", r.number))
}

func (e *ending) collect(ctx context.Context, r sandboxRepo, named []string) (*repo.Work, error) {
	t, err := tree.Scan(ctx, r.gitDir, tree.ScanOptions{Force: true})
	if err != nil {
		return nil, err
	}
	return r.Collect(ctx, r.gitDir, t, e.scratchDir(r), named)
}

func (e *ending) returnWork(ctx context.Context, r sandboxRepo, objects []string) error {
	if r.isNew { // it has a history of its own, which no rule concerns
		_, err := e.bundle(ctx, r)
		return err
	}
	rules := e.rulesFor(r.Repo)
	head := r.HeadCommits()
	if err := e.holdBack(ctx, r, rules, objects); err != nil {
		return err
	}
	if err := e.recordCommits(r, head, rules); err != nil {
		e.warn("`sandboxrun apply --branch` will not find the sandbox's commits: %v", err)
	}
	if r.Unsigned() {
		e.warn("%syour git signs, but the sandbox has no key, so its commits are unsigned: "+
			"`git commit --amend --no-edit` or `git rebase --force-rebase` on the host signs them", r.Label())
	}
	if !e.Copy {
		report, err := r.Return(ctx, e.home.id(), rules)
		for _, line := range report.Violations {
			e.violation("%s", line)
		}
		for _, line := range report.Warnings {
			e.warn("%s", line)
		}
		e.bundleForClones(ctx, r)
		return err
	}
	file, err := e.bundle(ctx, r)
	if file == "" {
		return err
	}
	found, err := r.Forbidden(ctx, rules)
	if found != "" {
		e.violation("%sa commit in %s changes %s", r.Label(), file, found)
	}
	return err
}

func (e *ending) holdBack(ctx context.Context, r sandboxRepo, rules repo.Rules, objects []string) error {
	attributes, err := e.attributes(r.Repo)
	if err != nil {
		return err
	}
	warnings, err := r.HoldBack(ctx, repo.Checks{
		Rules: rules, Attributes: attributes, Objects: objects, Copy: e.Copy,
		Bundle: func() (string, error) { return e.result(r.fileName(heldBackFile)) },
	})
	for _, line := range warnings {
		e.warn("%s%s", r.Label(), line)
	}
	return err
}

// keepWork saves as a repository what could not come back because of failure.
func (e *ending) keepWork(r sandboxRepo, failure error) error {
	dir, err := e.result(fmt.Sprintf("commits-%s-%d.git", e.home.id(), r.number))
	if err == nil {
		err = r.Keep(dir)
	}
	if err != nil {
		return errors.Join(failure, err)
	}
	e.warn("%sthe sandbox's commits could not be brought back, and are kept in the repository %s: %v", r.Label(), dir, failure)
	return nil
}

// fileName numbers the name of a bundle, unless the repository is at the top.
func (r sandboxRepo) fileName(name string) string {
	if r.Path == "." {
		return name
	}
	return fmt.Sprintf("%s-%d.bundle", strings.TrimSuffix(name, ".bundle"), r.number)
}

// bundle writes the new commits to a file among the results, and returns its path, or "" if there are none.
func (e *ending) bundle(ctx context.Context, r sandboxRepo) (string, error) {
	file, err := e.result(r.fileName(record.BundleFile))
	if err != nil {
		return "", err
	}
	if written, err := r.Bundle(ctx, file); !written {
		return "", err
	}
	command := "git"
	dir := "'" + strings.ReplaceAll(r.Path, "'", `'\''`) + "'"
	if r.Path != "." {
		command += " -C " + dir
	}
	if r.isNew {
		command = "git init -q -- " + dir + " && " + command
	}
	e.warn("%sthe sandbox's commits are in %s: take them with `%s fetch %[2]s 'refs/*:refs/sandboxrun/%[4]s/*'`",
		r.Label(), file, command, e.home.id())
	return file, nil
}

// rulesFor returns the plan's rules for paths that start at the top of r.
func (e *ending) rulesFor(r *repo.Repo) repo.Rules {
	inWorkdir := func(change git.Difference) git.Difference {
		change.Path = tree.Join(r.Path, change.Path)
		return change
	}
	protected := func(changes []git.Difference) map[string]string {
		moved := make([]git.Difference, len(changes))
		for i, change := range changes {
			moved[i] = inWorkdir(change)
		}
		rules := e.plan.Judge(moved)
		found := map[string]string{}
		for i, change := range changes {
			if rule := rules[moved[i].Path]; rule != "" {
				found[change.Path] = rule
			} else if r.Withheld[change.ID] {
				found[change.Path] = "the Read rule that hides its content"
			}
		}
		return found
	}
	return repo.Rules{Protected: protected, IsUsers: func(change git.Difference) bool { return e.isUsers(inWorkdir(change)) }}
}

func (e *ending) isUsers(change git.Difference) bool {
	n := e.Before.Root.Find(change.Path)
	is := func(content string) bool { return git.TextID(change.ID, content) == change.ID }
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
