// Package guard decides which paths of a workdir are protected: before a run,
// so that mounts can hold them, and after it, to find what no mount could stop.
// It works on scans and touches no file.
package guard

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// A Spec is all that protects one workdir.
type Spec struct {
	Rules []Rule
	// Unprotect holds the patterns that lift built-in rules.
	Unprotect []string
	// Workdir and Home are paths of the host.
	Workdir, Home string
}

// A Rule protects what its Pattern matches, or else the one Path, or else every name of Inode.
type Rule struct {
	Pattern string
	Path    string
	Inode   tree.Inode
	// Name is the rule as messages give it.
	Name string
	// Hide makes the paths unreadable, besides read-only.
	Hide bool
	// Builtin rules can be lifted.
	Builtin bool
	// Existing limits the rule to what is there before the run.
	Existing bool
}

// Builtin returns the rules that hold without a policy. Those for the top of the
// workdir hold at the top of each of the nested repositories too.
func Builtin(nested ...string) []Rule {
	rules := []Rule{
		// One mount keeps task files out of it, and lets the editor save them. A
		// project template may still bring a new one, with its list of extensions.
		{Pattern: ".vscode/", Name: "the built-in protection of .vscode/", Builtin: true, Existing: true},
		{Pattern: ".git-credentials", Name: "the built-in protection of git's credentials", Builtin: true, Hide: true},
	}
	for _, pattern := range pathrule.Protected() {
		rules = append(rules, Rule{Pattern: pattern, Name: "the built-in protection of " + pattern, Builtin: true})
		if rule := rules[len(rules)-1]; strings.HasPrefix(pattern, "/") {
			for _, dir := range nested {
				rule.Pattern = "/" + strings.Map(literal, dir) + pattern
				rules = append(rules, rule)
			}
		}
	}
	return rules
}

// literal replaces what a pattern would not take as itself by a wildcard that matches it.
func literal(r rune) rune {
	if unicode.IsControl(r) || r == unicode.ReplacementChar || strings.ContainsRune(`*[]{}\`, r) {
		return '?'
	}
	return r
}

// The rules that no pattern expresses.
var (
	gitRule    = &Rule{Name: "the built-in protection of git directories", Builtin: true}
	gitSecret  = &Rule{Name: gitRule.Name, Builtin: true, Hide: true}
	setuidRule = &Rule{Name: "the built-in protection of setuid programs"}
	closedRule = &Rule{Name: "a directory that could not be scanned", Hide: true}
)

var (
	// dependencyDirs hold other people's code.
	dependencyDirs = []string{
		"node_modules", "bower_components", ".yarn", ".pnpm-store", "vendor", "Pods", "site-packages", "dist-packages", ".venv", ".tox",
	}
	// packageDirs are filled by package managers and compilers. They count as
	// ignored even where no .gitignore says so.
	packageDirs = append([]string{".bundle", ".terraform", "__pycache__", ".gradle", ".m2", ".cargo"}, dependencyDirs...)
)

// Rules are matched in four lists, the strongest first.
const (
	userHide = iota
	builtinHide
	userEdit
	builtinEdit
	lists
)

func (r *Rule) list() int {
	list := userEdit
	if r.Hide {
		list = userHide
	}
	if r.Builtin {
		list++
	}
	return list
}

type ruleSet struct {
	patterns [lists]pathrule.List
	rules    [lists][]*Rule
	lifted   pathrule.List
	inodes   map[tree.Inode]*Rule
}

func compile(spec Spec) (*ruleSet, error) {
	s := &ruleSet{inodes: map[tree.Inode]*Rule{}}
	// The last match wins, and after the run an Existing rule must not mask another.
	rules := slices.Clone(spec.Rules)
	slices.SortStableFunc(rules, func(a, b Rule) int { return rank(b.Existing) - rank(a.Existing) })
	for _, rule := range rules {
		switch {
		case rule.Pattern != "":
			pattern, err := pathrule.Parse(rule.Pattern)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", rule.Name, err)
			}
			s.add(pattern.OnHost(spec.Workdir, spec.Home), &rule)
		case rule.Path != "":
			s.add(pathrule.Exact(rule.Path), &rule)
		default:
			s.inodes[rule.Inode] = &rule
		}
	}
	for _, text := range spec.Unprotect {
		pattern, err := pathrule.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("workdir.unprotect: %s: %w", text, err)
		}
		s.lifted = append(s.lifted, pattern.OnHost(spec.Workdir, spec.Home))
	}
	return s, nil
}

func rank(b bool) int {
	if b {
		return 1
	}
	return 0
}

func (s *ruleSet) add(pattern pathrule.Pattern, rule *Rule) {
	list := rule.list()
	s.patterns[list] = append(s.patterns[list], pattern)
	s.rules[list] = append(s.rules[list], rule)
}
