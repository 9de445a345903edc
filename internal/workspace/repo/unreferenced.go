package repo

import (
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
)

// headFile matches HEAD and its reflog, also those of a worktree that the sandbox added.
var headFile = regexp.MustCompile(`^(worktrees/[^/]+/)?(logs/)?HEAD$`)

// unreferenced returns the commits that may have no ref that comes back. In an ordinary
// repository the reflog would keep them, but the sandbox's goes with it.
func (w *Work) unreferenced(files map[string]string) []string {
	found := map[string]bool{}
	known := slices.Collect(maps.Values(w.repo.Refs))
	for name, id := range w.refs {
		if !isReturnable(name) && name != stashRef && !strings.HasPrefix(name, "refs/remotes/") {
			found[id] = true
		}
	}
	for name, text := range files {
		switch {
		case !headFile.MatchString(name):
		case path.Base(path.Dir(name)) == "logs":
			left, rewritten := readReflog(text)
			known = append(known, rewritten...)
			for _, id := range left {
				found[id] = true
			}
		default:
			found[strings.TrimSpace(text)] = true
		}
	}
	for _, id := range append(known, w.repo.Head) {
		delete(found, id)
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(found)), func(id string) bool { return !git.IsID(id) })
}

// readReflog returns the commits that HEAD moved away from, and those that a new version replaced.
func readReflog(text string) (left, rewritten []string) {
	for line := range strings.Lines(text) {
		from, _, _ := strings.Cut(line, " ")
		_, message, _ := strings.Cut(line, "\t")
		switch action, _, _ := strings.Cut(message, ":"); {
		case action == "checkout", action == "reset":
			left = append(left, from)
		case action == "commit (amend)", strings.HasSuffix(action, " (start)"):
			rewritten = append(rewritten, from)
		}
	}
	return left, rewritten
}

// findLeft names the newest of these commits that neither a tip nor the host leads to.
func (w *Work) findLeft(ctx context.Context, unreferenced []string) {
	w.left = map[string]string{}
	if len(unreferenced) == 0 {
		return
	}
	for _, id := range w.tips() {
		unreferenced = append(unreferenced, "^"+id)
	}
	// If git cannot walk the tips, their return fails too, and all objects are kept.
	out, _ := w.scratch.Output(ctx, w.since(unreferenced), "rev-list", "--ignore-missing", "--topo-order", "--parents", "--stdin")
	isParent := map[string]bool{}
	for line := range strings.Lines(out) {
		for i, id := range strings.Fields(line) {
			if i == 0 && !isParent[id] {
				w.left[fmt.Sprintf("refs/left/%d", len(w.left)+1)] = id
			}
			isParent[id] = true
		}
	}
}

// kept returns all that must not be lost, each under a ref name.
func (w *Work) kept() map[string]string {
	all := w.tips()
	maps.Copy(all, w.left)
	return all
}

func (t *transfer) keepLeftAside(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(t.left)) {
		if err := t.keepAsideBecause(ctx, name, t.left[name], "no branch leads to "+t.left[name][:12]); err != nil {
			return err
		}
	}
	return nil
}
