package repo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
)

// Why a commit is held back. Each takes a list of paths.
const (
	whyUnfiltered = "it has %s in the working form, which only your git filter can turn into the stored one"
	whyMoved      = "it has a filtered file's content in %s, where no filter applies: first give it one in .gitattributes"
	whyLost       = "it names a commit of the submodule %s that no repository here has"
	whyUndoes     = "it undoes a change to %s, which is protected, so that git could not check it out"
)

// A flaw is a reason to hold back a commit, and all that follow it.
type flaw struct{ why, path string }

// Checks are what HoldBack needs to know of the workdir after the run.
type Checks struct {
	Rules
	// Attributes are the work tree's.
	Attributes Attributes
	// Objects are the object directories in which a submodule's commit may be.
	Objects []string
	// Bundle returns the path of the file for the commits that are held back.
	Bundle func() (string, error)
	// Copy says that the sandbox worked on a copy.
	Copy bool
}

// HoldBack takes out of the work what breaks no rule but would damage the host's
// history, and returns the warnings. Such commits go to a bundle and never reach the
// host's repository, not even as objects: they may hold a secret in plain text. A
// branch ends before the first of them, as after `git reset --soft`.
func (w *Work) HoldBack(ctx context.Context, checks Checks) ([]string, error) {
	flawOf, err := w.contentFlaws(ctx, checks)
	if err != nil {
		return nil, err
	}
	w.flawOf = flawOf
	undoing, err := w.undoingFlaws(ctx, checks.Rules)
	if err != nil {
		return nil, err
	}
	flawed := map[string][]flaw{}
	for _, c := range w.commits {
		flawed[c.id] = undoing[c.id]
		for _, change := range c.changes {
			if why := flawOf[version{change.Path, change.ID}]; why != "" {
				flawed[c.id] = append(flawed[c.id], flaw{why, change.Path})
			}
		}
	}
	warnings, err := w.holdBackRefs(ctx, flawed, checks)
	if err != nil {
		return nil, err
	}
	if unstaged := w.unstageUnfiltered(); !checks.Copy {
		warnings = append(warnings, unstaged...)
	}
	if touched := w.repo.touchedFiltered(); len(touched) > 0 && len(w.commits) > 0 {
		warnings = append(warnings, "the sandbox's commits lack any change that you made to "+List(touched)+
			" before the run, since only its git filter can tell: `git status` on the host shows whether there is one")
	}
	return warnings, nil
}

// unstageUnfiltered takes the working forms out of the staged changes, and returns the warnings.
func (w *Work) unstageUnfiltered() (warnings []string) {
	paths := map[string][]string{}
	for _, change := range differences(w.staged) {
		if w.IsUnfiltered(change) {
			why := w.flawOf[version{change.Path, change.ID}]
			paths[why] = append(paths[why], change.Path)
			w.unstaged = append(w.unstaged, change.Path)
			delete(w.staged, change.Path)
		}
	}
	if names := paths[whyUnfiltered]; len(names) > 0 {
		warnings = append(warnings, "only your git filter can stage "+List(names)+": `git add` on the host runs it")
	}
	if names := paths[whyMoved]; len(names) > 0 {
		warnings = append(warnings, "a change is not staged: "+fmt.Sprintf(whyMoved, List(names)))
	}
	return warnings
}

// contentFlaws finds the versions that the host's history must not get, each with the reason.
func (w *Work) contentFlaws(ctx context.Context, checks Checks) (map[version]string, error) {
	changes := w.changes()
	attributes, err := w.allAttributes(ctx, checks.Attributes)
	if err != nil {
		return nil, err
	}
	unfiltered, err := w.unfiltered(ctx, changes, attributes)
	if err != nil {
		return nil, err
	}
	lost, err := w.lostCommits(ctx, checks.Objects)
	if err != nil {
		return nil, err
	}
	changes = slices.DeleteFunc(changes, func(change git.Difference) bool { return !lost[change.ID] && unfiltered(change) == "" })
	known, err := w.repo.hostVersions(ctx, changes)
	if err != nil {
		return nil, err
	}
	flaws := map[version]string{}
	for _, change := range changes {
		switch v := (version{change.Path, change.ID}); {
		case known[v]:
		case change.Mode == git.ModeSubmodule:
			flaws[v] = whyLost
		default:
			flaws[v] = unfiltered(change)
		}
	}
	return flaws, nil
}

// allAttributes returns the attributes of the work tree before and after the run, and of each end of the new history.
func (w *Work) allAttributes(ctx context.Context, after Attributes) (all []Attributes, err error) {
	all = []Attributes{w.repo.Attributes, after}
	if len(w.commits) == 0 {
		return all, nil
	}
	blobs, err := w.scratch.OpenBlobs(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, blobs.Close()) }()
	for _, id := range w.ends() {
		attributes, err := w.attributesOf(ctx, blobs, id)
		if err != nil {
			return nil, err
		}
		all = append(all, attributes)
	}
	return all, nil
}

// lostCommits returns the newly named commits of submodules that none of the object directories has.
func (w *Work) lostCommits(ctx context.Context, objects []string) (map[string]bool, error) {
	lost := setOf(w.SubmoduleCommits())
	if len(lost) == 0 {
		return lost, nil
	}
	w.repo.eachEntry(func(e entry) { delete(lost, e.difference().ID) })
	objects = slices.DeleteFunc(slices.Clone(objects), func(dir string) bool { return strings.Contains(dir, "\n") })
	reader, err := git.Create(filepath.Join(string(w.scratch), "submodules"), w.repo.readerFiles(objects))
	if err != nil {
		return nil, err
	}
	found, err := existing(ctx, reader, slices.Collect(maps.Keys(lost)))
	for _, id := range found {
		delete(lost, id)
	}
	return lost, err
}

// undoingFlaws finds the commits that record a protected file which git could not update:
// after `git checkout other`, `git commit -a` would take this branch's version to that one.
func (w *Work) undoingFlaws(ctx context.Context, rules Rules) (map[string][]flaw, error) {
	flaws := map[string][]flaw{}
	start := w.repo.Base()
	protected := rules.Protected(w.changes())
	if start == "" || len(protected) == 0 {
		return flaws, nil
	}
	stashed := w.stashCommits()
	for _, c := range w.commits {
		own := slices.DeleteFunc(slices.Clone(c.changes), func(change git.Difference) bool {
			return protected[change.Path] == "" || !rules.IsUsers(change)
		})
		if len(own) == 0 || stashed[c.id] {
			continue
		}
		beyond, err := w.scratch.Output(ctx, "", "rev-list", c.id, "^"+start, "--")
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(strings.Fields(beyond), func(id string) bool { return w.commitByID[id] == nil }) {
			continue // it builds on nothing but the history of the start, as an amended commit does
		}
		sinceStart, err := diff(ctx, w.scratch, start, c.id)
		if err != nil {
			return nil, err
		}
		differs := setOf(pathsOf(sinceStart))
		for _, change := range own {
			if !differs[change.Path] {
				flaws[c.id] = append(flaws[c.id], flaw{whyUndoes, change.Path})
			}
		}
	}
	return flaws, nil
}

// holdBackRefs bundles the refs that lead to a flawed commit, and takes them back to before it.
func (w *Work) holdBackRefs(ctx context.Context, flawed map[string][]flaw, checks Checks) ([]string, error) {
	isHeld := map[string]bool{}
	var flaws []flaw
	for _, c := range w.commits {
		flaws = append(flaws, flawed[c.id]...)
		isHeld[c.id] = len(flawed[c.id]) > 0 || slices.ContainsFunc(c.parents, func(id string) bool { return isHeld[id] })
	}
	if len(flaws) == 0 {
		return nil, nil
	}
	kept := w.kept()
	var names []string
	for _, name := range slices.Sorted(maps.Keys(kept)) {
		peeled, err := w.scratch.Output(ctx, "", "rev-parse", "--verify", kept[name]+"^{}")
		if err != nil {
			return nil, err
		}
		if isHeld[strings.TrimSpace(peeled)] {
			names = append(names, name)
		}
	}
	file, err := checks.Bundle()
	if err != nil {
		return nil, err
	}
	if _, err := w.bundle(ctx, file, names); err != nil {
		return nil, err
	}
	w.stashes = slices.DeleteFunc(w.stashes, func(s stash) bool { return isHeld[s.id] })
	for _, name := range names {
		w.rewind(ctx, name, w.before(kept[name], isHeld))
	}
	return heldBackWarnings(flaws, names, file, checks.Copy), w.writeRefs()
}

// before returns the first commit on the line of first parents from id that is not held back, or "".
func (w *Work) before(id string, isHeld map[string]bool) string {
	for isHeld[id] {
		parents := w.commitByID[id].parents
		if len(parents) == 0 {
			return ""
		}
		id = parents[0]
	}
	return id
}

// rewind takes a branch or a detached HEAD back to id. Any other ref stays as the host has it.
func (w *Work) rewind(ctx context.Context, name, id string) {
	delete(w.left, name)
	delete(w.moved, name)
	onHost := w.repo.Refs[name]
	switch {
	case name == detachedName && id == "":
		w.head = w.repo.Head
	case name == detachedName:
		w.head = id
	case isBranch(name) && id != "" && id != onHost && (onHost == "" || isAncestor(ctx, w.scratch, onHost, id)):
		w.moved[name] = id
		w.refs[name] = id
	default:
		w.refs[name] = onHost
	}
}

func heldBackWarnings(flaws []flaw, refs []string, file string, onCopy bool) []string {
	paths := map[string][]string{}
	for _, f := range flaws {
		paths[f.why] = append(paths[f.why], f.path)
	}
	var warnings []string
	for _, why := range slices.Sorted(maps.Keys(paths)) {
		warnings = append(warnings, "a commit is held back: "+fmt.Sprintf(why, List(paths[why])))
	}
	for i, ref := range refs {
		refs[i] = short(ref)
	}
	steps := "`git add` the files"
	if onCopy {
		steps = "apply the patch, " + steps
	}
	return append(warnings, fmt.Sprintf("to make the commit on the host, %s and run `git commit`; "+
		"what is held back of %s is kept in %s", steps, List(refs), file))
}
