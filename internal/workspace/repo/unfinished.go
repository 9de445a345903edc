package repo

import (
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
)

// rebaseFile matches what we read of an unfinished rebase. The rest is a list of commands, which never comes back.
var rebaseFile = regexp.MustCompile(`^(rebase-(merge|apply)/(autostash|head-name)|MERGE_AUTOSTASH)$`)

// Rebasing reports whether the host is in the middle of a rebase, which the sandbox does not get.
func (r *Repo) Rebasing() bool {
	return optional(filepath.Join(r.GitDir, "rebase-merge", "head-name"))+
		optional(filepath.Join(r.GitDir, "rebase-apply", "head-name")) != ""
}

// parseRebase takes an autostash for a stash: it holds the user's uncommitted work, and no ref names it.
func (w *Work) parseRebase(files map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		switch text := strings.TrimSpace(files[name]); {
		case !rebaseFile.MatchString(name):
		case path.Base(name) != "head-name" && git.IsID(text):
			w.stashes = append(w.stashes, stash{text, "autostash"})
		case isBranch(text):
			w.rebasing = short(text)
		}
	}
}

func mergeState(files map[string]string) map[string]string {
	state := map[string]string{}
	for _, name := range mergeFiles {
		if text, ok := files[name]; ok {
			state[name] = text
		}
	}
	return state
}

// mergeHeads returns the commits that the sandbox was merging, picking or reverting at its end.
func (w *Work) mergeHeads() []string {
	return strings.Fields(w.merge["MERGE_HEAD"] + " " + w.merge["CHERRY_PICK_HEAD"] + " " + w.merge["REVERT_HEAD"])
}

func (w *Work) mergeChanged() bool { return !maps.Equal(w.merge, mergeState(w.repo.Files)) }

// passMerge gives the host the sandbox's merge state, unless its own has changed
// meanwhile. Without that, the user's next commit would lack its second parent.
func (t *transfer) passMerge(ctx context.Context) error {
	if !t.mergeChanged() {
		return nil
	}
	state := t.merge
	if heads := t.mergeHeads(); len(heads) == 0 {
		state = nil
	} else if !t.mayMerge(ctx, heads) {
		t.warn("the sandbox ended in the middle of a merge, of which only the files and the index come back")
		state = nil
	}
	for _, name := range mergeFiles {
		if optional(filepath.Join(t.repo.GitDir, name)) != t.repo.Files[name] {
			return nil
		}
	}
	var errs []error
	for _, name := range mergeFiles {
		file := filepath.Join(t.repo.GitDir, name)
		errs = append(errs, os.RemoveAll(file))
		if text, ok := state[name]; ok {
			errs = append(errs, os.WriteFile(file, []byte(text), 0o644))
		}
	}
	return errors.Join(errs...)
}

// mayMerge reports whether the host has these commits, and may take them into its history.
func (t *transfer) mayMerge(ctx context.Context, heads []string) bool {
	const maxHeads = 100
	if len(heads) > maxHeads || slices.ContainsFunc(heads, func(id string) bool {
		return !git.IsID(id) || t.host.Do(ctx, "cat-file", "-e", id+"^{commit}") != nil
	}) {
		return false
	}
	found, err := t.forbidden(ctx, t.host, t.rules, heads)
	return found == "" && err == nil
}
