package branch

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
)

// A commit lies between the base and the sandbox's HEAD.
type commit struct {
	id      string
	parents []string
	// changes are against the first parent.
	changes []git.Difference
}

// keepCommits returns the last of the agent's commits as the branch has them, or the base.
func (b *builder) keepCommits(ctx context.Context) (string, error) {
	if len(b.Commits) == 0 {
		return b.Base, nil
	}
	head := b.Commits[len(b.Commits)-1]
	if b.git.commitOf(ctx, head) == "" {
		if err := b.readBundle(ctx); err != nil {
			return "", fmt.Errorf("cannot read the run's commits: %w", err)
		}
	}
	commits, err := b.readCommits(ctx, head)
	if err != nil {
		return "", fmt.Errorf("cannot read the run's commits (fetch all that they build on): %w", err)
	}
	if !b.buildOnBase(commits, head) {
		b.Warn("the agent's commits do not build on the commit that the run started from, so the branch has their work as one commit")
		return b.Base, nil
	}
	leftOut, err := b.pathsToLeaveOut(ctx, commits, head)
	if err != nil {
		return "", err
	}
	made := map[string]string{}
	for _, c := range commits {
		if made[c.id], err = b.keep(ctx, c, made, leftOut); err != nil {
			return "", err
		}
	}
	return made[head], nil
}

// readBundle takes the pack that follows a bundle's header. Git itself would also insist on what other refs in it build on.
func (b *builder) readBundle(ctx context.Context) error {
	file, err := os.Open(b.Bundle)
	if err != nil {
		return err
	}
	defer file.Close()
	pack := bufio.NewReader(file)
	for line := ""; line != "\n"; {
		if line, err = pack.ReadString('\n'); err != nil {
			return fmt.Errorf("%s is not a whole bundle: %w", b.Bundle, err)
		}
	}
	return b.scratch.run(ctx, pack, nil, "index-pack", "--stdin", "--fix-thin", "--fsck-objects")
}

// readCommits returns parents first.
func (b *builder) readCommits(ctx context.Context, head string) ([]commit, error) {
	graph, err := b.scratch.output(ctx, b.since(head), "rev-list", "--topo-order", "--reverse", "--parents", "--stdin")
	if err != nil {
		return nil, err
	}
	var commits []commit
	for line := range strings.Lines(graph) {
		ids := strings.Fields(line)
		c := commit{id: ids[0], parents: ids[1:]}
		if c.changes, err = b.scratch.diff(ctx, firstOr(c.parents, git.EmptyTree(head)), c.id); err != nil {
			return nil, err
		}
		commits = append(commits, c)
	}
	return commits, nil
}

func firstOr(ids []string, otherwise string) string {
	if len(ids) == 0 {
		return otherwise
	}
	return ids[0]
}

// buildOnBase reports whether first parents lead from head to the base. Only then do
// the changes of the commits add up to the difference between the two.
func (b *builder) buildOnBase(commits []commit, head string) bool {
	for _, c := range slices.Backward(commits) {
		if c.id == head {
			head = firstOr(c.parents, "")
		}
	}
	return len(commits) > 0 && head == b.Base
}

// pathsToLeaveOut returns the paths that the agent's commits must not change: protected
// ones, and those in which they hold more than the patch, such as the user's uncommitted work.
func (b *builder) pathsToLeaveOut(ctx context.Context, commits []commit, head string) (map[string]bool, error) {
	var all []git.Difference
	for _, c := range commits {
		all = append(all, c.changes...)
	}
	paths := map[string]bool{}
	for name := range b.Patch.Judge(all) {
		paths[name] = true
	}
	for _, name := range b.Protected {
		paths[string(name)] = true
	}
	if len(paths) > 0 {
		b.Warn("left out of the agent's commits, as protected: " + text.FirstFew(slices.Sorted(maps.Keys(paths))))
	}
	sum, err := b.scratch.diff(ctx, b.baseTree, head)
	var foreign []string
	for _, name := range b.Untracked {
		if !paths[string(name)] {
			foreign = append(foreign, string(name))
			paths[string(name)] = true
		}
	}
	for _, change := range sum {
		if !b.exact[change.Path] && !paths[change.Path] {
			foreign = append(foreign, change.Path)
			paths[change.Path] = true
		}
	}
	if len(foreign) > 0 {
		b.Warn("left out of the agent's commits, which hold more of them than the run's patch does " +
			"(such as your uncommitted work, or ignored files): " + text.FirstFew(foreign))
	}
	return paths, err
}

// keep returns c itself if it can stay as it is, and otherwise what takes its place.
func (b *builder) keep(ctx context.Context, c commit, made map[string]string, leftOut map[string]bool) (string, error) {
	var parents []string
	for _, parent := range c.parents {
		if id, isNew := made[parent]; isNew {
			parent = id
		}
		if parent != "" { // or else a first commit was dropped
			parents = append(parents, parent)
		}
	}
	changes, err := b.storedChanges(ctx, c, leftOut)
	switch {
	case err != nil:
		return "", err
	case len(changes) == 0 && len(c.changes) > 0 && len(parents) < 2:
		return firstOr(parents, ""), nil
	case slices.Equal(changes, c.changes) && slices.Equal(parents, c.parents) && (!b.signs() || !slices.Contains(b.Commits, c.id)):
		return c.id, nil
	}
	var entries strings.Builder
	for _, change := range changes {
		fmt.Fprintf(&entries, "%s %s\t%s\x00", change.Mode, change.ID, change.Path)
	}
	if err := b.files.do(ctx, "", "read-tree", firstOr(parents, git.EmptyTree(c.id))); err != nil {
		return "", err
	}
	if err := b.files.do(ctx, entries.String(), "update-index", "-z", "--index-info"); err != nil {
		return "", err
	}
	tree, err := b.files.id(ctx, "", "write-tree")
	if err != nil {
		return "", err
	}
	return b.commitLike(ctx, c.id, tree, parents)
}

// storedChanges returns those of c's changes that may stay, with each working form filtered.
func (b *builder) storedChanges(ctx context.Context, c commit, leftOut map[string]bool) ([]git.Difference, error) {
	var changes []git.Difference
	for _, change := range c.changes {
		if leftOut[change.Path] {
			continue
		}
		if b.unfiltered[Version{patch.Name(change.Path), change.ID}] {
			var err error
			if change.ID, err = b.filter(ctx, change); err != nil {
				return nil, err
			}
		}
		if change.ID != "" {
			changes = append(changes, change)
		}
	}
	return changes, nil
}

// filter returns the id of a working form's stored form, or "" if the branch has no filter for its path.
func (b *builder) filter(ctx context.Context, change git.Difference) (string, error) {
	filters, err := b.usableFilters(ctx, []string{change.Path})
	if err != nil {
		return "", err
	}
	if len(filters) == 0 {
		b.Warn("left out of the agent's commits, as a working form that no filter stores: " + change.Path)
		return "", nil
	}
	content, err := b.scratch.output(ctx, "", "cat-file", "blob", change.ID)
	if err != nil {
		return "", err
	}
	_ = b.root.Remove(change.Path) // Git LFS would go by the size of the last version, if there is one
	return b.files.id(ctx, content, "hash-object", "-w", "--stdin", "--path="+change.Path)
}

var authorLine = regexp.MustCompile(`(?m)^author (.*?) ?<(.*)> (\d+ [-+]\d+)$`)

// commitLike makes a commit with the author and message of another.
func (b *builder) commitLike(ctx context.Context, other, tree string, parents []string) (string, error) {
	object, err := b.scratch.output(ctx, "", "cat-file", "commit", other)
	if err != nil {
		return "", err
	}
	header, message, _ := strings.Cut(object, "\n\n")
	author := authorLine.FindStringSubmatch(header)
	if author == nil {
		return "", fmt.Errorf("commit %s has no author", other)
	}
	g := b.scratch.withEnv("GIT_AUTHOR_NAME="+author[1], "GIT_AUTHOR_EMAIL="+author[2], "GIT_AUTHOR_DATE=@"+author[3])
	return b.commit(ctx, g, tree, parents, message)
}

// commitRest returns the commit that has the wanted tree: tip, or a new one after it.
func (b *builder) commitRest(ctx context.Context, tip, wanted string) (string, error) {
	parents := strings.Fields(tip)
	rest, err := b.scratch.diff(ctx, firstOr(parents, b.baseTree), wanted)
	if err != nil || len(rest) == 0 {
		return tip, err
	}
	return b.commit(ctx, b.scratch, wanted, parents, b.Message+"\n")
}

func (b *builder) signs() bool { return b.settings.IsTrue("commit.gpgsign") }

func (b *builder) commit(ctx context.Context, g userGit, tree string, parents []string, message string) (string, error) {
	args := []string{"commit-tree", tree}
	for _, parent := range parents {
		args = append(args, "-p", parent)
	}
	if !b.signs() {
		return g.id(ctx, message, args...)
	}
	id, err := g.id(ctx, message, append(args, "--gpg-sign")...)
	if err != nil {
		return "", errors.Join(errors.New("your git signs each commit (commit.gpgsign), and could not"), err)
	}
	return id, nil
}
