package repo

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
)

// A commit is one that the sandbox made.
type commit struct {
	id      string
	parents []string
	// changes are the paths in which it differs from all its parents.
	changes []git.Difference
}

// rawDiff are the options of diff-tree whose output git.ParseRaw reads. Without
// the last, a .gitmodules file could hide the change of a submodule.
var rawDiff = []string{"diff-tree", "-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none"}

// diff returns how the tree of to differs from that of from.
func diff(ctx context.Context, dir git.Dir, from, to string, pathspecs ...string) ([]git.Difference, error) {
	raw, err := dir.Output(ctx, "", slices.Concat(rawDiff, []string{from, to, "--"}, pathspecs)...)
	return git.ParseRaw(raw), err
}

// changesIn returns what the commits that revisions and options select did at and
// below the paths, or anywhere if there are none.
func changesIn(ctx context.Context, dir git.Dir, revisions string, options, paths []string) ([]git.Difference, error) {
	var pathspecs []string
	if len(paths) > 0 {
		pathspecs = []string{"--"}
	}
	for _, name := range paths {
		pathspecs = append(pathspecs, ":(literal)"+name)
	}
	commits, err := dir.Output(ctx, revisions,
		slices.Concat([]string{"rev-list", "--ignore-missing", "--full-history", "--stdin"}, options, pathspecs)...)
	if err != nil || commits == "" {
		return nil, err
	}
	raw, err := dir.Output(ctx, commits, slices.Concat(rawDiff, []string{"--stdin", "-c", "--root"}, pathspecs)...)
	return git.ParseRaw(raw), err
}

// ReadCommits reads what the new commits change. All but Bundle and Keep need it.
func (w *Work) ReadCommits(ctx context.Context) error {
	tips := slices.Collect(maps.Values(w.kept()))
	if len(tips) == 0 {
		return nil
	}
	if len(tips) > maxNewRefs && w.repo.GitDir != "" { // a bundle of a new repository takes any number
		return fmt.Errorf("there are more than %d new refs", maxNewRefs)
	}
	graph, err := w.scratch.Output(ctx, w.since(tips), "rev-list", "--topo-order", "--reverse", "--parents", "--stdin")
	if err != nil {
		return err
	}
	changes, err := changesIn(ctx, w.scratch, w.since(tips), nil, nil)
	if err != nil {
		return err
	}
	w.commitByID = map[string]*commit{}
	for line := range strings.Lines(graph) {
		ids := strings.Fields(line)
		c := &commit{id: ids[0], parents: ids[1:]}
		w.commits = append(w.commits, c)
		w.commitByID[c.id] = c
	}
	for _, change := range changes {
		if c := w.commitByID[change.Commit]; c != nil {
			c.changes = append(c.changes, change)
		}
	}
	return nil
}

// changes returns all that the new commits and the index change.
func (w *Work) changes() []git.Difference {
	all := differences(w.staged)
	for _, c := range w.commits {
		all = append(all, c.changes...)
	}
	return all
}

// SubmoduleCommits returns the commits of other repositories that the new commits and the index name.
func (w *Work) SubmoduleCommits() []string {
	var ids []string
	for _, change := range w.changes() {
		if change.Mode == git.ModeSubmodule {
			ids = append(ids, change.ID)
		}
	}
	return ids
}

// ends returns the newest of the new commits, and those of the host that they build on.
func (w *Work) ends() []string {
	ends := map[string]bool{}
	for _, c := range w.commits {
		ends[c.id] = true
		for _, parent := range c.parents {
			if w.commitByID[parent] == nil {
				ends[parent] = true
			} else {
				delete(ends, parent)
			}
		}
	}
	return slices.Sorted(maps.Keys(ends))
}

// stashParts returns the commits of a new stash: its own, and those of the index and the untracked files.
func (w *Work) stashParts(id string) []string {
	c := w.commitByID[id]
	if c == nil || len(c.parents) == 0 {
		return nil
	}
	return append([]string{id}, c.parents[1:]...)
}

func (w *Work) stashedPaths(id string) []string {
	var paths []string
	for _, part := range w.stashParts(id) {
		if c := w.commitByID[part]; c != nil {
			paths = append(paths, pathsOf(c.changes)...)
		}
	}
	return paths
}

func pathsOf(changes []git.Difference) []string {
	paths := make([]string, len(changes))
	for i, change := range changes {
		paths[i] = change.Path
	}
	return paths
}

// A version is a path's content.
type version struct{ path, id string }

// hostVersions returns those of the changes whose content the host's index or
// history has at the same path, as after a revert, a rebase or a cherry-pick.
func (r *Repo) hostVersions(ctx context.Context, changes []git.Difference) (map[version]bool, error) {
	const pathsPerCommand = 1000
	known := map[version]bool{}
	if len(changes) == 0 {
		return known, nil
	}
	r.eachEntry(func(e entry) { known[version{e.path, e.difference().ID}] = true })
	// The search is slow, and a blob that the host lacks needs none.
	var ids []string
	for _, change := range changes {
		ids = append(ids, change.ID)
	}
	ids, err := existing(ctx, r.Host(), ids)
	if err != nil {
		return nil, err
	}
	exists := setOf(ids)
	var paths []string
	for _, change := range changes {
		if !known[version{change.Path, change.ID}] && (exists[change.ID] || change.Mode == git.ModeSubmodule) {
			paths = append(paths, change.Path)
		}
	}
	for some := range slices.Chunk(paths, pathsPerCommand) {
		history, err := changesIn(ctx, r.Host(), r.roots(), nil, some)
		if err != nil {
			return nil, err
		}
		for _, change := range history {
			known[version{change.Path, change.ID}] = true
		}
	}
	return known, nil
}

func setOf(words []string) map[string]bool {
	set := map[string]bool{}
	for _, word := range words {
		set[word] = true
	}
	return set
}
