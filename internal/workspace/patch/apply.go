package patch

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// ErrApplied is the error for a patch whose changes the target already has.
var ErrApplied = errors.New("the changes are there already")

// ErrConflict matches the error for a patch that does not fit the target.
var ErrConflict = errors.New("conflict")

func conflict(reason string) error { return fmt.Errorf("%w: %s", ErrConflict, reason) }

// ErrNoFit is the error for a patch that fails Application.MustFit.
var ErrNoFit = errors.New("the patch changes no file that the target has")

// An Application is one patch and how to apply it.
type Application struct {
	File string
	// Pack is the Writer's. If that file exists, the patch is merged three-way.
	Pack    string
	Reverse bool
	Judge   git.Judge
	Modes   []Mode
	// Keep holds paths to leave as they are.
	Keep []string
	// MustFit refuses a patch that would only make new files, as it could anywhere.
	MustFit bool
	// Journals is the directory for the journal. It is "" for a target that is worthless after a kill.
	Journals string
}

// Applied is what became of a target's files.
type Applied struct {
	Differences []git.Difference
	// Restored are the directories and permissions that came back without a patch.
	Restored []string
	// Fits is whether the target had any of the patch's files. It is also set with ErrApplied.
	Fits bool
}

type applier struct {
	Application
	root    *os.Root
	owner   tree.Owner
	scratch git.Dir
	patch   *io.SectionReader
	modes   map[string]Mode
	// read describes the files as they were when they were read for the merge.
	read map[string]fs.FileInfo
}

// Apply changes the files under root, all or none.
func (a Application) Apply(ctx context.Context, root *os.Root) (Applied, error) {
	file, err := os.Open(a.File)
	if err != nil {
		return Applied{}, err
	}
	defer file.Close()
	top, err := root.Stat(".")
	if err != nil {
		return Applied{}, err
	}
	ap := &applier{Application: a, root: root, owner: tree.OwnerOf(top), modes: map[string]Mode{}, read: map[string]fs.FileInfo{}}
	for _, m := range a.Modes {
		ap.modes[string(m.Path)] = m
	}
	if ap.patch, err = body(file); err != nil {
		return Applied{}, err
	}
	if ap.patch.Size() > 0 {
		differences, err := ap.run(ctx)
		return Applied{Differences: differences, Fits: len(ap.read) > 0}, err
	}
	modes := ap.modesToRestore(nil)
	if a.MustFit && len(modes) > 0 {
		return Applied{}, ErrNoFit
	}
	restored, err := restoreModes(root, modes)
	return Applied{Restored: restored}, err
}

func (a *applier) run(ctx context.Context) ([]git.Difference, error) {
	dir, remove, err := disk.TempDir()
	if err != nil {
		return nil, err
	}
	defer remove()
	if a.scratch, err = newScratch(dir); err != nil {
		return nil, err
	}
	differences, err := a.merge(ctx)
	if err != nil {
		return nil, err
	}
	if a.MustFit && len(a.read) == 0 {
		return nil, ErrNoFit
	}
	keep := map[string]bool{}
	for _, name := range a.Keep {
		keep[name] = true
	}
	differences = slices.DeleteFunc(differences, func(d git.Difference) bool { return keep[d.Path] })
	if err := a.permit(differences); err != nil {
		return nil, err
	}
	return differences, a.commit(ctx, differences, a.modesToRestore(differences))
}

// modesToRestore holds the modes to the same rules as the patch, since they too come from a file.
func (a *applier) modesToRestore(differences []git.Difference) []Mode {
	if !a.Reverse {
		return nil
	}
	modes := slices.DeleteFunc(slices.Clone(a.Modes), func(m Mode) bool {
		return !isInside(string(m.Path)) || refusedByGit.MatchString(string(m.Path))
	})
	changes := slices.Clone(differences)
	for _, m := range modes {
		changes = append(changes, git.Difference{Path: string(m.Path), Mode: git.ModeFile})
	}
	forbidden := a.Judge(changes)
	return slices.DeleteFunc(modes, func(m Mode) bool { return forbidden[string(m.Path)] != "" })
}

// body returns the patch without a byte order mark, which would make git skip its first file's header.
func body(file *os.File) (*io.SectionReader, error) {
	const maxPatch = 1023 << 20 // git's own limit
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > maxPatch {
		return nil, fmt.Errorf("%s is larger than the 1023 MiB that git can apply", file.Name())
	}
	first, _ := bufio.NewReader(file).ReadSlice('\n') // a long or unfinished line will do
	if bytes.HasSuffix(first, []byte("\r\n")) {
		return nil, fmt.Errorf("%s was saved with CRLF line endings, so it no longer says which files had them: "+
			"copy it again as a binary file", file.Name())
	}
	start := int64(len(first) - len(bytes.TrimPrefix(first, []byte("\ufeff"))))
	return io.NewSectionReader(file, start, info.Size()-start), nil
}

func (a *applier) apply(ctx context.Context, reverse bool, args ...string) (string, error) {
	args = append([]string{"apply", "--whitespace=nowarn"}, args...)
	if reverse {
		args = append(args, "--reverse")
	}
	// Even with --cached, a three-way merge checks out a file that both sides have added.
	workTree := filepath.Join(string(a.scratch), "work-tree")
	if err := os.MkdirAll(workTree, 0o700); err != nil {
		return "", err
	}
	var out strings.Builder
	cmd := a.scratch.Command(ctx, args...)
	cmd.Dir = workTree
	cmd.Env = append(cmd.Env, "GIT_WORK_TREE="+workTree)
	cmd.Stdin = io.NewSectionReader(a.patch, 0, a.patch.Size())
	cmd.Stdout = &out
	err := git.Wait(cmd, "apply")
	return out.String(), err
}

// paths returns each path that the patch reads or writes. Git lists only the
// new name of a renamed file, so it is asked in both directions.
func (a *applier) paths(ctx context.Context) ([]string, error) {
	paths := map[string]bool{}
	for _, reverse := range []bool{false, true} {
		out, err := a.apply(ctx, reverse, "--numstat", "-z")
		if err != nil {
			return nil, fmt.Errorf("%s is not a whole patch: %w", a.File, err)
		}
		for _, line := range git.Fields(out) {
			name := line[strings.IndexByte(line, '\t')+1:]
			name = name[strings.IndexByte(name, '\t')+1:]
			if !isInside(name) {
				return nil, fmt.Errorf("the patch names %s, which is outside the target", name)
			}
			if refusedByGit.MatchString(name) {
				return nil, fmt.Errorf("the patch names %s, which is protected as a git directory", name)
			}
			paths[name] = true
		}
	}
	return slices.Sorted(maps.Keys(paths)), nil
}

func isInside(name string) bool {
	return name == path.Clean(name) && name != "." && !path.IsAbs(name) && !strings.HasPrefix(name+"/", "../")
}

// merge applies the patch to a copy of the files in the scratch index, and returns what came of them.
func (a *applier) merge(ctx context.Context) ([]git.Difference, error) {
	paths, err := a.paths(ctx)
	if err != nil {
		return nil, err
	}
	err = load(ctx, a.scratch, func(stream importer) error {
		stream.commit("now")
		for _, name := range paths {
			if err := a.addCurrent(stream, name); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		err = a.scratch.Do(ctx, "read-tree", "now")
	}
	if err != nil {
		return nil, err
	}
	if err := a.patchIndex(ctx); err != nil {
		return nil, err
	}
	raw, err := a.scratch.Output(ctx, "", "diff-index", "--cached", "--raw", "-z", "--no-renames", "now", "--")
	if err == nil && raw == "" {
		err = ErrApplied
	}
	return git.ParseRaw(raw), err
}

func (a *applier) patchIndex(ctx context.Context) error {
	args := []string{"--cached"}
	if pack, err := os.Open(a.Pack); err == nil {
		defer pack.Close()
		if err := a.scratch.Run(ctx, pack, nil, "index-pack", "--stdin"); err != nil {
			return fmt.Errorf("%s is damaged (without it, the patch must fit exactly): %w", a.Pack, err)
		}
		args = append(args, "--3way")
	}
	_, err := a.apply(ctx, a.Reverse, args...)
	failure, failed := errors.AsType[*git.Error](err)
	if !failed {
		return err
	}
	if err := a.scratch.Do(ctx, "read-tree", "now"); err != nil {
		return err
	}
	// What an earlier apply had to keep does not make it less complete.
	if _, err := a.scratch.Output(ctx, a.keepAsRemovals(), "update-index", "-z", "--index-info"); err != nil {
		return err
	}
	if _, err := a.apply(ctx, !a.Reverse, "--cached", "--check"); err == nil {
		return ErrApplied
	}
	return conflict(explain(failure.Text))
}

func (a *applier) keepAsRemovals() string {
	var entries strings.Builder
	for _, name := range a.Keep {
		fmt.Fprintf(&entries, "0 %040d\t%s\x00", 0, name)
	}
	return entries.String()
}

// explain picks the causes out of what git apply said, in terms of files and not of its index.
func explain(text string) string {
	var causes []string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if name, ok := strings.CutPrefix(line, "U "); ok {
			causes = append(causes, name+": the changes overlap")
		} else if cause, ok := strings.CutPrefix(line, "error: "); ok && !strings.HasPrefix(cause, "patch failed") {
			causes = append(causes, strings.TrimSuffix(cause, " in index"))
		}
	}
	if len(causes) == 0 {
		return text
	}
	return strings.Join(slices.Compact(causes), "; ")
}

// lstat is Lstat for a path of directories only. Whatever lies behind a link or
// a file does not exist for it, and comes back as nil.
func lstat(root *os.Root, name string) (fs.FileInfo, error) {
	if dir := path.Dir(name); dir != "." {
		if info, err := lstat(root, dir); err != nil || info == nil || !info.IsDir() {
			return nil, err
		}
	}
	info, err := root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil //nolint:nilnil // See above.
	}
	return info, err
}

func exists(root *os.Root, name string) bool {
	info, err := lstat(root, name)
	return info != nil || err != nil
}

func isDir(root *os.Root, name string) bool {
	info, err := lstat(root, name)
	return err == nil && info != nil && info.IsDir()
}

func (a *applier) addCurrent(stream importer, name string) error {
	info, err := lstat(a.root, name)
	switch {
	case err != nil || info == nil:
		return err
	case info.Mode()&fs.ModeSymlink != 0:
		a.read[name] = info
		target, err := a.root.Readlink(name)
		if err != nil {
			return err
		}
		return stream.file(name, git.ModeLink, int64(len(target)), strings.NewReader(target))
	case info.Mode().IsRegular():
		a.read[name] = info
		file, err := tree.Open(a.root, name)
		if err != nil {
			return err
		}
		defer file.Close()
		return stream.file(name, modeOf(false, uint32(info.Mode().Perm())), info.Size(), file)
	}
	return nil
}

func (a *applier) permit(differences []git.Difference) error {
	for _, d := range differences {
		if d.Mode == git.ModeSubmodule {
			return fmt.Errorf("the patch changes the submodule %s, which no run's patch does", d.Path)
		}
	}
	if rules := a.Judge(differences); len(rules) > 0 {
		name := slices.Min(slices.Collect(maps.Keys(rules)))
		return fmt.Errorf("the patch changes %s, which is protected by %s", name, rules[name])
	}
	return nil
}
