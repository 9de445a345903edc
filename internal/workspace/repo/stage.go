package repo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
)

// compareIndex returns how the sandbox's index differs from the one that it started
// from. A path has no entries if it was removed, and several if it is in conflict.
func (r *Repo) compareIndex(index string) (map[string][]entry, error) {
	staged := map[string][]entry{}
	if index == "" || index == r.Files[indexFile] {
		return staged, nil
	}
	type content struct {
		path, id    string
		mode, stage uint32
	}
	// Each counts up for the one index and down for the other.
	balance := map[content]int{}
	count := func(step int) func(entry) {
		return func(e entry) {
			if !e.intentToAdd {
				balance[content{e.path, e.id, e.mode, e.stage}] += step
			}
		}
	}
	r.eachEntry(count(1))
	if err := readIndex(index, r.idSize(), count(-1)); err != nil {
		return nil, err
	}
	for c, n := range balance {
		if n != 0 {
			staged[c.path] = nil
		}
	}
	return staged, readIndex(index, r.idSize(), func(e entry) {
		if versions, differs := staged[e.path]; differs && !e.intentToAdd {
			staged[e.path] = append(versions, e)
		}
	})
}

func blobsOf(staged map[string][]entry) []string {
	var ids []string
	for _, d := range differences(staged) {
		if d.Mode != git.ModeSubmodule && d.Mode != git.ModeNone {
			ids = append(ids, d.ID)
		}
	}
	return ids
}

// stage repeats the sandbox's changes to its index on the host's, path by path,
// so that what the user staged meanwhile stays.
func (t *transfer) stage(ctx context.Context) {
	fromHead, err := t.takenFromHead(ctx)
	var removals, additions strings.Builder
	remove := func(path string) { fmt.Fprintf(&removals, "0 %s\t%s\x00", t.repo.noID(), path) }
	for _, change := range fromHead {
		remove(change.Path)
		if change.Mode != git.ModeNone {
			fmt.Fprintf(&additions, "%s %s 0\t%s\x00", change.Mode, change.ID, change.Path)
		}
	}
	isFromHead := setOf(pathsOf(fromHead))
	forbidden := t.rules.forbidden(differences(t.staged))
	for _, path := range slices.Sorted(maps.Keys(t.staged)) {
		switch {
		case isFromHead[path]:
		case forbidden[path] != "":
			t.warn("the sandbox staged a change to %s, against %s: it is not staged on the host", path, forbidden[path])
		default:
			remove(path)
			for _, e := range t.staged[path] {
				fmt.Fprintf(&additions, "%06o %x %d\t%s\x00", e.mode, e.id, e.stage, path)
			}
		}
	}
	if err := errors.Join(err, t.updateIndex(ctx, removals.String()+additions.String()), t.passMerge(ctx)); err != nil {
		t.warn("the index is out of date (`git reset` renews it): %v", err)
	}
	if stale := t.rules.forbidden(fromHead); len(stale) > 0 {
		t.warn("HEAD has moved, but git could not update what is protected: %s. It is as before the run, and not staged: "+
			"`git restore` on the host updates it", List(slices.Collect(maps.Keys(stale))))
	}
}

// takenFromHead returns the changes between the old and the new HEAD for which the sandbox's
// index does not count. If the host's index kept the old version, their revert would be staged.
func (t *transfer) takenFromHead(ctx context.Context) ([]git.Difference, error) {
	from := commitOf(t.repo.Head, t.repo.Refs)
	to := commitOf(t.head, t.refs)
	if from == to || from == "" || to == "" {
		return nil, nil
	}
	changes, err := diff(ctx, t.host, from, to)
	protected := t.rules.Protected(changes)
	isUnstaged := setOf(t.unstaged)
	changes = slices.DeleteFunc(changes, func(c git.Difference) bool { return protected[c.Path] == "" && !isUnstaged[c.Path] })
	if len(changes) == 0 {
		return nil, err
	}
	// What the user had staged and the sandbox left alone stays.
	usersID := map[string]string{}
	t.repo.eachEntry(func(e entry) { usersID[e.path] = e.difference().ID })
	return slices.DeleteFunc(changes, func(c git.Difference) bool {
		_, restaged := t.staged[c.Path]
		id, tracked := usersID[c.Path]
		return tracked && id != c.OldID && !restaged && !isUnstaged[c.Path]
	}), err
}

func differences(staged map[string][]entry) []git.Difference {
	var all []git.Difference
	for path, versions := range staged {
		if len(versions) == 0 {
			all = append(all, git.Difference{Path: path, Mode: git.ModeNone})
		}
		for _, e := range versions {
			all = append(all, e.difference())
		}
	}
	return all
}

func (t *transfer) updateIndex(ctx context.Context, input string) error {
	if input == "" {
		return nil
	}
	if _, err := t.host.Output(ctx, input, "update-index", "-z", "--index-info"); err != nil {
		return err
	}
	return t.repo.dateIndex(t.repo.GitDir)
}
