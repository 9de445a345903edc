package workspace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
	"github.com/sandboxrun/sandboxrun/policy"
)

// origin holds the rules under which a patch was made, so that applying it obeys the same.
type origin struct {
	Version int `json:"version"`
	// Denied and Unprotect are path patterns. Protected are paths that Unprotect can lift.
	Denied    []string `json:"denied,omitempty"`
	Protected []string `json:"protected,omitempty"`
	Unprotect []string `json:"unprotect,omitempty"`
	// Omitted are the changed paths that the patch could not hold.
	Omitted []string `json:"omitted,omitempty"`
}

func writeOrigin(runDir string, spec guard.Spec, omitted []string) error {
	o := origin{Version: 1, Unprotect: spec.Unprotect, Omitted: omitted}
	for _, rule := range spec.Rules {
		switch {
		case !rule.Builtin && rule.Pattern != "":
			o.Denied = append(o.Denied, rule.Pattern)
		case rule.Builtin && rule.Path != "" && !rule.Existing:
			o.Protected = append(o.Protected, rule.Path)
		}
	}
	data, err := json.Marshal(o)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(runDir, record.OriginFile), append(data, '\n'), 0o644)
}

func readOrigin(runDir string) (origin, error) {
	o, file := origin{Version: 1}, filepath.Join(runDir, record.OriginFile)
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &o)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return o, fmt.Errorf("read %s: %w", file, err)
	}
	if o.Version != 1 {
		return o, fmt.Errorf("%s has version %d: use a newer sandboxrun", file, o.Version)
	}
	return o, nil
}

// A Target is a directory to which runs' patches are applied.
type Target struct {
	survey *survey
	// plan is for the rules of planned. The tasks of a batch share one.
	plan    *guard.Plan
	planned origin
	// marks are the changes so far that could help a later patch to make a git directory.
	marks []git.Difference
}

// OpenTarget looks at what is protected in dir.
func OpenTarget(ctx context.Context, dir string) (*Target, error) {
	dir, err := resolveWorkdir(dir)
	if err != nil {
		return nil, err
	}
	s := &survey{dir: dir, files: dir}
	if s.mounts, err = mountsBelow(dir); err != nil {
		return nil, err
	}
	return &Target{survey: s}, s.look(ctx)
}

// Apply applies the patch in a run's directory, whole or not at all. It returns the
// paths that it changed, and those of the run's changes that the patch lacks. See
// patch.ErrApplied.
func (t *Target) Apply(ctx context.Context, runDir string, reverse bool) (changed, omitted []string, err error) {
	o, err := readOrigin(runDir)
	if err == nil {
		err = t.replan(o)
	}
	if err != nil {
		return nil, nil, err
	}
	root, err := os.OpenRoot(t.survey.dir)
	if err != nil {
		return nil, nil, err
	}
	defer root.Close()
	differences, err := patch.Application{
		File: filepath.Join(runDir, record.PatchFile), Pack: filepath.Join(runDir, record.PackFile), Reverse: reverse,
		Judge: func(changes []git.Difference) map[string]string { return t.plan.Judge(slices.Concat(t.marks, changes)) },
	}.Apply(ctx, root)
	if err != nil {
		return nil, nil, err
	}
	for _, d := range differences {
		changed = append(changed, d.Path)
		if slices.ContainsFunc(strings.Split(d.Path, "/"), func(name string) bool { return tree.GitMark(name, false) != 0 }) {
			t.marks = append(t.marks, d)
		}
	}
	return changed, o.Omitted, nil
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
