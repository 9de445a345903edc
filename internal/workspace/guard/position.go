package guard

import (
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

type cursors [lists]pathrule.Cursor

// A position is the state of all rules at one directory.
type position struct {
	plan *Plan
	path string
	// old is the directory before the run, or nil. Only its ignore rules count:
	// the sandbox could rewrite them to get out from under a pattern.
	old     *tree.Node
	ignores pathrule.Cursor
	// afterwards is set when judging what the sandbox made.
	afterwards bool

	cursors cursors
	lifting pathrule.Cursor
	lifted  bool
	// partial is a built-in rule that covers this directory except for something lifted in it.
	partial *Rule
	// foreign directories are ignored by git or hold packages.
	foreign bool
}

func (p *Plan) top(afterwards bool) position {
	at := position{
		plan: p, path: ".", old: p.before.Root, ignores: p.before.Root.Ignores(p.before.Ignores()),
		afterwards: afterwards, lifting: p.set.lifted.Start(),
	}
	for list, patterns := range p.set.patterns {
		at.cursors[list] = patterns.Start()
	}
	at.graft()
	return at
}

// graft adds the patterns that reach this directory through a symbolic link.
func (at *position) graft() {
	for _, extra := range at.plan.grafts[at.path] {
		for list := range extra {
			at.cursors[list] = at.cursors[list].Join(extra[list])
		}
	}
}

func (at *position) isLifted(name string, dir bool) bool {
	if at.lifted {
		return true
	}
	_, ok := at.lifting.Match(name, dir)
	return ok
}

func (at *position) applies(rule *Rule, name string, dir bool) bool {
	return rule != nil && (!rule.Existing || !at.afterwards) && (!rule.Builtin || !at.isLifted(name, dir))
}

// match returns the strongest rule that names an entry, or nil.
func (at *position) match(name string, dir bool) *Rule {
	for list := range at.cursors {
		if i, ok := at.cursors[list].Match(name, dir); ok && at.applies(at.plan.set.rules[list][i], name, dir) {
			return at.plan.set.rules[list][i]
		}
	}
	if at.applies(at.partial, name, dir) {
		return at.partial
	}
	return nil
}

// through returns a rule that would lead through an entry if that were a directory.
func (at *position) through(name string) *Rule {
	for list := range at.cursors {
		if i, ok := at.cursors[list].Through(name); ok && at.applies(at.plan.set.rules[list][i], name, true) {
			return at.plan.set.rules[list][i]
		}
	}
	return nil
}

// enter moves to a subdirectory, which rule names unless it is nil. It returns
// the rule again if that covers the directory whole.
func (at *position) enter(name string, rule *Rule) (position, *Rule) {
	next := *at
	next.path = tree.Join(at.path, name)
	next.old = at.old.Child(name)
	next.ignores = next.old.Ignores(at.ignores.Enter(name))
	next.lifted = at.isLifted(name, true)
	next.lifting = at.lifting.Enter(name)
	next.partial = nil
	if rule != nil && rule.Builtin {
		if _, lifts := next.lifting.Anchored().Pending(); lifts {
			next.partial = rule
			rule = nil
		}
	}
	foreign := !at.foreign && at.isForeign(name, next.old)
	next.foreign = at.foreign || foreign
	for list, cursor := range at.cursors {
		next.cursors[list] = cursor.Enter(name)
		// A secret stays hidden wherever it lies.
		if foreign && (list != userHide || at.afterwards) {
			next.cursors[list] = next.cursors[list].Anchored()
		}
	}
	next.graft()
	return next, rule
}

func (at *position) isForeign(name string, old *tree.Node) bool {
	packages := slices.Contains(packageDirs, name)
	if old.IsDir() {
		return old.Ignored || packages && (at.afterwards || !old.Tracked)
	}
	_, ignored := at.ignores.Match(name, true)
	return ignored || packages
}

// ProjectFiles returns the files and links of a scan whose name one of the patterns
// matches, apart from those in ignored directories and among packages.
func (p *Plan) ProjectFiles(t *tree.Tree, names pathrule.List) []string {
	var found []string
	cursor := names.Start()
	var visit func(at position, dir *tree.Node)
	visit = func(at position, dir *tree.Node) {
		for _, n := range dir.Children {
			if !n.IsDir() {
				if _, ok := cursor.Match(n.Name, false); ok {
					found = append(found, tree.Join(at.path, n.Name))
				}
			} else if inside, _ := at.enter(n.Name, nil); !inside.foreign && !tree.IsGit(n.Name) {
				visit(inside, n)
			}
		}
	}
	visit(p.top(true), t.Root)
	return found
}
