// Package repo gives a sandbox a git directory of its own in place of the
// host's, and afterwards brings back what was committed there, as data.
package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// A Repo is a repository whose work tree is in the workdir, as it was before the run.
type Repo struct {
	// Path is the work tree's, relative to the workdir.
	Path string
	// GitDir and CommonDir differ in a linked worktree.
	GitDir, CommonDir string
	// GitFile says that .git is a file that names GitDir.
	GitFile bool
	// Objects are the object directory and those that it borrows from.
	Objects []string
	// Shown are the object directories that the sandbox gets. They lack the content of Withheld.
	Shown    []string
	Withheld map[string]bool

	// Config is what the sandbox may see of the configuration.
	Config git.Config
	// Excludes are the ignore rules from outside the work tree.
	Excludes string
	Head     string // "ref: refs/heads/NAME", or an id
	Refs     map[string]string
	// Files are passed on as they are.
	Files     map[string]string
	IndexTime time.Time
	// Signs says that the user's git signs commits or tags.
	Signs bool

	// Attributes are the work tree's, and UserAttributes those of the user and the system.
	Attributes     Attributes
	UserAttributes string
	// Filtered holds the files that have a filter, by path.
	Filtered map[string]FilteredFile
	// Smudges says that the user's git has a filter that changes files at a checkout.
	Smudges bool
	// Forms is the directory with their working forms, or "".
	Forms string

	// These are not stored, so they serve only before the run.
	workTree string
	settings git.Config
}

const (
	indexFile = "index"
	stashRef  = "refs/stash"
	stashLog  = "logs/" + stashRef
)

// mergeFiles hold the state of an unfinished merge, cherry-pick or revert.
var mergeFiles = []string{"MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD"}

// Locate finds the repository whose work tree is at path in the workdir. The
// error says why its .git cannot serve as one.
func Locate(workdir, path string) (*Repo, error) {
	top := filepath.Join(workdir, path)
	r := &Repo{Path: path, GitDir: filepath.Join(top, ".git"), workTree: top}
	info, err := os.Lstat(r.GitDir)
	switch {
	case err != nil:
		return nil, err
	case info.Mode().IsRegular():
		r.GitFile = true
		if r.GitDir, err = pointer(r.GitDir, "gitdir: "); err != nil {
			return nil, errors.New("it names a git directory that does not exist")
		}
	case !info.IsDir():
		return nil, errors.New("it is neither a directory nor a file")
	}
	if _, err := os.Lstat(filepath.Join(r.GitDir, "HEAD")); err != nil {
		return nil, errors.New("it is not a git repository")
	}
	r.CommonDir = r.GitDir
	if common, err := pointer(filepath.Join(r.GitDir, "commondir"), ""); err == nil {
		r.CommonDir = common
		if back, _ := pointer(filepath.Join(r.GitDir, "gitdir"), ""); back != filepath.Join(top, ".git") {
			return nil, errors.New("its repository does not know this worktree (try `git worktree repair`)")
		}
	}
	return r, r.addObjects(filepath.Join(r.CommonDir, "objects"))
}

// pointer reads a file that holds a path, which may be relative to the file.
func pointer(file, prefix string) (string, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	target := strings.TrimRight(strings.TrimPrefix(string(text), prefix), "\r\n")
	return filepath.EvalSymlinks(from(filepath.Dir(file), target))
}

func from(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func (r *Repo) addObjects(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return fmt.Errorf("its objects are missing: %w", err)
	}
	if slices.Contains(r.Objects, dir) {
		return nil
	}
	// This directory will be mounted, so a checkout must not be able to name just any.
	if _, err := os.Lstat(filepath.Join(dir, "..", "HEAD")); err != nil || filepath.Base(dir) != "objects" {
		return fmt.Errorf("%s is not the object directory of a repository", dir)
	}
	r.Objects = append(r.Objects, dir)
	for line := range strings.Lines(optional(filepath.Join(dir, "info", "alternates"))) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			if err := r.addObjects(from(dir, line)); err != nil {
				return err
			}
		}
	}
	return nil
}

// optional returns a file's content, or "" if it cannot be read: git, too, goes on without these.
func optional(file string) string {
	data, _ := os.ReadFile(file)
	return string(data)
}

// Host returns the host's git directory.
func (r *Repo) Host() git.Dir { return git.Dir(r.GitDir) }

// Load reads the repository's state.
func (r *Repo) Load(ctx context.Context) error {
	var group errgroup.Group
	group.Go(func() error { return r.LoadConfig(ctx) })
	group.Go(func() (err error) {
		r.Head, r.Refs, err = r.hostRefs(ctx)
		return err
	})
	if err := errors.Join(r.loadFiles(), group.Wait()); err != nil {
		return err
	}
	r.Shown = r.Objects
	return r.completeIndex(ctx)
}

// LoadConfig is the part of Load that Exposure needs.
func (r *Repo) LoadConfig(ctx context.Context) (err error) {
	if r.settings, err = r.Host().UserConfig(ctx); err != nil {
		return err
	}
	r.Config = harmless(r.settings)
	r.Signs = r.settings.IsTrue("commit.gpgsign") || r.settings.IsTrue("tag.gpgsign")
	r.UserAttributes = optional("/etc/gitattributes")
	if own := optional(from(r.workTree, r.userFile("core.attributesfile", "attributes"))); own != "" {
		r.UserAttributes += "\n" + strings.TrimPrefix(own, "\ufeff")
	}
	r.Excludes = optional(r.userFile("core.excludesfile", "ignore")) + "\n" +
		optional(filepath.Join(r.CommonDir, "info", "exclude")) + "\n"
	return nil
}

// userFile returns the path that a setting gives, or its default among the user's git files.
func (r *Repo) userFile(key, name string) string {
	config := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), "~/.config")
	return expandHome(cmp.Or(r.settings.Get(key), filepath.Join(config, "git", name)))
}

func expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(os.Getenv("HOME"), rest)
	}
	return path
}

func (r *Repo) hostRefs(ctx context.Context) (head string, refs map[string]string, err error) {
	list, err := r.Host().Output(ctx, "", "for-each-ref", "--format=%(objectname) %(refname)")
	if err != nil {
		return "", nil, err
	}
	refs = parseRefs(list)
	head = strings.TrimSpace(optional(filepath.Join(r.GitDir, "HEAD")))
	if head != "ref: refs/heads/.invalid" { // what a reftable repository keeps there
		return head, refs, nil
	}
	if name, err := r.Host().Output(ctx, "", "symbolic-ref", "-q", "HEAD"); err == nil {
		return "ref: " + strings.TrimSpace(name), refs, nil
	}
	head, err = r.Host().Output(ctx, "", "rev-parse", "HEAD")
	return strings.TrimSpace(head), refs, err
}

// parseRefs reads lines of an id and a name, as in packed-refs.
func parseRefs(text string) map[string]string {
	refs := map[string]string{}
	for line := range strings.Lines(text) {
		if id, name, _ := strings.Cut(strings.TrimSpace(line), " "); git.IsID(id) {
			refs[name] = id
		}
	}
	return refs
}

func (r *Repo) loadFiles() error {
	// The time comes first: an index that is newer than its time only makes git look closer.
	if info, err := os.Stat(filepath.Join(r.GitDir, indexFile)); err == nil {
		r.IndexTime = info.ModTime()
	}
	r.Files = map[string]string{}
	return errors.Join(
		r.readFiles(r.GitDir, indexFile, "info/sparse-checkout"),
		r.readFiles(r.GitDir, mergeFiles...),
		r.readFiles(r.CommonDir, "shallow", infoAttributes, stashLog),
	)
}

// readFiles adds to Files those of the names that exist in dir.
func (r *Repo) readFiles(dir string, names ...string) error {
	for _, name := range names {
		file, err := os.Open(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		if r.Files[name], err = tree.ReadAndClose(file, maxGitFile); err != nil {
			return err
		}
	}
	return nil
}
