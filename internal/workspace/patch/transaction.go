package patch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// commit changes the target's files by renames that can be taken back. The new
// files are all written first, so that a full disk changes nothing.
func (a *applier) commit(ctx context.Context, differences []git.Difference, modes []Mode) error {
	j := &journal{Dir: a.root.Name(), root: a.root, journals: a.Journals, staging: stagingPrefix + disk.Nonce()}
	if err := j.store(); err != nil {
		return err
	}
	err := a.transact(ctx, j, differences, modes)
	if err == nil {
		return j.finish()
	}
	whole, failure := j.undo()
	if failure != nil {
		return fmt.Errorf("%w; taking that back failed too (%w): the next apply there tries again", err, failure)
	} else if !whole {
		return fmt.Errorf("%w; %s", err, leftBehind(a.root, j.staging))
	}
	return err
}

func (a *applier) transact(ctx context.Context, j *journal, differences []git.Difference, modes []Mode) (err error) {
	if err := a.root.Mkdir(j.staging, 0o700); err != nil {
		return err
	}
	if j.Steps, err = a.stage(ctx, j, differences); err != nil {
		return err
	}
	j.NewDirs = a.missingDirs(j.Steps)
	j.Modes = modes
	if err := j.store(); err != nil {
		return err
	}
	for _, s := range j.Steps {
		if err := a.moveOut(j, s.Path); err != nil {
			return err
		}
	}
	for i, s := range j.Steps {
		if err := a.moveIn(j, i, s); err != nil {
			return err
		}
	}
	j.Done = true
	return j.store()
}

func (a *applier) stage(ctx context.Context, j *journal, differences []git.Difference) (steps []step, err error) {
	blobs, err := a.scratch.OpenBlobs(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, blobs.Close()) }()
	steps = make([]step, len(differences))
	for i, d := range differences {
		steps[i] = step{Path: d.Path, Deletes: d.Mode == git.ModeNone}
		if steps[i].Deletes {
			continue
		}
		content, _, err := blobs.Open(d.ID)
		if err != nil {
			return nil, err
		}
		if err := a.write(j.newFile(i), d, content); err != nil {
			return nil, fmt.Errorf("%s: %w", d.Path, err)
		}
		info, err := a.root.Lstat(j.newFile(i))
		if err != nil {
			return nil, err
		}
		steps[i].New = stampOf(info)
		CrashPoint()
	}
	return steps, nil
}

// write makes a new file, with the owner of the one that it replaces.
func (a *applier) write(name string, d git.Difference, content io.Reader) error {
	old := a.read[d.Path]
	owner := a.owner
	if old != nil {
		owner = tree.OwnerOf(old)
	}
	if d.Mode == git.ModeLink {
		const maxTarget = 4096
		target, err := io.ReadAll(io.LimitReader(content, maxTarget))
		if err != nil {
			return err
		}
		return errors.Join(a.root.Symlink(string(target), name), owner.Give(a.root, name))
	}
	permissions, exact := a.modes[d.Path].ofFile(old, a.Reverse)
	permissions = withMode(permissions, d.Mode)
	file, err := a.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, permissions)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if exact {
		err = errors.Join(err, file.Chmod(permissions))
	}
	return errors.Join(err, file.Close(), owner.Give(a.root, name))
}

// missingDirs returns the directories that the steps need made, parents first.
func (a *applier) missingDirs(steps []step) []string {
	missing := map[string]bool{}
	for _, s := range steps {
		for dir := path.Dir(s.Path); !s.Deletes && !missing[dir] && !isDir(a.root, dir); dir = path.Dir(dir) {
			missing[dir] = true
		}
	}
	return slices.Sorted(maps.Keys(missing))
}

// moveOut looks at a file after it has been moved, when nobody can open it by its name any more.
func (a *applier) moveOut(j *journal, name string) error {
	info, err := lstat(a.root, name)
	if err != nil || info == nil || info.IsDir() {
		return err
	}
	aside := j.oldFile(name)
	if err := a.root.MkdirAll(path.Dir(aside), 0o700); err != nil {
		return err
	}
	if err := j.rename(name, aside); err != nil {
		return err
	}
	if info, err = a.root.Lstat(aside); err != nil {
		return err
	}
	if read := a.read[name]; read == nil || stampOf(read) != stampOf(info) {
		return conflict(name + " is no plain file, or was changed while the patch was being applied")
	}
	return nil
}

// moveIn makes the directories above a new file, and moves one that has no files out of its place.
func (a *applier) moveIn(j *journal, i int, s step) error {
	if s.Deletes {
		return nil
	}
	if err := a.makeDir(path.Dir(s.Path)); err != nil {
		return fmt.Errorf("%s: %w", s.Path, err)
	}
	if info, err := a.root.Lstat(s.Path); err == nil {
		if !info.IsDir() || holdsFiles(a.root, s.Path) {
			return conflict(s.Path + ": other files are in its place")
		}
		if err := j.rename(s.Path, j.oldDir(i)); err != nil {
			return err
		}
	}
	return j.rename(j.newFile(i), s.Path)
}

func holdsFiles(root *os.Root, dir string) bool {
	entries, err := tree.ReadDir(root, dir)
	return err != nil || slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		return !entry.IsDir() || holdsFiles(root, tree.Join(dir, entry.Name()))
	})
}

func (a *applier) makeDir(dir string) error {
	if dir == "." {
		return nil
	}
	if err := a.makeDir(path.Dir(dir)); err != nil {
		return err
	}
	info, err := a.root.Lstat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		permissions, exact := a.modes[dir].ofDir(a.Reverse)
		return mkdir(a.root, dir, permissions, exact)
	case err == nil && !info.IsDir():
		return conflict(dir + " is a file or a symbolic link, not a directory")
	}
	return err
}

// mkdir makes a directory for the owner of root. Unless the permissions are exact, the umask narrows them.
func mkdir(root *os.Root, dir string, permissions fs.FileMode, exact bool) error {
	top, err := root.Stat(".")
	if err != nil {
		return err
	}
	if err := root.Mkdir(dir, permissions); err != nil {
		return err
	}
	if exact {
		err = chmod(root, dir, permissions)
	}
	return errors.Join(err, tree.OwnerOf(top).Give(root, dir))
}
