// Package branch makes a branch of a run's work. It is the one place where the
// user's own git runs, with their filters and signing, because they asked for it.
//
// All is built in a temporary work tree, index and object directory. The
// repository gets only the objects of the finished branch, and then its ref: so
// it never holds the working form of a file that has a filter.
package branch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
)

// History is what a run records of the repository at the top of its workdir.
type History struct {
	// Base is the commit that HEAD named at the start, if there was one.
	Base string `json:"base,omitempty"`
	// Commits are the new ones that the sandbox's HEAD led to at the end, parents first.
	Commits []string `json:"commits,omitempty"`
	// HeldBack says that the last of them is in held-back.bundle, and not in commits.bundle.
	HeldBack bool `json:"held_back,omitempty"`
	// Protected are the paths that they change against the run's rules.
	Protected []patch.Name `json:"protected,omitempty"`
	// Untracked are those that the user had before the run, and git did not.
	Untracked []patch.Name `json:"untracked,omitempty"`
	// Unfiltered are the working forms in them.
	Unfiltered []Version `json:"unfiltered,omitempty"`
}

// A Version is a path's content.
type Version struct {
	Path patch.Name `json:"path"`
	ID   string     `json:"id"`
}

// A Request is one run's work, and the branch that it is to become.
type Request struct {
	Name string
	History
	// Patch needs only File, Pack and Judge.
	Patch patch.Application
	// Bundle holds the commits, in case the repository lacks them.
	Bundle string
	// Message is for the commit of what was left uncommitted.
	Message string
	Warn    func(string)
}

// A Branch is one that was made.
type Branch struct {
	Base string
	// Commits counts those beyond Base.
	Commits int
}

// ErrEmpty is the error for a run whose branch would be its base.
var ErrEmpty = errors.New("the run changed nothing")

// CheckName refuses what `git branch` would.
func CheckName(ctx context.Context, name string) error {
	err := git.Dir(os.DevNull).Do(ctx, "check-ref-format", "refs/heads/"+name)
	if err != nil || name == "HEAD" || name == "@" || strings.HasPrefix(name, "-") {
		return fmt.Errorf("git takes no branch named %q: choose one such as agent/fix-tests", name)
	}
	return nil
}

// A builder makes one branch.
type builder struct {
	*Repository
	Request
	// scratch keeps its index and new objects out of the repository. files also has our work tree, which is root.
	scratch, files userGit
	root           *os.Root
	// baseTree is Base, or the empty tree if there is none.
	baseTree string
	// exact holds the paths that the patch changes from the very version that Base has.
	exact      map[string]bool
	unfiltered map[Version]bool
}

// Make makes a branch whose tip is the base plus the patch. After an error there is no branch.
func (r *Repository) Make(ctx context.Context, request Request) (Branch, error) {
	b := &builder{Repository: r, Request: request, unfiltered: map[Version]bool{}}
	for _, v := range b.Unfiltered {
		b.unfiltered[v] = true
	}
	if err := b.checkFree(ctx); err != nil {
		return Branch{}, err
	}
	if err := b.findBase(ctx); err != nil {
		return Branch{}, err
	}
	dir, remove, err := disk.TempDir()
	if err != nil {
		return Branch{}, err
	}
	defer remove()
	if err := b.makeScratch(dir); err != nil {
		return Branch{}, err
	}
	defer b.root.Close()
	wanted, err := b.patchBase(ctx)
	if err != nil {
		return Branch{}, err
	}
	tip, err := b.keepCommits(ctx)
	if err != nil {
		return Branch{}, err
	}
	if tip, err = b.commitRest(ctx, tip, wanted); err != nil {
		return Branch{}, err
	}
	if tip == b.Base {
		return Branch{}, ErrEmpty
	}
	if b.Base != request.Base {
		b.Warn("the run recorded no commit that it started from, so the branch starts at HEAD")
	}
	return b.publish(ctx, tip)
}

func (b *builder) checkFree(ctx context.Context) error {
	if err := CheckName(ctx, b.Name); err != nil {
		return err
	}
	current, _ := b.git.id(ctx, "", "symbolic-ref", "--quiet", "HEAD") // it may be detached, or have no commit yet
	if ref := "refs/heads/" + b.Name; current == ref || b.git.commitOf(ctx, ref) != "" {
		return fmt.Errorf("the branch %s exists already: choose another name, or delete it first", b.Name)
	}
	return nil
}

func (b *builder) findBase(ctx context.Context) (err error) {
	for _, id := range append([]string{b.Base}, b.Commits...) {
		if id != "" && !git.IsID(id) {
			return fmt.Errorf("the run's records are damaged: %q is no commit", id)
		}
	}
	switch {
	case b.Base == "" && len(b.Commits) == 0:
		b.Base = b.git.commitOf(ctx, "HEAD")
	case b.prefix != ".":
		return fmt.Errorf("the run was at the top of its repository: give -C %s", b.top)
	case b.Base != "" && b.git.commitOf(ctx, b.Base) == "":
		return fmt.Errorf("%s lacks the commit that the run started from: try `git fetch origin %s`", b.top, b.Base)
	}
	if b.baseTree = b.Base; b.Base == "" {
		b.baseTree, err = b.git.id(ctx, "", "hash-object", "-t", "tree", "--stdin")
	}
	return err
}

// makeScratch keeps dir ours, so that another owner can put no link in the place of what we open there.
func (b *builder) makeScratch(dir string) (err error) {
	work := filepath.Join(dir, "work")
	objects := filepath.Join(dir, "objects")
	if err := errors.Join(os.Mkdir(work, 0o700), os.MkdirAll(filepath.Join(objects, "info"), 0o700)); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(objects, "info", "alternates"), []byte(b.located.Objects[0]+"\n"), 0o600); err != nil {
		return err
	}
	if b.git.isOther() {
		if err := errors.Join(b.git.owner.GiveAll(work), b.git.owner.GiveAll(objects), os.Chmod(dir, 0o711)); err != nil {
			return err
		}
	}
	b.scratch = b.git.withEnv("GIT_OBJECT_DIRECTORY="+objects, "GIT_INDEX_FILE="+filepath.Join(objects, "index"))
	b.files = b.scratch.withEnv("GIT_DIR="+b.located.GitDir, "GIT_WORK_TREE="+work, "SANDBOXRUN_TOP="+b.top)
	b.files = b.files.with(filterSettings(b.settings)...)
	b.files.dir = work
	b.root, err = os.OpenRoot(work)
	return err
}

// since is the input for a git command that walks from tip back to the base.
func (b *builder) since(tip string) string {
	if b.Base == "" {
		return tip + "\n"
	}
	return tip + "\n^" + b.Base + "\n"
}

// publish gives the repository the objects of tip, and then the branch.
func (b *builder) publish(ctx context.Context, tip string) (Branch, error) {
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := b.scratch.run(ctx, strings.NewReader(b.since(tip)), writer, "pack-objects", "--quiet", "--revs", "--stdout")
		writer.CloseWithError(err)
		packed <- err
	}()
	err := b.git.run(ctx, reader, nil, "unpack-objects", "-q")
	reader.CloseWithError(err)
	if err := errors.Join(err, <-packed); err != nil {
		return Branch{}, err
	}
	commits, err := b.git.output(ctx, b.since(tip), "rev-list", "--stdin")
	if err == nil {
		// With an empty old value, git refuses a branch that has come meanwhile.
		err = b.git.do(ctx, "", "update-ref", "--no-deref", "-m", "sandboxrun apply", "refs/heads/"+b.Name, tip, "")
	}
	return Branch{Base: b.Base, Commits: strings.Count(commits, "\n")}, err
}
