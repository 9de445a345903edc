package workspace

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/scripts"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
	"github.com/sandboxrun/sandboxrun/policy"
)

const keyRule = "a key of the runner's"

// spec gathers what the policy, the repositories and our defaults protect.
func (s *survey) spec(p *policy.Policy) guard.Spec {
	var nested []string
	for _, r := range s.repos {
		if n := s.tree.Root.Find(r.Path); r.Path != "." && n != nil && !n.Ignored {
			nested = append(nested, r.Path)
		}
	}
	spec := guard.Spec{Rules: guard.Builtin(nested...), Unprotect: p.Workdir.Unprotect, Workdir: s.dir, Home: homeDir()}
	add := func(rule guard.Rule, paths ...string) {
		for _, path := range paths {
			spec.Rules = append(spec.Rules, s.locate(rule, path)...)
		}
	}
	addCommand := func(rule guard.Rule, line string, dirs ...string) {
		spec.Rules = append(spec.Rules, s.commandRules(rule, line, shellIn(p, dirs...))...)
	}
	for _, deny := range p.Permissions.Deny {
		// Validate has refused a rule that does not parse.
		if rule, err := rules.Parse(deny.Rule); err == nil && rule.Access() != rules.NoPath {
			spec.Rules = append(spec.Rules, guard.Rule{Pattern: rule.Spec, Name: deny.Rule, Hide: rule.Access() == rules.Read})
		}
	}
	add(guard.Rule{Name: keyRule, Hide: true}, s.keys...)
	for _, name := range s.excluded {
		spec.Rules = append(spec.Rules, guard.Rule{Path: name, Name: "sandboxrun's own directory", Hide: true})
	}
	for _, name := range s.mounts {
		spec.Rules = append(spec.Rules, guard.Rule{Path: name, Name: "another mount", Hide: true})
	}
	for _, name := range slices.Sorted(maps.Keys(s.brokenGit)) {
		spec.Rules = append(spec.Rules, guard.Rule{Path: name, Name: "a .git that is no repository", Hide: true})
	}
	for _, e := range s.exposures {
		rule := guard.Rule{Name: "the built-in protection of git's hooks and configuration", Builtin: true}
		add(rule, e.Paths...)
		for _, command := range e.Commands {
			addCommand(rule, command, e.Dir)
		}
		rule.Hide = true
		add(rule, e.Secrets...)
	}

	rule := guard.Rule{Name: "the built-in protection of the policy and its scripts", Builtin: true}
	cwd := startDir(s.tree, s.dir, p)
	dirs := slices.Compact([]string{s.dir, cwd})
	if p.File != "" {
		dirs = append(dirs, filepath.Dir(p.File))
	}
	add(rule, p.File, p.Agent.OutputSchema)
	addCommand(rule, p.Permissions.Approver.Run, dirs...)
	for _, hook := range p.Hooks.Custom {
		addCommand(rule, hook.Run, dirs...)
	}
	for _, floor := range p.Floors() {
		// No unprotect lifts this one.
		held := guard.Rule{Name: "the protection of the floor and its scripts"}
		add(held, floor.File)
		for _, hook := range floor.Hooks.Custom {
			addCommand(held, hook.Run, s.dir, cwd, filepath.Dir(floor.File))
		}
		held.Existing = true
		addCommand(held, floor.Hooks.Gate.Run, startDir(s.tree, s.dir, floor))
	}
	// A gate may run what the agent is to write, or what its own build makes.
	rule.Existing = true
	addCommand(rule, p.Hooks.Gate.Run, cwd)
	return spec
}

// commandRules protects the scripts that a command line runs. Those that it names itself are
// protected even if they do not exist yet, unless rule is only for what exists.
func (s *survey) commandRules(rule guard.Rule, line string, shell rules.Shell) []guard.Rule {
	dir := scripts.Workdir{Dir: s.dir, Files: s.files, Tree: s.tree}
	if s.snapshot != nil {
		dir.Elsewhere = holding(s.parts, s.snapshot.Files())
	}
	found := scripts.Find(dir, line, shell)
	var protecting []guard.Rule
	if !rule.Existing {
		for _, path := range found.Named {
			protecting = append(protecting, s.locate(rule, path)...)
		}
	}
	rule.Existing = true
	for _, path := range found.Existing {
		protecting = append(protecting, s.locate(rule, path)...)
	}
	return protecting
}

// shellIn describes the shell that runs a command of the policy in any of dirs.
func shellIn(p *policy.Policy, dirs ...string) rules.Shell {
	shell := rules.Shell{Env: []string{"HOME=" + homeDir()}, Dirs: dirs}
	for name, value := range p.Env.Set {
		shell.Env = append(shell.Env, name+"="+value)
	}
	return shell
}

// locate returns the rules that protect a path of the host under each name that it has in the workdir.
func (s *survey) locate(rule guard.Rule, path string) []guard.Rule {
	if path == "" {
		return nil
	}
	if name, ok := guard.Relative(s.dir, path); ok {
		path = filepath.Join(s.dir, name)
	}
	var found []guard.Rule
	spellings := spellings(path)
	for _, spelling := range spellings {
		name, ok := guard.Within(s.dir, spelling)
		named := rule
		switch {
		case !ok || slices.ContainsFunc(strings.Split(name, "/"), tree.IsGit):
			continue
		case name == ".": // core.hooksPath is the workdir itself
			named.Pattern = "/{pre-*,post-*,*-msg,*-validate,reference-transaction,fsmonitor-watchman}"
		default:
			named.Path = name
		}
		found = append(found, named)
	}
	if stat, err := tree.Lstat(spellings[len(spellings)-1]); err == nil && stat.Links > 1 {
		if n := (&tree.Node{Stat: stat}); n.IsRegular() {
			rule.Inode = stat.Inode
			found = append(found, rule)
		}
	}
	return found
}

// spellings returns path, and what it becomes as each link in it is replaced by
// its target. Unlike filepath.EvalSymlinks it needs no part of it to exist.
func spellings(path string) []string {
	const maxHops = 40
	all := []string{filepath.Clean(path)}
	for len(all) < maxHops {
		link, next := firstLink(all[len(all)-1])
		if link == "" {
			break
		}
		all = append(all, next)
	}
	return all
}

// firstLink returns the first symbolic link in an absolute path, or "", and the path with that link replaced.
func firstLink(path string) (link, replaced string) {
	names := strings.Split(path, "/")
	for i := 2; i <= len(names); i++ {
		link := strings.Join(names[:i], "/")
		if target, err := os.Readlink(link); err == nil {
			if !filepath.IsAbs(target) {
				target = filepath.Join(filepath.Dir(link), target)
			}
			return link, filepath.Join(target, filepath.Join(names[i:]...))
		}
	}
	return "", ""
}
