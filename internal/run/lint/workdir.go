package lint

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/policy"
)

var systemDirs = []string{"Users", "etc", "home", "opt", "proc", "root", "usr", "var"}

// paths looks for a pattern whose first directory is a slip. That a path does
// not exist is no mistake: a rule also keeps it from being made.
func (c *checker) paths(dir string) {
	entries, _ := os.ReadDir(dir) // A workdir that cannot be read is refused at the start.
	var dirs []string
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, entry.Name())
		}
	}
	for _, r := range c.all() {
		relative, anchored := strings.CutPrefix(strings.TrimPrefix(r.Spec, "./"), "/")
		first, _, isDir := strings.Cut(relative, "/")
		if r.Access() == rules.NoPath || !isDir || strings.ContainsAny(first, "*?[{!") {
			continue
		}
		nearest, edits := text.Nearest(first, dirs)
		info, err := os.Stat(filepath.Join(dir, first))
		switch {
		case err == nil && info.Mode().IsRegular() && relative == first+"/":
			c.warn(r.key, "leave out the last slash", "%s matches only directories, and %s is a file", r, first)
		case nearest != "" && edits == 0:
		case anchored && slices.Contains(systemDirs, first) && !strings.HasPrefix(r.Spec, dir+"/"):
			c.warn(r.key, "start an absolute path with two slashes, or write the path from the workdir",
				"%s can match nothing: one slash starts at the workdir, which has no %s", r, first)
		case edits == 1 && len(first) > 3:
			meant := rules.Rule{Tool: r.Tool, Spec: strings.Replace(r.Spec, first, nearest, 1)}
			c.warn(r.key, "did you mean "+meant.String()+"?",
				"%s matches nothing at the top of the workdir, which has %s but no %s", r, nearest, first)
		}
	}
}

// cwd tells `check` and a batch what each start would refuse.
func (c *checker) cwd(dir string) {
	cwd := c.Workdir.Cwd
	if cwd == "" {
		return
	}
	top, _ := filepath.EvalSymlinks(dir)
	target, _ := filepath.EvalSymlinks(filepath.Join(dir, cwd))
	name, _ := filepath.Rel(top, target)
	hidden, by := c.hidden(dir)
	var problem string
	if info, err := os.Stat(target); err != nil || !info.IsDir() {
		problem = "is not a directory in " + dir
	} else if !filepath.IsLocal(name) {
		problem = "leads out of the workdir through a link"
	} else if i, ok := hidden.Match(name); ok {
		problem = "is hidden by " + by[i].String()
	} else {
		return
	}
	c.report(Error, "workdir.cwd", "workdir.cwd: "+cwd+" "+problem, "name a directory that the sandbox sees, from the workdir's top")
}

func (c *checker) instructions(dir string) {
	hidden, by := c.hidden(dir)
	for i, name := range c.Agent.Instructions {
		key := yamlfile.Index("agent.instructions", i)
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			c.warn(key, "name a file relative to the workdir, or give the workdir with -C",
				"the instructions cannot be read: %v", err)
		} else if j, ok := hidden.Match(name); ok {
			c.warn(key, "remove one of the two", "%s is given as instructions, but %s hides it", name, by[j])
		}
	}
}

func (c *checker) hostCommands(dir string) {
	_, err := hooks.New(hooks.Config{Policy: c.Policy, Workdir: dir})
	if mistake, ok := errors.AsType[*policy.Error](err); ok {
		c.found = append(c.found, Finding{Error, mistake.Line, mistake.Message, mistake.Fix})
	}
}

// scriptFirst finds a command line that starts with a program's path.
var scriptFirst = regexp.MustCompile(`^\s*([\w.-]*/[\w./-]+)(\s|$)`)

// scripts looks for the program of a hook or the approver. Without it each call is denied.
func (c *checker) scripts(dir string) {
	beside := dir
	if c.File != "" {
		beside = filepath.Dir(c.File)
	}
	look := func(key, line string, onHost bool) {
		match := scriptFirst.FindStringSubmatch(line)
		if match == nil {
			return
		}
		name := match[1]
		places := []string{filepath.Join(beside, name)}
		switch {
		case onHost && filepath.IsAbs(name):
			places[0] = name
		case filepath.IsAbs(name), !onHost && c.Setup.Run != "":
			return // it is the image's, or the set-up may make it
		case !onHost:
			places = append(places, filepath.Join(dir, c.Workdir.Cwd, name))
		}
		if !slices.ContainsFunc(places, func(place string) bool { _, err := os.Stat(place); return err == nil }) {
			c.warn(key, "name a program, relative to the policy", "%s would fail each time: there is no %s", key, places[0])
		}
	}
	look("permissions.approver", c.Permissions.Approver.Run, true)
	for i, hook := range c.Hooks.Custom {
		look(yamlfile.Index("hooks.custom", i), hook.Run, hook.Where == policy.OnHost)
	}
}

// hidden returns the patterns that hide files, and the rule behind each.
func (c *checker) hidden(dir string) (patterns pathrule.List, by []rule) {
	home, _ := os.UserHomeDir()
	for _, r := range c.deny {
		if pattern, err := pathrule.Parse(r.Spec); r.Access() == rules.Read && err == nil {
			patterns, by = append(patterns, pattern.OnHost(dir, home)), append(by, r)
		}
	}
	return patterns, by
}

// history finds hidden files that only git's history has. A start takes those
// that are still in the workdir out of the history that the sandbox gets.
func (c *checker) history(ctx context.Context, dir string) {
	hidden, by := c.hidden(dir)
	if _, err := os.Lstat(filepath.Join(dir, ".git")); err != nil || len(hidden) == 0 {
		return
	}
	reported := map[int]bool{}
	err := committedPaths(ctx, dir, func(path string) {
		if i, ok := hidden.Match(path); ok && !reported[i] && !isMasked(dir, path, hidden) {
			reported[i] = true
			c.warn(by[i].key, "treat its content as known and replace its secrets, or run on an export that has no .git",
				"%s hides %s, but git's history still shows it to `git log -p`", by[i], path)
		}
	})
	switch {
	case err == nil || len(reported) > 0:
	case ctx.Err() != nil:
		c.warn(by[0].key, "run `sandboxrun check`, which searches all of it",
			"git's history was too long to search for hidden files")
	default:
		c.warn(by[0].key, "see whether `git log` works in the workdir",
			"git's history could not be searched for hidden files: %v", err)
	}
}

func isMasked(dir, path string, hidden pathrule.List) bool {
	for ; path != "."; path = filepath.Dir(path) {
		if _, err := os.Lstat(filepath.Join(dir, path)); err == nil {
			_, masked := hidden.Match(path)
			return masked
		}
	}
	return false
}

func committedPaths(ctx context.Context, dir string, visit func(string)) error {
	// The repository's config may name programs for signatures, diffs and fetches: none of them is run.
	git := exec.CommandContext(ctx, "git", "--git-dir", filepath.Join(dir, ".git"), "-c", "core.fsmonitor=false",
		"log", "--all", "--root", "--format=", "--name-only", "-z", "--diff-filter=A",
		"--no-renames", "--no-show-signature", "--no-ext-diff", "--no-textconv")
	git.Env = []string{"GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=", "GIT_CONFIG_NOSYSTEM=1"}
	out, err := git.StdoutPipe()
	if err != nil {
		return err
	}
	if err := git.Start(); err != nil {
		return err
	}
	for paths := bufio.NewReader(out); ; {
		path, err := paths.ReadString(0)
		if err != nil {
			return git.Wait()
		}
		visit(strings.TrimSuffix(path, "\x00"))
	}
}
