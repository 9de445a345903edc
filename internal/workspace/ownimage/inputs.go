package ownimage

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

const (
	dockerfileName = ".sandboxrun.Dockerfile"
	ignoreName     = ".dockerignore"
)

// inputs are the files of a context that a build gets.
type inputs struct {
	// dir is the context, and below its path from the top of the workdir.
	dir, below string
	sources    []string
	ignoreFile string
	ignored    *patternmatcher.PatternMatcher
	// names are from dir, parents first.
	names []string
}

func holdsAll(dir string, sources []string) bool {
	return !slices.ContainsFunc(sources, func(source string) bool {
		found, _ := fs.Glob(os.DirFS(dir), source)
		return len(found) == 0 && !strings.ContainsAny(source, "*?[")
	})
}

func findInputs(context string, sources []string, dockerfile string, p project) (in *inputs, err error) {
	in = &inputs{dir: context, sources: sources}
	if in.below, err = filepath.Rel(p.dir, context); err != nil {
		return nil, err
	}
	if err := in.readIgnoreFile(dockerfile); err != nil {
		return nil, err
	}
	// What a link leads to is an input as well.
	for _, source := range sources {
		found, _ := fs.Glob(os.DirFS(context), source)
		if slices.ContainsFunc(found, func(name string) bool { return hasLink(filepath.Join(context, name)) }) {
			in.sources = []string{everything}
		}
	}
	hidden, err := p.hidden()
	if err != nil {
		return nil, err
	}
	for _, path := range []string{context, dockerfile} {
		for ; isIn(path, p.dir) && path != p.dir; path = filepath.Dir(path) {
			if name := path[len(p.dir)+1:]; hidden[name] || tree.IsGit(filepath.Base(name)) {
				return nil, fmt.Errorf("%q is hidden from the sandbox, and so from the build", name)
			}
		}
	}
	return in, in.walk(hidden)
}

func hasLink(path string) bool {
	resolved, _ := filepath.EvalSymlinks(path)
	return resolved != path
}

func (in *inputs) readIgnoreFile(dockerfile string) error {
	in.ignoreFile = dockerfile + ignoreName
	if _, err := os.Stat(in.ignoreFile); err != nil {
		in.ignoreFile = filepath.Join(in.dir, ignoreName)
	}
	content := ""
	if _, err := os.Stat(in.ignoreFile); err == nil {
		if content, err = readText(in.ignoreFile); err != nil {
			return err
		}
	}
	patterns, err := ignorefile.ReadAll(strings.NewReader(content))
	if err == nil {
		in.ignored, err = patternmatcher.New(patterns)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", in.ignoreFile, err)
	}
	return nil
}

func (in *inputs) walk(hidden map[string]bool) error {
	return filepath.WalkDir(in.dir, func(full string, entry fs.DirEntry, err error) error {
		if err != nil || full == in.dir {
			return err
		}
		name := full[len(in.dir)+1:]
		named, leads := in.match(name)
		ignored, _ := in.ignored.MatchesOrParentMatches(name)
		switch {
		case hidden[path.Join(in.below, name)] || tree.IsGit(entry.Name()) || name == ignoreName || name == dockerfileName:
		case entry.IsDir() && !named && leads, entry.IsDir() && named && ignored && in.ignored.Exclusions():
			return nil
		case named && !ignored:
			in.names = append(in.names, name)
			return nil
		}
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
}

// match reports whether a source names the path or a parent, and whether one may name something below it.
func (in *inputs) match(name string) (named, leads bool) {
	parts := strings.Split(name, "/")
	for _, source := range in.sources {
		pattern := strings.Split(source, "/")
		depth := min(len(pattern), len(parts))
		same, _ := path.Match(path.Join(pattern[:depth]...), path.Join(parts[:depth]...))
		named = named || source == everything || same && depth == len(pattern)
		leads = leads || same
	}
	return named, leads
}

// takes reports whether a path from the top of the workdir, which may be new, is an input.
func (in *inputs) takes(fromTop string) bool {
	name, _ := filepath.Rel(in.below, fromTop)
	if isIgnoreFile := filepath.Join(in.dir, name) == in.ignoreFile; isIgnoreFile || !filepath.IsLocal(name) {
		return isIgnoreFile
	}
	named, _ := in.match(name)
	ignored, _ := in.ignored.MatchesOrParentMatches(name)
	return named && !ignored
}

// archive returns a digest of all that a build gets, and a function that writes that very context, or fails.
func (in *inputs) archive(dockerfile string, flags []string) (digest string, write func(io.Writer) error, err error) {
	pack := func(w io.Writer) (string, error) {
		sum := sha256.New()
		fmt.Fprintf(sum, "%q", flags)
		err := in.pack(io.MultiWriter(sum, w), dockerfile)
		return fmt.Sprintf("%.16x", sum.Sum(nil)), err
	}
	digest, err = pack(io.Discard)
	return digest, func(w io.Writer) error {
		now, err := pack(w)
		if err == nil && now != digest {
			return errors.New("the build's files changed meanwhile: try again")
		}
		return err
	}, err
}

// pack leaves out times and owners, so that a new checkout needs no new build.
func (in *inputs) pack(w io.Writer, dockerfile string) error {
	root, err := os.OpenRoot(in.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	out := tar.NewWriter(w)
	for _, name := range in.names {
		if err := packFile(out, root, name); err != nil {
			return fmt.Errorf("%w: list it in %s if the build can do without", err, ignoreName)
		}
	}
	for _, file := range []struct{ name, content string }{
		{ignoreName, ignoreName + "\n" + dockerfileName + "\n"}, {dockerfileName, dockerfile},
	} {
		if err := out.WriteHeader(&tar.Header{Name: file.name, Mode: 0o644, Size: int64(len(file.content))}); err != nil {
			return err
		}
		if _, err := io.WriteString(out, file.content); err != nil {
			return err
		}
	}
	return out.Close()
}

func packFile(out *tar.Writer, root *os.Root, name string) error {
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	// The sandbox's user must be able to read what root has copied.
	header := &tar.Header{Name: name, Mode: 0o644}
	if info.Mode()&0o100 != 0 {
		header.Mode = 0o755
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		return out.WriteHeader(header)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = root.Readlink(name); err != nil {
			return err
		}
		return out.WriteHeader(header)
	case 0:
		file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		header.Size = info.Size()
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		_, err = io.CopyN(out, file, header.Size)
		return err
	}
	return nil
}
