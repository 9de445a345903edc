package starter

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

const maxFile = 32 << 20

// tree is a directory, with the questions that are asked of its files.
type tree string

func (t tree) glob(patterns ...string) (names []string) {
	for _, pattern := range patterns {
		found, _ := fs.Glob(os.DirFS(string(t)), pattern)
		names = appendNew(names, found...)
	}
	return names
}

func (t tree) has(patterns ...string) bool { return len(t.glob(patterns...)) > 0 }

// read returns a file's text with LF and no byte order mark, or "" unless it is a regular file of a sane size.
func (t tree) read(name string) string {
	path := filepath.Join(string(t), name)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	data, _ := yamlfile.ReadFile(path, maxFile)
	data, _ = yamlfile.Text(data, maxFile)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

// find returns the last group of the expression's first match in the files that match the patterns, or "".
func (t tree) find(expression string, patterns ...string) string {
	for _, name := range t.glob(patterns...) {
		if found := submatch(expression, t.read(name)); found != "" {
			return found
		}
	}
	return ""
}

// holds reports whether a file of the project's own matches a pattern, which may have **.
func (t tree) holds(pattern string) bool { return t.search(pattern, func(string) bool { return true }) }

// search reports whether wanted is true of any file of the project's own that matches a pattern.
func (t tree) search(pattern string, wanted func(name string) bool) (found bool) {
	base, _ := doublestar.SplitPattern(pattern)
	if !strings.Contains(pattern, "**") {
		return slices.ContainsFunc(t.glob(pattern), wanted)
	}
	installed := []string{"node_modules", "vendor", "target", "venv", "testdata"}
	_ = fs.WalkDir(os.DirFS(string(t)), base, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == base:
		case entry.IsDir() && (entry.Name()[0] == '.' || slices.Contains(installed, entry.Name())):
			return fs.SkipDir
		case !entry.IsDir() && doublestar.MatchUnvalidated(pattern, name) && wanted(name):
			found = true
			return fs.SkipAll
		}
		return nil //nolint:nilerr // What cannot be read holds no match.
	})
	return found
}

func (t tree) pathTo(other tree) string {
	path, _ := filepath.Rel(string(t), string(other)) // Both are absolute.
	return path
}
