package repo

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
)

const reflogMessage = "sandboxrun"

// commitOf returns the commit that a HEAD names, or "" on a branch that has none yet.
func commitOf(head string, refs map[string]string) string {
	if branch, ok := strings.CutPrefix(head, "ref: "); ok {
		return refs[branch]
	}
	return head
}

func isAncestor(ctx context.Context, dir git.Dir, older, newer string) bool {
	return dir.Do(ctx, "merge-base", "--is-ancestor", older, newer) == nil
}

// moveRefs updates the host's refs, and reports whether its HEAD is now the sandbox's.
func (t *transfer) moveRefs(ctx context.Context) (followed bool, err error) {
	head, refs, err := t.repo.hostRefs(ctx)
	if err != nil {
		return false, err
	}
	undisturbed := head == t.repo.Head && commitOf(head, refs) == commitOf(t.repo.Head, t.repo.Refs)
	busy, err := t.checkedOutElsewhere(ctx, head)
	if err != nil {
		return false, err
	}
	for _, name := range slices.Sorted(maps.Keys(t.moved)) {
		id := t.moved[name]
		if t.isAside[name] || refs[name] == id {
			continue
		}
		if obstacle := t.move(ctx, name, refs[name], busy[name]); obstacle == "" {
			refs[name] = id
		} else if err := t.keepAsideBecause(ctx, name, id, short(name)+" "+obstacle); err != nil {
			return false, err
		}
	}
	if err := t.storeStashes(ctx); err != nil {
		return false, err
	}
	for _, name := range t.deleted() {
		t.warn("the sandbox deleted the branch %s; on the host it stays", short(name))
	}
	if t.head != head && t.head != t.repo.Head {
		landed := commitOf(t.head, refs) == commitOf(t.head, t.refs) && !t.isAside[detachedName]
		return t.follow(ctx, head, undisturbed && landed && !busy[strings.TrimPrefix(t.head, "ref: ")])
	}
	return head == t.head && commitOf(head, refs) == commitOf(t.head, t.refs), nil
}

// follow moves the host's HEAD from head to the sandbox's if it may, and otherwise says where that was.
func (t *transfer) follow(ctx context.Context, head string, may bool) (followed bool, err error) {
	switch {
	case may && t.moveHead(ctx) == nil:
		return true, nil
	case git.IsID(t.head) && !t.isAside[detachedName]:
		return false, t.keepAsideBecause(ctx, detachedName, t.head, "HEAD moved on the host during the run")
	}
	t.warn("the sandbox ended on %s, but the host stays on %s",
		short(strings.TrimPrefix(t.head, "ref: ")), short(strings.TrimPrefix(head, "ref: ")))
	return false, nil
}

func (t *transfer) checkedOutElsewhere(ctx context.Context, head string) (map[string]bool, error) {
	out, err := t.host.Output(ctx, "", "for-each-ref", "refs/heads",
		"--format=%(if)%(worktreepath)%(then)%(refname)%(end)")
	busy := map[string]bool{}
	for name := range strings.FieldsSeq(out) {
		busy[name] = "ref: "+name != head
	}
	return busy, err
}

// move updates one ref from its current value, or says what stands in the way.
func (t *transfer) move(ctx context.Context, name, current string, busy bool) (obstacle string) {
	id := t.moved[name]
	switch {
	case current != t.repo.Refs[name]:
		return "moved on the host during the run"
	case busy:
		return "is checked out in another worktree"
	case current != "" && strings.HasPrefix(name, "refs/tags/"):
		return "already exists on the host"
	}
	var earlier string
	if current != "" && !isAncestor(ctx, t.host, current, id) {
		earlier = t.aside + "before/" + strings.TrimPrefix(name, "refs/")
		if err := t.host.Do(ctx, "update-ref", "--no-deref", earlier, current); err != nil {
			return fmt.Sprintf("could not be saved (%v)", err)
		}
	}
	// With the current value given, git refuses if the host has moved the ref just now.
	if err := t.host.Do(ctx, "update-ref", "--no-deref", "-m", reflogMessage, name, id, current); err != nil {
		return fmt.Sprintf("could not be updated (%v)", err)
	}
	if earlier != "" {
		t.warn("the sandbox rewrote %s: its earlier commits are kept as %s", short(name), earlier)
	}
	return ""
}

func (t *transfer) keepAsideBecause(ctx context.Context, name, id, reason string) error {
	ref, err := t.keepAside(ctx, name, id)
	if err == nil {
		t.warn("%s: the sandbox's commits are kept as %s", reason, ref)
	}
	return err
}

func (t *transfer) storeStashes(ctx context.Context) error {
	for i, s := range t.stashes {
		if t.isAside[stashName(i)] {
			continue
		}
		message := s.message
		if message == "" {
			message = reflogMessage
		}
		if err := t.host.Do(ctx, "update-ref", "--create-reflog", "-m", message, stashRef, s.id); err == nil {
			t.warn("the sandbox left a stash, which may hold your uncommitted work: %s (files: %s)",
				message, List(t.stashedPaths(s.id)))
		} else if err := t.keepAsideBecause(ctx, stashName(i), s.id, err.Error()); err != nil {
			return err
		}
	}
	return nil
}

func (t *transfer) moveHead(ctx context.Context) error {
	if branch, ok := strings.CutPrefix(t.head, "ref: "); ok {
		return t.host.Do(ctx, "symbolic-ref", "-m", reflogMessage, "HEAD", branch)
	}
	return t.host.Do(ctx, "update-ref", "--no-deref", "-m", reflogMessage, "HEAD", t.head)
}
