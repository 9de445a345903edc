package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/workspace/branch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
	"github.com/sandboxrun/sandboxrun/policy"
)

// A Target is a directory to which runs' patches are applied.
type Target struct {
	survey *survey
	warn   func(string)
	// plan is for the rules of planned. The tasks of a batch share one.
	plan    *guard.Plan
	planned origin
	// marks are the changes so far that could help a later patch to make a git directory.
	marks []git.Difference
	// repository is opened for the first branch.
	repository *branch.Repository
}

// OpenTarget looks at what is protected in dir. warn gets what the user should know, each line once.
func OpenTarget(ctx context.Context, dir string, warn func(string)) (*Target, error) {
	dir, err := resolveWorkdir(dir)
	if err != nil {
		return nil, err
	}
	said := map[string]bool{}
	t := &Target{survey: &survey{dir: dir, files: dir}, warn: func(line string) {
		if !said[line] {
			said[line] = true
			warn(line)
		}
	}}
	if err := recoverApply(ctx, dir, t.warn); err != nil {
		return nil, err
	}
	if t.survey.mounts, err = mountsBelow(dir); err != nil {
		return nil, err
	}
	return t, t.survey.look(ctx)
}

// recoverApply makes dir whole again if an apply was killed there.
func recoverApply(ctx context.Context, dir string, warn func(string)) error {
	if len(patch.Unfinished(dir)) == 0 {
		return nil
	}
	return withApplyLock(ctx, dir, warn, func(*os.Root, string) error { return nil })
}

// withApplyLock calls apply when no other apply is at work in dir, and what a killed one left has been undone.
func withApplyLock(ctx context.Context, dir string, warn func(string), apply func(root *os.Root, journals string) error) error {
	journals, err := disk.StateDir("journals")
	if err != nil {
		return err
	}
	// Where a directory cannot be locked, a file that changes meanwhile is still a conflict.
	lock, _ := disk.WaitLock(ctx, dir, func() { warn("waiting for another apply in " + dir) })
	defer lock.Close()
	if err := ctx.Err(); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	warnings, err := patch.Recover(root, journals)
	for _, warning := range warnings {
		warn(warning)
	}
	if err != nil {
		return err
	}
	return apply(root, journals)
}

// Apply applies the patch in a run's directory, whole or not at all, and returns
// the paths that it changed. See patch.ErrApplied.
func (t *Target) Apply(ctx context.Context, runDir string, reverse bool) (changed []string, err error) {
	o, err := readOrigin(runDir)
	if err != nil {
		return nil, err
	}
	if err := t.replan(o); err != nil {
		return nil, err
	}
	dir := t.survey.dir
	unrelated := o.isUnrelated(dir, t.survey.tree.Root)
	application := patch.Application{
		File: filepath.Join(runDir, record.PatchFile), Pack: filepath.Join(runDir, record.PackFile),
		Reverse: reverse, Modes: o.Modes, MustFit: reverse && (unrelated || len(o.Landmarks) == 0 && o.isOther(dir)),
		Judge: func(changes []git.Difference) map[string]string { return t.plan.Judge(slices.Concat(t.marks, changes)) },
	}
	if reverse {
		for _, m := range o.Moved {
			application.Keep = append(application.Keep, string(m.To))
		}
	}
	var applied patch.Applied
	err = withApplyLock(ctx, dir, t.warn, func(root *os.Root, journals string) (err error) {
		application.Journals = journals
		applied, err = application.Apply(ctx, root)
		return err
	})
	// In the wrong directory, a file that was never there looks like one that has been removed.
	misplaced := unrelated && !applied.Fits || reverse && o.isOther(dir)
	if errors.Is(err, patch.ErrNoFit) || errors.Is(err, patch.ErrApplied) && misplaced {
		return nil, fmt.Errorf("the patch finds nothing of the run in %s: the run was in %s; name that with -C", dir, o.Workdir)
	} else if err != nil {
		return nil, err
	}
	for _, d := range applied.Differences {
		changed = append(changed, d.Path)
		if slices.ContainsFunc(strings.Split(d.Path, "/"), func(name string) bool { return tree.GitMark(name, false) != 0 }) {
			t.marks = append(t.marks, d)
		}
	}
	if unrelated && len(changed) > 0 {
		t.warn(fmt.Sprintf("%s does not look like %s, where the run was", dir, o.Workdir))
	}
	for _, gap := range o.gaps(reverse) {
		t.warn(runDir + ": " + gap)
	}
	return append(changed, applied.Restored...), nil
}

// gaps says where the patch has fallen short of the run.
func (o origin) gaps(reverse bool) []string {
	var gaps, kept []string
	if len(o.Omitted) > 0 {
		gaps = append(gaps, "the patch could not hold the change to "+text.FirstFew(o.Omitted))
	}
	if !reverse {
		return gaps
	}
	for _, m := range o.Moved {
		kept = append(kept, fmt.Sprintf("%s (from %s)", m.To, m.From))
	}
	if len(kept) > 0 {
		gaps = append(gaps, "left in place, as perhaps the only copy of a file that the patch lacks: "+text.FirstFew(kept))
	}
	if o.DeletedIgnored > 0 {
		gaps = append(gaps, fmt.Sprintf("the run deleted or moved %d git-ignored file(s), which were not brought back; "+
			"if it had put their content into other files, applying the patch again restores those", o.DeletedIgnored))
	}
	return gaps
}

func (t *Target) replan(o origin) (err error) {
	was := t.planned
	if t.plan != nil && slices.Equal(o.Denied, was.Denied) && slices.Equal(o.Protected, was.Protected) &&
		slices.Equal(o.Unprotect, was.Unprotect) {
		return nil
	}
	spec := t.survey.spec(&policy.Policy{Workdir: policy.Workdir{Unprotect: o.Unprotect}})
	// What a run was free to make, it must be possible to take back.
	spec.Rules = slices.DeleteFunc(spec.Rules, func(rule guard.Rule) bool { return rule.Existing })
	for _, pattern := range o.Denied {
		spec.Rules = append(spec.Rules, guard.Rule{Pattern: pattern, Name: "the run's rule for " + pattern})
	}
	for _, name := range o.Protected {
		spec.Rules = append(spec.Rules, guard.Rule{Path: name, Name: "the run's protection of " + name, Builtin: true})
	}
	t.planned = o
	t.plan, err = guard.NewPlan(spec, t.survey.tree)
	return err
}
