package branch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
)

const byHand = "leave out --branch, and commit the changes yourself"

// filterSettings makes a filter that fails an error, and starts each in the user's work tree, where its
// scripts and keys are. Git LFS stays in ours, since it takes a file's size from the work tree that it is in.
func filterSettings(settings git.Config) []string {
	const inWorkTree = `cd "$SANDBOXRUN_TOP" || exit; GIT_WORK_TREE=$PWD; unset GIT_INDEX_FILE GIT_OBJECT_DIRECTORY; `
	var changed []string
	for _, s := range settings {
		shape := s.Shape()
		if shape == "filter.*.clean" || shape == "filter.*.process" {
			changed = append(changed, "filter."+s.Subsection()+".required=true")
		} else if shape != "filter.*.smudge" {
			continue
		}
		if s.Value != "" && s.Subsection() != "lfs" {
			s.Value = inWorkTree + s.Value
		}
		changed = append(changed, s.Key+"="+s.Value)
		// A required filter needs both directions.
		if smudge := "filter." + s.Subsection() + ".smudge"; settings.Get(smudge) == "" {
			changed = append(changed, smudge+"=cat")
		}
	}
	return changed
}

// patchBase returns the tree that is the base plus the patch. A patch holds working forms,
// so its files are checked out, patched and added again. The tree's attributes stay in our work tree.
func (b *builder) patchBase(ctx context.Context) (string, error) {
	listing, err := patch.List(ctx, b.Patch.File)
	if err != nil {
		return "", err
	}
	var paths []string
	for _, name := range listing.Paths {
		paths = append(paths, path.Join(b.prefix, name))
	}
	before, err := b.checkOut(ctx, paths)
	if err != nil {
		return "", err
	}
	forms := map[string][]byte{}
	for name := range before {
		forms[name] = b.readText(name)
	}
	changes, err := b.applyPatch(ctx)
	if err != nil {
		return "", err
	}
	b.exact = map[string]bool{}
	var removed, added []string
	var removedForms git.Lines
	for _, change := range changes {
		if change.Mode == git.ModeNone {
			removed = append(removed, change.Path)
			removedForms.Add(forms[change.Path])
		} else {
			added = append(added, change.Path)
		}
		b.exact[change.Path] = change.Mode == git.ModeNone || change.ID == change.OldID || listing.Results[change.ID]
	}
	if merged := slices.DeleteFunc(slices.Clone(added), func(name string) bool { return b.exact[name] }); len(merged) > 0 {
		b.Warn("the run built on changes that the base lacks, so the gate saw another version of " + text.FirstFew(merged))
	}
	// Git would still read removed attributes from the index.
	if err := b.files.do(ctx, joined(removed), "update-index", "--force-remove", "-z", "--stdin"); err != nil {
		return "", err
	}
	if err := b.checkStillFiltered(ctx, changes, before, &removedForms); err != nil {
		return "", err
	}
	if err := b.files.do(ctx, joined(added), "update-index", "--add", "-z", "--stdin"); err != nil {
		return "", err
	}
	return b.files.id(ctx, "", "write-tree")
}

// readText returns a file of our work tree, or nil if there is no text by that name.
func (b *builder) readText(name string) []byte {
	file, err := b.root.Open(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := git.ReadText(file)
	return content
}

// joined is the input for a command that was given -z.
func joined(paths []string) string {
	var input strings.Builder
	for _, name := range paths {
		input.WriteString(name + "\x00")
	}
	return input.String()
}

// checkOut writes the base's attribute files, and its versions of paths. It returns the filters that those have.
func (b *builder) checkOut(ctx context.Context, paths []string) (map[string]string, error) {
	if err := b.files.do(ctx, "", "read-tree", b.baseTree); err != nil {
		return nil, err
	}
	entries, err := b.files.output(ctx, "", "ls-files", "-z", "--stage")
	if err != nil {
		return nil, err
	}
	modes := map[string]string{}
	wanted := map[string]bool{}
	for _, entry := range git.Fields(entries) {
		_, name, _ := strings.Cut(entry, "\t")
		modes[name] = entry[:len(git.ModeFile)]
		if path.Base(name) == ".gitattributes" {
			wanted[name] = true
		}
	}
	for _, name := range paths {
		for dir := name; dir != "."; dir = path.Dir(dir) {
			if modes[dir] == git.ModeSubmodule {
				return nil, fmt.Errorf("the patch changes %s in the submodule %s, which one branch cannot hold: %s", name, dir, byHand)
			}
		}
		if modes[name] != "" {
			wanted[name] = true
		}
	}
	filters, err := b.usableFilters(ctx, paths)
	if err != nil {
		return nil, err
	}
	return filters, b.files.do(ctx, joined(slices.Collect(maps.Keys(wanted))), "checkout-index", "-z", "--stdin")
}

// applyPatch returns the changes by their paths in the repository.
func (b *builder) applyPatch(ctx context.Context) ([]git.Difference, error) {
	if err := b.root.MkdirAll(b.prefix, 0o755); err != nil {
		return nil, err
	}
	if err := b.git.owner.Give(b.root, b.prefix); err != nil {
		return nil, err
	}
	root, err := b.root.OpenRoot(b.prefix)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	applied, err := b.Patch.Apply(ctx, root)
	if errors.Is(err, patch.ErrConflict) {
		return nil, fmt.Errorf("%w\nThe run built on files that differ from those of commit %.12s, "+
			"such as your uncommitted work: %s", err, b.baseTree, byHand)
	} else if err != nil && !errors.Is(err, patch.ErrApplied) {
		return nil, err
	}
	for i, change := range applied.Differences {
		applied.Differences[i].Path = path.Join(b.prefix, change.Path)
	}
	return applied.Differences, nil
}

// filtersOf returns the filter of each path that has one in g's work tree.
func filtersOf(ctx context.Context, g userGit, paths []string) (map[string]string, error) {
	out, err := g.output(ctx, joined(paths), "check-attr", "-z", "--stdin", "filter")
	return git.ParseFilters(out), err
}

// usableFilters refuses a filter for which git has no command, and would store the working form in silence.
func (b *builder) usableFilters(ctx context.Context, paths []string) (map[string]string, error) {
	filters, err := filtersOf(ctx, b.files, paths)
	for _, name := range paths {
		key := "filter." + filters[name]
		if filters[name] != "" && b.settings.Get(key+".clean")+b.settings.Get(key+".process") == "" {
			return nil, fmt.Errorf("%s has the filter %s, which git in %s cannot run: "+
				"set it up first, as with `git lfs install` or `git-crypt unlock`", name, filters[name], b.top)
		}
	}
	return filters, err
}

// checkStillFiltered refuses a file that the base or the user's work tree would filter, and the branch would not.
func (b *builder) checkStillFiltered(
	ctx context.Context, changes []git.Difference, before map[string]string, removed *git.Lines,
) error {
	var paths []string
	wasFiltered := map[string]bool{}
	for _, change := range changes {
		if change.IsFile() {
			paths = append(paths, change.Path)
		}
		if before[change.Path] != "" && change.OldID != git.TextID(change.OldID, "") {
			wasFiltered[change.OldID] = true
		}
	}
	after, err := b.usableFilters(ctx, paths)
	if err != nil {
		return err
	}
	users, err := filtersOf(ctx, b.git, paths)
	if err != nil {
		return err
	}
	for _, change := range changes {
		name := change.Path
		moved := wasFiltered[change.ID] || b.unfiltered[Version{patch.Name(name), change.ID}] ||
			!removed.Empty() && removed.MakeUp(b.readText(name))
		lost := before[name] != "" && before[name] != after[name] || after[name] == "" && (users[name] != "" || moved)
		if change.IsFile() && lost {
			return fmt.Errorf("the branch would hold %s without the git filter that its content had: if you want that, %s", name, byHand)
		}
	}
	return nil
}
