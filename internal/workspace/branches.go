package workspace

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/workspace/branch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
)

// topRepo returns the repository at the top of the workdir, or nil.
func (s *state) topRepo() *repo.Repo {
	if len(s.Repos) == 0 || s.Repos[0].Path != "." {
		return nil
	}
	return s.Repos[0]
}

// recordCommits notes the commits of the top repository in the outcome and in changes.json.
// head are those that the sandbox's HEAD led to before any was held back.
func (e *ending) recordCommits(r sandboxRepo, head []string, rules repo.Rules) error {
	if r.Repo != e.topRepo() {
		return nil
	}
	e.Commits = r.BranchCommits()
	e.Branch = r.EndBranch()
	if len(head) == 0 || e.RunDir == "" {
		return nil
	}
	if _, err := e.result(record.OriginFile); err != nil {
		return err
	}
	o, err := readOrigin(e.RunDir)
	if err != nil {
		return err
	}
	if o.Workdir == "" { // the patch is empty
		o = e.newOrigin()
	}
	o.Git = branch.History{Base: r.Base(), Commits: head, HeldBack: !slices.Equal(head, r.HeadCommits())}
	changes := r.ChangesOf(head)
	for _, name := range slices.Sorted(maps.Keys(rules.Protected(changes))) {
		o.Git.Protected = append(o.Git.Protected, patch.Name(name))
	}
	for _, change := range changes {
		if n := e.Before.Root.Find(change.Path); n.IsRegular() && !n.Tracked {
			o.Git.Untracked = append(o.Git.Untracked, patch.Name(change.Path))
		}
		if r.IsUnfiltered(change) {
			o.Git.Unfiltered = append(o.Git.Unfiltered, branch.Version{Path: patch.Name(change.Path), ID: change.ID})
		}
	}
	return o.write(e.RunDir)
}

// bundleForClones writes commits.bundle for a run in place, whose own repository has the commits already.
func (e *ending) bundleForClones(ctx context.Context, r sandboxRepo) {
	if r.Repo != e.topRepo() || len(e.Commits) == 0 || e.RunDir == "" {
		return
	}
	file, err := e.result(record.BundleFile)
	if err == nil {
		_, err = r.Bundle(ctx, file)
	}
	if err != nil {
		e.warn("%s was not written, so only this repository has the sandbox's commits: %v", record.BundleFile, err)
	}
}

// Branch makes the work in a run's directory a new branch of the target's repository, and changes
// no file of the target. message is for the commit of what was left uncommitted. See branch.ErrEmpty.
func (t *Target) Branch(ctx context.Context, runDir, name, message string) (made branch.Branch, err error) {
	o, err := readOrigin(runDir)
	if err != nil {
		return made, err
	}
	dir := t.survey.dir
	switch {
	case len(o.Omitted) > 0:
		return made, fmt.Errorf("the patch could not hold the change to %s, so a branch would not be what the run left: "+
			"leave out --branch", text.FirstFew(o.Omitted))
	case o.Git.Base == "" && o.isUnrelated(dir, t.survey.tree.Root):
		return made, fmt.Errorf("%s does not look like %s, where the run was: name that, or a clone, with -C", dir, o.Workdir)
	}
	if err := t.replan(o); err != nil {
		return made, err
	}
	if t.repository == nil {
		repository, err := branch.Open(ctx, dir)
		if err != nil {
			return made, err
		}
		t.repository = repository
	}
	bundle := record.BundleFile
	if o.Git.HeldBack {
		bundle = heldBackFile
	}
	return t.repository.Make(ctx, branch.Request{
		Name: name, Message: message, History: o.Git, Bundle: filepath.Join(runDir, bundle),
		Patch: patch.Application{
			File: filepath.Join(runDir, record.PatchFile), Pack: filepath.Join(runDir, record.PackFile), Judge: t.plan.Judge,
		},
		Warn: func(line string) { t.warn(name + ": " + line) },
	})
}
