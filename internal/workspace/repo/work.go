package repo

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

const (
	maxNewRefs = 1000
	maxGitFile = 512 << 20
)

// Work is what a sandbox did in its git directory. No git on the host ever opens
// that directory: we read its refs ourselves, and link its object files into a
// clean one.
type Work struct {
	repo    *Repo
	scratch git.Dir

	head    string
	refs    map[string]string // all of them
	moved   map[string]string // the branches, tags and notes that are new or differ
	stashes []stash           // the new ones, oldest first
	left    map[string]string // the new commits that none of those leads to, each under a name of ours
	merge   map[string]string // those of mergeFiles that exist
	// rebasing is the branch of an unfinished rebase.
	rebasing string

	staged   map[string][]entry
	unstaged []string // the paths that HoldBack took out of staged
	badIndex error

	commits    []*commit // the new ones, parents first
	commitByID map[string]*commit
	// flawOf says why HoldBack found a version unfit for the host's history.
	flawOf map[version]string
}

type stash struct{ id, message string }

// Collect reads the sandbox's git directory, of which t is a scan, and makes a
// clean one at scratch. It returns nil, and starts no process, if nothing changed.
// named are commits that another repository names as a submodule's: those that it has are kept.
func (r *Repo) Collect(ctx context.Context, private string, t *tree.Tree, scratch string, named []string) (*Work, error) {
	root, err := os.OpenRoot(private)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	files := map[string]string{}
	var objects []string
	budget := int64(maxGitFile)
	for dir, n := range t.Root.Below(".") {
		switch name := tree.Join(dir, n.Name); {
		case !n.IsRegular():
		case IsObjectFile(name):
			objects = append(objects, name)
		case isState(name):
			data, err := tree.Read(root, name, budget)
			if err != nil {
				return nil, err
			}
			files[name] = data
			budget -= int64(len(data))
		}
	}
	w := r.parseWork(files)
	unreferenced := append(w.unreferenced(files), named...)
	if w.head == r.Head && len(w.moved)+len(w.stashes)+len(w.staged)+len(w.deleted())+len(unreferenced) == 0 &&
		w.badIndex == nil && !w.mergeChanged() {
		return nil, nil //nolint:nilnil // No work is no error.
	}
	if err := w.makeScratch(scratch, private, objects); err != nil {
		return nil, err
	}
	w.findLeft(ctx, unreferenced)
	return w, w.writeRefs()
}

// writeRefs gives the clean git directory the refs that are to come back.
func (w *Work) writeRefs() error {
	_, err := git.Create(string(w.scratch), map[string]string{"HEAD": w.head + "\n", "packed-refs": packRefs(w.kept())})
	return err
}

var objectFile = regexp.MustCompile(`^objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(pack|idx))$`)

// IsObjectFile reports whether a path in a git directory is that of a loose object or a pack.
func IsObjectFile(name string) bool { return objectFile.MatchString(name) }

func isState(name string) bool {
	return name == "packed-refs" || name == stashLog || strings.HasPrefix(name, "refs/") || name == indexFile ||
		slices.Contains(mergeFiles, name) || headFile.MatchString(name) || rebaseFile.MatchString(name)
}

// returnable refs change nothing but what they name. Others, such as
// refs/replace, alter how git reads the rest of the repository.
var returnable = regexp.MustCompile(`^refs/(heads|tags|notes)/[^\x00-\x20\x7f~^:?*\[\\]+$`)

func isReturnable(name string) bool {
	return returnable.MatchString(name) && !strings.HasSuffix(name, ".lock") && !strings.HasSuffix(name, ".") &&
		!slices.ContainsFunc([]string{"..", "/.", "//", "@{", ".lock/"}, func(bad string) bool {
			return strings.Contains(name, bad)
		})
}

func (r *Repo) parseWork(files map[string]string) *Work {
	w := &Work{repo: r, head: r.Head, refs: parseRefs(files["packed-refs"]), moved: map[string]string{}}
	w.merge = mergeState(files)
	head := strings.TrimSpace(files["HEAD"])
	if branch, _ := strings.CutPrefix(head, "ref: "); git.IsID(head) || isBranch(branch) && branch != head {
		w.head = head
	}
	for name, text := range files {
		if id := strings.TrimSpace(text); strings.HasPrefix(name, "refs/") && git.IsID(id) {
			w.refs[name] = id
		}
	}
	for name, id := range w.refs {
		if id != r.Refs[name] && isReturnable(name) {
			w.moved[name] = id
		}
	}
	for line := range strings.Lines(files[stashLog]) {
		ids, message, _ := strings.Cut(strings.TrimSpace(line), "\t")
		if words := strings.Fields(ids); len(words) > 1 && git.IsID(words[1]) && r.isNewStash(words[1]) {
			w.stashes = append(w.stashes, stash{words[1], strings.ReplaceAll(message[:min(len(message), 500)], "\x00", "")})
		}
	}
	w.parseRebase(files)
	w.staged, w.badIndex = r.compareIndex(files[indexFile])
	return w
}

func isBranch(name string) bool { return strings.HasPrefix(name, "refs/heads/") && isReturnable(name) }

func (r *Repo) isNewStash(id string) bool {
	return id != r.Refs[stashRef] && !strings.Contains(r.Files[stashLog], id)
}

// stashCommits returns the commits that make up the new stashes.
func (w *Work) stashCommits() map[string]bool {
	var ids []string
	for _, s := range w.stashes {
		ids = append(ids, w.stashParts(s.id)...)
	}
	return setOf(ids)
}

// deleted returns the branches that the sandbox removed.
func (w *Work) deleted() []string {
	var names []string
	for name := range w.repo.Refs {
		if w.refs[name] == "" && isBranch(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// tips returns all that is new, each under a ref name.
func (w *Work) tips() map[string]string {
	tips := maps.Clone(w.moved)
	for i, s := range w.stashes {
		tips[stashName(i)] = s.id
	}
	if git.IsID(w.head) && w.head != w.repo.Head {
		tips[detachedName] = w.head
	}
	return tips
}

const detachedName = "refs/detached"

func stashName(i int) string { return fmt.Sprintf("refs/stashes/%d", i+1) }

// since returns the input for a git command that walks from ids back to what the host already had.
func (w *Work) since(ids []string) string {
	return w.sinceRefs(ids, func(string) bool { return true })
}

func (w *Work) sinceRefs(ids []string, counts func(ref string) bool) string {
	var input strings.Builder
	input.WriteString(lines(ids))
	for name, id := range w.repo.Refs {
		if counts(name) {
			input.WriteString("^" + id + "\n")
		}
	}
	if git.IsID(w.repo.Head) {
		input.WriteString("^" + w.repo.Head + "\n")
	}
	return input.String()
}

// isUsersRef is false for what was kept aside of an earlier sandbox's, which a later one could otherwise merge unjudged.
func isUsersRef(name string) bool {
	rest, isKept := strings.CutPrefix(name, keptRefs)
	_, rest, _ = strings.Cut(rest, "/")
	return !isKept || strings.HasPrefix(rest, "before/")
}

// readerFiles are those of a git directory that only reads the given object directories.
func (r *Repo) readerFiles(objects []string) map[string]string {
	config := git.Config{{Key: "core.repositoryformatversion", Value: "1"}}
	if format := r.Config.Get("extensions.objectformat"); format != "" {
		config = append(config, git.Setting{Key: "extensions.objectformat", Value: format})
	}
	return map[string]string{"config": config.String(), "objects/info/alternates": lines(objects)}
}

func (w *Work) makeScratch(dir, private string, objects []string) (err error) {
	files := w.repo.readerFiles(w.repo.Objects)
	if shallow, ok := w.repo.Files["shallow"]; ok {
		files["shallow"] = shallow
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if w.scratch, err = git.Create(dir, files); err != nil {
		return err
	}
	for _, name := range objects {
		to := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
			return err
		}
		if err := os.Link(filepath.Join(private, name), to); err != nil {
			return err
		}
		_ = os.Chmod(to, 0o444) // the sandbox chose the mode; if it stays unreadable, git says so
	}
	return nil
}

// Forbidden names a change by the new commits that the rules forbid, or returns "".
func (w *Work) Forbidden(ctx context.Context, rules Rules) (string, error) {
	return w.forbidden(ctx, w.scratch, rules, slices.Collect(maps.Values(w.tips())))
}

func (w *Work) forbidden(ctx context.Context, dir git.Dir, rules Rules, ids []string) (string, error) {
	if len(ids) == 0 {
		return "", nil
	}
	changes, err := changesIn(ctx, dir, w.sinceRefs(ids, isUsersRef), nil, nil)
	if found := rules.forbidden(changes); len(found) > 0 {
		path := slices.Min(slices.Collect(maps.Keys(found)))
		return fmt.Sprintf("%s, against %s", path, found[path]), nil
	}
	return "", err
}

// Unsigned reports whether the user's git would have signed some of the new commits.
func (w *Work) Unsigned() bool { return w.repo.Signs && len(w.commits) > len(w.stashCommits()) }

// Bundle writes the new commits to file, and reports whether there were any.
func (w *Work) Bundle(ctx context.Context, file string) (bool, error) {
	names := slices.Sorted(maps.Keys(w.kept()))
	if len(names) == 0 {
		return false, nil
	}
	if branch := strings.TrimPrefix(w.head, "ref: "); w.moved[branch] != "" || slices.Contains(names, detachedName) {
		names = append(names, "HEAD")
	}
	return w.bundle(ctx, file, names)
}

func (w *Work) bundle(ctx context.Context, file string, names []string) (bool, error) {
	_, err := w.scratch.Output(ctx, w.since(names), "bundle", "create", "--quiet", file, "--stdin")
	if err != nil && strings.Contains(err.Error(), "empty bundle") {
		return false, nil
	}
	return err == nil, err
}

// Keep saves the work as a bare repository at dir, for when git would not take it.
// It replaces what a failed attempt left there.
func (w *Work) Keep(dir string) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return os.CopyFS(dir, os.DirFS(string(w.scratch)))
}
