package repo

import (
	"maps"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
)

// Base is the commit that HEAD named before the run, or "".
func (r *Repo) Base() string { return commitOf(r.Head, r.Refs) }

// StartBranch is the branch that was checked out before the run, or "".
func (r *Repo) StartBranch() string { return branchOf(r.Head) }

// EndBranch is the branch on which the sandbox ended, or "".
func (w *Work) EndBranch() string { return branchOf(w.head) }

func branchOf(head string) string {
	if name, ok := strings.CutPrefix(head, "ref: refs/heads/"); ok {
		return name
	}
	return ""
}

// HeadCommits returns the new commits that the sandbox's HEAD leads to, parents first.
func (w *Work) HeadCommits() []string { return w.leadingTo(commitOf(w.head, w.refs)) }

// BranchCommits is HeadCommits with those of every other branch.
func (w *Work) BranchCommits() []string {
	tips := []string{commitOf(w.head, w.refs)}
	for name, id := range w.moved {
		if isBranch(name) {
			tips = append(tips, id)
		}
	}
	return w.leadingTo(tips...)
}

func (w *Work) leadingTo(tips ...string) []string {
	reached := setOf(tips)
	var ids []string
	for _, c := range slices.Backward(w.commits) {
		if reached[c.id] {
			ids = append(ids, c.id)
			maps.Copy(reached, setOf(c.parents))
		}
	}
	slices.Reverse(ids)
	return ids
}

// ChangesOf returns what some of the new commits change.
func (w *Work) ChangesOf(ids []string) []git.Difference {
	var changes []git.Difference
	for _, id := range ids {
		changes = append(changes, w.commitByID[id].changes...)
	}
	return changes
}

// IsUnfiltered reports whether HoldBack found a change to hold a file's working form.
func (w *Work) IsUnfiltered(change git.Difference) bool {
	why := w.flawOf[version{change.Path, change.ID}]
	return why == whyUnfiltered || why == whyMoved
}
