// Package project reads what a repository keeps for Claude Code: skills,
// subagents, imports, settings and MCP servers. The CLI loads none of it by
// itself. All of it is untrusted, so only fields that are listed here pass.
package project

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/docker/go-units"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/policy"
)

// maxText is the most bytes in a skill, a subagent or a file of instructions.
const maxText = units.MiB

// Why a file is not read. Each follows "it".
var (
	errMissing = errors.New("does not exist")
	errOutside = errors.New("lies outside the workdir")
	errHidden  = errors.New("is hidden by a Read rule")
	errInGit   = errors.New("lies in .git")
	errNoFile  = errors.New("is not a file")
	errLinked  = errors.New("has a second hard link, which may be a hidden file")
)

// Note says what was left out for a key of the policy, and why.
type Note struct{ Key, Text string }

// workdir reads on the host only what the sandbox would be shown.
type workdir struct {
	path   string
	hidden pathrule.List
	// hide holds paths of the host, such as that of the signing key.
	hide []string
}

func openWorkdir(dir string, deny []policy.Rule) workdir {
	dir, _ = filepath.Abs(dir) // if it fails, so does each read
	w := workdir{path: dir}
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		w.path = resolved
	}
	for _, entry := range deny {
		rule, _ := rules.Parse(entry.Rule) // the policy has been validated
		if pattern, err := pathrule.Parse(rule.Spec); err == nil && rule.Access() == rules.Read {
			w.hidden = append(w.hidden, pattern.OnHost(dir, os.Getenv("HOME")))
		}
	}
	return w
}

// resolve follows links, and returns the name from the workdir's top.
func (w workdir) resolve(name string) (string, fs.FileInfo, error) {
	if !filepath.IsLocal(name) {
		return "", nil, errOutside
	}
	target, err := filepath.EvalSymlinks(filepath.Join(w.path, name))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENAMETOOLONG) {
		return "", nil, errMissing
	} else if err != nil {
		return "", nil, unreadable(err)
	}
	resolved, err := filepath.Rel(w.path, target)
	if err != nil || !filepath.IsLocal(resolved) {
		return "", nil, errOutside
	}
	for _, spelling := range []string{filepath.Clean(name), resolved} {
		if _, hidden := w.hidden.Match(spelling); hidden {
			return "", nil, errHidden
		}
	}
	if slices.Contains(strings.Split(strings.ToLower(resolved), "/"), ".git") {
		return "", nil, errInGit
	}
	info, err := os.Lstat(target)
	if err != nil {
		return "", nil, unreadable(err)
	}
	for _, path := range w.hide {
		if hidden, err := os.Stat(path); err == nil && os.SameFile(hidden, info) {
			return "", nil, errHidden
		}
	}
	return resolved, info, nil
}

func (w workdir) read(name string, limit int64) ([]byte, error) {
	resolved, info, err := w.resolve(name)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errNoFile
	case info.Size() > limit:
		return nil, fmt.Errorf("is larger than %s", units.BytesSize(float64(limit)))
	case len(w.hidden) > 0 && info.Sys().(*syscall.Stat_t).Nlink > 1:
		return nil, errLinked
	}
	// Another run's agent may be at work here, and swap in a link or a FIFO.
	file, err := os.OpenFile(filepath.Join(w.path, resolved), os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, unreadable(err)
	}
	defer file.Close()
	if opened, err := file.Stat(); err != nil || !os.SameFile(info, opened) {
		return nil, errNoFile
	}
	data, err := io.ReadAll(io.LimitReader(file, limit))
	if err != nil {
		return nil, unreadable(err)
	}
	return data, nil
}

// readText returns UTF-8 with no byte order mark and no CRLF.
func (w workdir) readText(name string, limit int64) (string, error) {
	data, err := w.read(name, limit)
	if err != nil {
		return "", err
	}
	data, problem := yamlfile.Text(data, limit)
	if problem != nil || slices.Contains(data, 0) {
		return "", errors.New("is not text")
	}
	return strings.ToValidUTF8(strings.ReplaceAll(string(data), "\r\n", "\n"), "\uFFFD"), nil
}

func unreadable(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot be read (%w)", err)
}
