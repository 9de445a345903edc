// Package scripts finds the files of a workdir that stand behind a command line:
// the scripts that it runs, those that they run, and the settings of its tools.
// It runs nothing, so what it finds is what their text tells.
package scripts

import (
	"cmp"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

const (
	// maxScripts bounds the scripts and recipes that are read for one line.
	maxScripts = 200
	maxFile    = 1 << 20
)

// A Workdir is a scan and the files that it shows.
type Workdir struct {
	// Dir is the workdir's path on the host. Files is where its files are: Dir, or a copy.
	Dir, Files string
	Tree       *tree.Tree
	// Elsewhere, if set, returns the directory that holds a path in place of Files, or "".
	Elsewhere func(name string) string
}

// Found is what stands behind one command line. Its paths are absolute.
type Found struct {
	// Named holds what the line itself runs, whether or not it exists.
	Named []string
	// Existing holds those of them that are the project's own files, and the shell scripts that they
	// run in turn. One whose output they take is left out, since it is likely the program under test.
	Existing []string

	dir Workdir
	env []string
	// roles says why each file matters, by its path in the workdir.
	roles map[string]Role
	// words holds each word of the line and of its scripts, in lower case and without its directory.
	words map[string]bool
	dirs  []string
	// read holds the scripts and recipes that have been read.
	read map[string]bool
}

// A Role says what a file is to the gate, in the words of a warning.
type Role string

const (
	runs    Role = "the gate runs"
	names   Role = "the gate names"
	defines Role = "defines the gate"
)

// Find follows a command line through the workdir.
func Find(dir Workdir, line string, shell rules.Shell) *Found {
	f := &Found{dir: dir, env: shell.Env, roles: map[string]Role{}, words: map[string]bool{}, read: map[string]bool{}}
	files := f.scan(line, shell)
	for _, script := range files.Run {
		for _, file := range f.expand(files, script.Text) {
			if !script.Guessed {
				f.Named = append(f.Named, file)
			}
			f.run(file, script, files.Dirs, !script.Guessed)
		}
	}
	for _, name := range files.Named {
		if name.Use != rules.AsData {
			f.mention(files, name.Values()...)
		}
	}
	f.followRecipes()
	return f
}

// scan reads shell code, and notes the tools and the directories that it speaks of.
func (f *Found) scan(code string, shell rules.Shell) *rules.Files {
	files := rules.Scan(code, shell)
	f.addWords(code)
	for _, name := range files.Named {
		f.addWords(name.Text) // with its variables filled in
	}
	for _, dir := range files.Dirs {
		if _, n := f.dir.resolve(dir); n.IsDir() && !slices.Contains(f.dirs, dir) {
			f.dirs = append(f.dirs, dir)
		}
	}
	return files
}

func (f *Found) addWords(code string) {
	for _, word := range rules.Words(code) {
		f.words[strings.ToLower(path.Base(word))] = true
	}
}

// mention notes the existing files among names.
func (f *Found) mention(files *rules.Files, words ...string) {
	for _, word := range words {
		for _, file := range f.expand(files, word) {
			name, _ := guard.Relative(f.dir.Dir, file)
			if _, n := f.dir.resolve(file); n.IsRegular() && f.roles[name] == "" {
				f.roles[name] = names
			}
		}
	}
}

var shellScript = regexp.MustCompile(`^#![^\n]*[/ ](ba|da|a|k|z)?sh\b`)

// run notes a file that is run, and follows it. direct says that the line itself runs it.
func (f *Found) run(file string, script rules.Script, dirs []string, direct bool) {
	name, inside := guard.Relative(f.dir.Dir, file)
	target, n := f.dir.resolve(file)
	if !inside || n.IsDir() {
		return
	}
	f.roles[name] = runs
	if !n.IsRegular() {
		return
	}
	code := f.dir.text(target)
	isShell := script.Shell || shellScript.MatchString(code) || strings.HasSuffix(name, ".sh")
	generated := n.Ignored || inPackages(name) || inPackages(target)
	if !generated && (direct || isShell && !script.Captured) {
		f.Existing = append(f.Existing, file)
	}
	if inPackages(target) || !f.firstRead(name) {
		return
	}
	shell := rules.Shell{Env: f.env, Dirs: dirs, ScriptDir: path.Join(f.dir.Dir, path.Dir(target))}
	if isShell {
		f.follow(code, shell, script.Captured && !direct)
	} else {
		f.addWords(code)
		f.mentionShellScripts(code, rules.Scan("", shell))
	}
}

func (f *Found) firstRead(key string) bool {
	if f.read[key] || len(f.read) == maxScripts {
		return false
	}
	f.read[key] = true
	return true
}

// follow reads shell code that the line leads to. captured says that its output is taken.
func (f *Found) follow(code string, shell rules.Shell, captured bool) {
	files := f.scan(code, shell)
	for _, script := range files.Run {
		script.Captured = script.Captured || captured
		for _, file := range f.expand(files, script.Text) {
			f.run(file, script, files.Dirs, false)
		}
	}
	f.mentionShellScripts(code, files)
}

// mentionShellScripts catches those that are run in a way that we cannot read.
func (f *Found) mentionShellScripts(code string, files *rules.Files) {
	for _, word := range rules.Words(code) {
		if strings.HasSuffix(word, ".sh") {
			f.mention(files, word, "$_/"+word)
		}
	}
}

// expand returns the paths that a word may name, with wildcards matched against the scan.
func (f *Found) expand(files *rules.Files, word string) []string {
	var paths []string
	for _, file := range files.Paths(word) {
		if name, inside := guard.Relative(f.dir.Dir, file); inside && strings.ContainsAny(word, "*?[") {
			paths = append(paths, glob(f.dir.Tree.Root, f.dir.Dir, strings.Split(name, "/"))...)
		}
		paths = append(paths, file)
	}
	return paths
}

func glob(n *tree.Node, at string, pattern []string) []string {
	if len(pattern) == 0 {
		return []string{at}
	}
	var paths []string
	for _, child := range n.Entries() {
		if ok, _ := path.Match(pattern[0], child.Name); ok { // a bad pattern matches nothing
			paths = append(paths, glob(child, path.Join(at, child.Name), pattern[1:])...)
		}
	}
	return paths
}

func inPackages(name string) bool {
	return guard.DependencyDir(name) != "" || strings.Contains(name, "venv/")
}

// resolve returns the entry that an absolute path leads to. The node is nil if the workdir has none.
func (d Workdir) resolve(file string) (string, *tree.Node) {
	name, _, inside := guard.Resolve(d.Tree, d.Dir, file)
	if !inside {
		return "", nil
	}
	return name, d.Tree.Root.Find(name)
}

// text returns a regular file of the scan, or "" if it is large, binary or unreadable.
func (d Workdir) text(name string) string {
	content, _ := d.content(name)
	if strings.Contains(content, "\x00") {
		return ""
	}
	return strings.ReplaceAll(strings.TrimPrefix(content, "\ufeff"), "\r\n", "\n")
}

func (d Workdir) content(name string) (string, error) {
	file, err := d.open(name)
	if err != nil {
		return "", err
	}
	return tree.ReadAndClose(file, maxFile)
}

func (d Workdir) open(name string) (*os.File, error) {
	dir := d.Files
	if d.Elsewhere != nil {
		dir = cmp.Or(d.Elsewhere(name), dir)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return tree.Open(root, name)
}
