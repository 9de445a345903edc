package repo

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// A filter, such as Git LFS or git-crypt, turns a file's working form into the
// form that git stores (clean), and back (smudge). The host runs none, since one
// may load the work tree's code or decrypt a hidden blob. The sandbox gets a script
// in its place, which knows the pairs of forms that existed at the start.
//
//go:embed filter.sh
var filterScript string

// placeholder is what the script writes for a version whose working form it does not know. An id and a newline follow.
const placeholder = "sandboxrun: only the git filter of the host can check out this version: "

// MayBePlaceholder reports whether a placeholder can have this size.
func MayBePlaceholder(size int64) bool {
	idLength := size - int64(len(placeholder+"\n"))
	return idLength == 40 || idLength == 64
}

// IsPlaceholder reports whether a file's content is one.
func IsPlaceholder(content string) bool {
	id, ok := strings.CutPrefix(content, placeholder)
	return ok && git.IsID(strings.TrimSuffix(id, "\n"))
}

// A FilteredFile is an entry of the index that has a filter.
type FilteredFile struct {
	Filter string
	// Smudged says that the filter changes it at a checkout too.
	Smudged bool
	// Stored and Working are the ids of its forms. Working is "" if the sandbox does not get the pair.
	Stored, Working string
	// Modified says that its size has changed since git last read it. Touched
	// says that its time has, so that only the filter could tell whether it is modified.
	Modified, Touched bool
}

// A filterSetup is what we use of a filter's settings.
type filterSetup struct {
	smudges bool
	// usesPath says that the same content may be stored otherwise under another name.
	usesPath bool
}

func (r *Repo) filterSetups() map[string]filterSetup {
	setups := map[string]filterSetup{}
	for _, s := range r.settings {
		if !isFilterCommand(s) {
			continue
		}
		name := s.Subsection()
		setup := setups[name]
		if s.Shape() != "filter.*.clean" && s.Value != "cat" {
			setup.smudges = true
		}
		// Git LFS takes the path only for its messages.
		if name != "lfs" && (s.Shape() == "filter.*.process" || strings.Contains(s.Value, "%f")) {
			setup.usesPath = true
		}
		setups[name] = setup
	}
	return setups
}

func isFilterCommand(s git.Setting) bool {
	return s.Value != "" && slices.Contains([]string{"filter.*.clean", "filter.*.smudge", "filter.*.process"}, s.Shape())
}

// findFiltered sets Smudges, Attributes and Filtered. top is the scan of the work tree.
func (r *Repo) findFiltered(ctx context.Context, top *tree.Node) (err error) {
	setups := r.filterSetups()
	for _, setup := range setups {
		r.Smudges = r.Smudges || setup.smudges
	}
	r.Attributes, err = ReadAttributes(r.workTree, top)
	if err != nil || !r.mayFilter(r.Attributes) {
		return err
	}
	var paths []string
	r.eachEntry(func(e entry) { paths = append(paths, e.path) })
	filters, err := r.filtersOf(ctx, paths, r.Attributes)
	if err != nil {
		return err
	}
	r.Filtered = map[string]FilteredFile{}
	r.eachEntry(func(e entry) {
		filter := filters[e.path]
		if filter == "" || e.stage != 0 || e.intentToAdd || !e.difference().IsFile() {
			return
		}
		file := FilteredFile{Filter: filter, Smudged: setups[filter].smudges, Stored: e.difference().ID}
		if n := top.Find(e.path); n.IsRegular() {
			file.Modified = e.mtime != 0 && e.size != n.Size
			file.Touched = e.mtime != n.Mtime || n.Mtime >= r.IndexTime.UnixNano()
		}
		r.Filtered[e.path] = file
	})
	return nil
}

// SaveWorkingForms copies the filtered files of the work tree at dir to the new directory
// forms, with the table of pairs. It leaves out the hidden ones, and sets Forms if any are left.
func (r *Repo) SaveWorkingForms(ctx context.Context, dir string, top *tree.Node, forms string, hidden []string) error {
	setups := r.filterSetups()
	names := r.pairable(top, setups, Within(hidden))
	if len(names) == 0 {
		return nil
	}
	if err := os.Mkdir(forms, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	// The script takes the first line that fits, so those for one path come first.
	var forPath, forAny strings.Builder
	for _, name := range names {
		if err := ctx.Err(); err != nil {
			return err
		}
		in, err := tree.Open(root, name)
		if err != nil {
			continue // the sandbox cannot read it either
		}
		file := r.Filtered[name]
		file.Working, err = r.saveForm(in, forms)
		if err := errors.Join(err, in.Close()); err != nil {
			return err
		}
		r.Filtered[name] = file
		file.writePair(&forPath, git.TextID(r.noID(), name))
		if !file.Touched && !setups[file.Filter].usesPath {
			file.writePair(&forAny, "any")
		}
	}
	r.Forms = forms
	return os.WriteFile(filepath.Join(forms, "pairs"), []byte(forPath.String()+forAny.String()), 0o644)
}

func (f FilteredFile) writePair(table io.Writer, pathID string) {
	fmt.Fprintln(table, "clean", f.Working, pathID, f.Stored)
	fmt.Fprintln(table, "smudge", f.Stored, pathID, f.Working)
}

// pairable returns the files whose pairs the sandbox gets. Past the limit it leaves out the largest.
func (r *Repo) pairable(top *tree.Node, setups map[string]filterSetup, isHidden func(string) bool) []string {
	sizes := map[string]int64{}
	for name, file := range r.Filtered {
		_, isSetUp := setups[file.Filter]
		if n := top.Find(name); isSetUp && !file.Modified && !isHidden(name) && n.IsRegular() && n.Size <= tree.MaxFile {
			sizes[name] = n.Size
		}
	}
	names := slices.SortedFunc(maps.Keys(sizes), func(a, b string) int {
		return cmp.Or(cmp.Compare(sizes[a], sizes[b]), strings.Compare(a, b))
	})
	var total int64
	for i, name := range names {
		total += sizes[name]
		if total > tree.MaxSaved {
			return names[:i]
		}
	}
	return names
}

// saveForm copies a file into forms, and returns the id that names it there.
func (r *Repo) saveForm(in *os.File, forms string) (string, error) {
	out, err := os.Create(filepath.Join(forms, "new"))
	if err != nil {
		return "", err
	}
	defer out.Close()
	size, err := io.Copy(out, in)
	if err != nil {
		return "", err
	}
	id, err := git.BlobID(r.noID(), size, io.NewSectionReader(out, 0, size))
	if err != nil {
		return "", err
	}
	return id, os.Rename(out.Name(), filepath.Join(forms, id))
}

// filterConfig puts the script in the place of each of the host's filters.
func (r *Repo) filterConfig(forms string) git.Config {
	command := func(mode string) string {
		return fmt.Sprintf(`sh "$(git rev-parse --git-common-dir)/%s" %s %s %%f`, filterFile, mode, cmp.Or(forms, os.DevNull))
	}
	var config git.Config
	setups := r.filterSetups()
	for _, name := range slices.Sorted(maps.Keys(setups)) {
		smudge := "smudge"
		if !setups[name].smudges {
			smudge = "smudge-known" // the host, too, would check out the stored form
		}
		config = append(config,
			git.Setting{Key: "filter." + name + ".clean", Value: command("clean")},
			git.Setting{Key: "filter." + name + ".smudge", Value: command(smudge)},
			git.Setting{Key: "filter." + name + ".required", Value: "true"},
		)
	}
	return config
}

// unfiltered returns a function that says why a change would put a file into git without its filter, or "".
func (w *Work) unfiltered(ctx context.Context, changes []git.Difference, all []Attributes) (func(git.Difference) string, error) {
	r := w.repo
	var paths []string
	for _, change := range changes {
		if change.IsFile() {
			paths = append(paths, change.Path)
		}
	}
	filters, err := r.filtersOf(ctx, paths, all...)
	if err != nil {
		return nil, err
	}
	edited, err := w.movedAndEdited(ctx, changes)
	if err != nil {
		return nil, err
	}
	type form struct{ filter, id string }
	stored := map[form]bool{}
	working := map[string]bool{}
	for _, file := range r.Filtered {
		stored[form{file.Filter, file.Stored}] = true
		if file.Working != file.Stored && file.Working != git.TextID(r.noID(), "") {
			working[file.Working] = true
		}
	}
	if len(working) > 0 {
		r.eachEntry(func(e entry) { delete(working, e.difference().ID) }) // git has that content anyway
	}
	return func(change git.Difference) string {
		switch filter := filters[change.Path]; {
		case filter != "" && change.IsFile() && !stored[form{filter, change.ID}]:
			return whyUnfiltered
		case filter == "" && (working[change.ID] || edited[change.ID]):
			return whyMoved
		}
		return ""
	}, nil
}

// FilteredAmong returns the paths that had a filter at the start, or have one under these attributes.
func (r *Repo) FilteredAmong(ctx context.Context, paths []string, now Attributes) ([]string, error) {
	filters, err := r.filtersOf(ctx, paths, r.Attributes, now)
	return slices.Collect(maps.Keys(filters)), err
}

// HasFormOf reports whether Forms holds a file at or below one of the paths.
func (r *Repo) HasFormOf(paths []string) bool {
	isAmong := Within(paths)
	for name, file := range r.Filtered {
		if file.Working != "" && isAmong(name) {
			return true
		}
	}
	return false
}

// touchedFiltered returns the files that git in the sandbox took for unchanged without knowing.
func (r *Repo) touchedFiltered() []string {
	var names []string
	for name, file := range r.Filtered {
		if file.Touched && file.Working != "" {
			names = append(names, name)
		}
	}
	return names
}
