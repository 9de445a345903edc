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

// conflict says why a patch does not fit the target.
func conflict(reason string) error { return errors.New("conflict: " + reason) }

// An Application is one patch and how to apply it.
type Application struct {
	File string
	// Pack is the Writer's. If that file exists, the patch is merged three-way.
	Pack    string
	Reverse bool
	Judge   git.Judge
}

type applier struct {
	Application
	scratch git.Dir
	patch   *io.SectionReader
}

// Apply changes the files under root, all or none, and returns what became of them.
func (a Application) Apply(ctx context.Context, root *os.Root) ([]git.Difference, error) {
	file, err := os.Open(a.File)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	ap := &applier{Application: a}
	if ap.patch, err = body(file); err != nil || ap.patch.Size() == 0 {
		return nil, err
	}
	dir, remove, err := disk.TempDir()
	if err != nil {
		return nil, err
	}
	defer remove()
	if ap.scratch, err = newScratch(dir); err != nil {
		return nil, err
	}
	differences, err := ap.merge(ctx, root)
	if err != nil {
		return nil, err
	}
	if err := ap.permit(differences); err != nil {
		return nil, err
	}
	return differences, commit(ctx, root, ap.scratch, differences)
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
	cmd.Dir, cmd.Env = workTree, append(cmd.Env, "GIT_WORK_TREE="+workTree)
	cmd.Stdin, cmd.Stdout = io.NewSectionReader(a.patch, 0, a.patch.Size()), &out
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
func (a *applier) merge(ctx context.Context, root *os.Root) ([]git.Difference, error) {
	paths, err := a.paths(ctx)
	if err != nil {
		return nil, err
	}
	err = load(ctx, a.scratch, func(stream importer) error {
		stream.commit("now")
		for _, name := range paths {
			if err := addCurrent(stream, root, name); err != nil {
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
	if _, err := a.apply(ctx, !a.Reverse, "--cached", "--check"); err == nil {
		return ErrApplied
	}
	return conflict(explain(failure.Text))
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

func addCurrent(stream importer, root *os.Root, name string) error {
	info, err := lstat(root, name)
	switch {
	case err != nil || info == nil:
		return err
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := root.Readlink(name)
		if err != nil {
			return err
		}
		return stream.file(name, git.ModeLink, int64(len(target)), strings.NewReader(target))
	case info.Mode().IsRegular():
		file, err := tree.Open(root, name)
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
