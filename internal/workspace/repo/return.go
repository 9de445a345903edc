package repo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// A Report is what the user should know about the return of a sandbox's work.
type Report struct{ Warnings, Violations []string }

// Rules say which changes a repository may take from the sandbox.
type Rules struct {
	// Protected returns the paths that the sandbox may not change, each with the rule that says so.
	Protected git.Judge
	// IsUsers reports a change that only records what the user has in the work tree, as `git add -A` does.
	IsUsers func(git.Difference) bool
}

// forbidden returns the protected paths that get a version which is not the user's.
func (r Rules) forbidden(changes []git.Difference) map[string]string {
	protected := r.Protected(changes)
	forbidden := map[string]string{}
	for _, change := range changes {
		if rule := protected[change.Path]; rule != "" && !r.IsUsers(change) {
			forbidden[change.Path] = rule
		}
	}
	return forbidden
}

// keptRefs is where the refs go that cannot take their own names.
const keptRefs = "refs/sandboxrun/"

// A transfer is Work on its way into the host's repository.
type transfer struct {
	*Work
	Report
	host  git.Dir
	rules Rules
	aside string // this run's part of keptRefs
	// isAside holds the tips that went there.
	isAside map[string]bool
}

// Return brings the work into the host's repository. Whatever cannot have its
// own name there goes under refs/sandboxrun/RUN/.
func (w *Work) Return(ctx context.Context, run string, rules Rules) (Report, error) {
	t := &transfer{Work: w, host: w.repo.Host(), rules: rules, aside: keptRefs + run + "/", isAside: map[string]bool{}}
	start := time.Now()
	err := t.run(ctx)
	return t.Report, errors.Join(err, w.repo.handOver(start))
}

func (t *transfer) run(ctx context.Context) error {
	if t.badIndex != nil {
		t.warn("the index is out of date (`git reset` renews it): in the sandbox, %v", t.badIndex)
	}
	if err := t.fetch(ctx, slices.AppendSeq(blobsOf(t.staged), maps.Values(t.kept()))); err != nil {
		return err
	}
	if err := errors.Join(t.keepLeftAside(ctx), t.keepForbiddenAside(ctx, t.tips())); err != nil {
		return err
	}
	followed, err := t.moveRefs(ctx)
	if err == nil && followed {
		t.stage(ctx)
	}
	if t.rebasing != "" {
		t.warn("the sandbox ended in the middle of rebasing %s, which the host cannot continue: "+
			"that branch is as it was before the rebase", t.rebasing)
	}
	return err
}

func (t *transfer) warn(format string, args ...any) {
	t.Warnings = append(t.Warnings, t.repo.Label()+fmt.Sprintf(format, args...))
}

// fetch copies the objects to the host as a pack, which the host's git hashes
// and checks as it would a stranger's push.
func (t *transfer) fetch(ctx context.Context, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	pack, err := os.Create(filepath.Join(string(t.scratch), "new.pack"))
	if err != nil {
		return err
	}
	defer pack.Close()
	err = t.scratch.Run(ctx, strings.NewReader(t.since(ids)), pack,
		"pack-objects", "--quiet", "--revs", "--local", "--missing=allow-any", "--stdout")
	if err != nil {
		return err
	}
	var header struct{ Signature, Version, Objects uint32 }
	if err := binary.Read(io.NewSectionReader(pack, 0, 12), binary.BigEndian, &header); err != nil {
		return err
	}
	if header.Objects > 0 {
		whole := io.NewSectionReader(pack, 0, 1<<62)
		if err := t.host.Run(ctx, whole, nil, "index-pack", "--stdin", "--fsck-objects"); err != nil {
			return err
		}
	}
	return t.host.Run(ctx, strings.NewReader(t.since(ids)), nil,
		"rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin")
}

// keepForbiddenAside sets aside the tips whose commits change a protected path, which
// a later checkout, stash pop or push would otherwise bring to life.
func (t *transfer) keepForbiddenAside(ctx context.Context, tips map[string]string) error {
	if found, err := t.forbidden(ctx, t.host, t.rules, slices.Collect(maps.Values(tips))); found == "" {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(tips)) {
		found, err := t.forbidden(ctx, t.host, t.rules, []string{tips[name]})
		if err != nil {
			return err
		}
		if found != "" {
			ref, err := t.keepAside(ctx, name, tips[name])
			if err != nil {
				return err
			}
			t.Violations = append(t.Violations,
				fmt.Sprintf("%sa commit on %s changes %s: it is kept as %s", t.repo.Label(), short(name), found, ref))
		}
	}
	return nil
}

func (t *transfer) keepAside(ctx context.Context, name, id string) (string, error) {
	t.isAside[name] = true
	ref := t.aside + strings.TrimPrefix(name, "refs/")
	return ref, t.host.Do(ctx, "update-ref", "--no-deref", ref, id)
}

// handOver gives the files that root's git has just made in another user's repository to that user.
func (r *Repo) handOver(since time.Time) error {
	info, err := os.Stat(r.CommonDir)
	if err != nil {
		return err
	}
	owner := tree.OwnerOf(info)
	if !owner.IsOther() {
		return nil
	}
	root, err := os.OpenRoot(r.CommonDir)
	if err != nil {
		return err
	}
	defer root.Close()
	since = since.Add(-time.Second) // files are stamped by a coarser clock
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && len(entry.Name()) == 2 && filepath.Dir(name) == "objects" {
			return fs.SkipDir
		}
		info, err := entry.Info()
		if err == nil && tree.OwnerOf(info).UID == 0 && (info.ModTime().After(since) || entry.Name() == indexFile) {
			return owner.Give(root, name)
		}
		return nil
	})
}
