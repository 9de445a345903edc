package tree

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
)

// The functions here make new trees, and leave those that they are given as they are.

// IgnoredParts returns the outermost paths that git ignores whole: files, and
// directories in which it would ignore any new file too.
func (t *Tree) IgnoredParts() []string { return ignoredParts(nil, t.Root, ".", t.Ignores()) }

func ignoredParts(parts []string, dir *Node, path string, rules pathrule.Cursor) []string {
	rules = dir.Ignores(rules)
	for _, n := range dir.Children {
		switch {
		case IsGit(n.Name), !n.Ignored && !n.IsDir():
		case n.Ignored || ignoresItself(n, rules.Enter(n.Name)):
			parts = append(parts, Join(path, n.Name))
		default:
			parts = ignoredParts(parts, n, Join(path, n.Name), rules.Enter(n.Name))
		}
	}
	return parts
}

// ignoresItself is true under a rule such as "dir/*", and of a .venv, whose own .gitignore says "*".
func ignoresItself(dir *Node, rules pathrule.Cursor) bool {
	if len(dir.Children) == 0 || slices.ContainsFunc(dir.Children, func(n *Node) bool { return !n.Ignored }) {
		return false
	}
	_, all := dir.Ignores(rules).Match("\x00", false) // only a bare wildcard matches a name that no file can have
	return all
}

// Paths is a set of paths, each with all that lies below it.
type Paths struct {
	// is maps each path to true, and the directories on the way to one to false.
	is map[string]bool
}

// NewPaths returns the set of names.
func NewPaths(names []string) Paths {
	p := Paths{map[string]bool{}}
	for _, name := range names {
		p.is[name] = true
		for dir := path.Dir(name); !p.reaches(dir); dir = path.Dir(dir) {
			p.is[dir] = false
		}
	}
	return p
}

func (p Paths) reaches(name string) bool {
	_, ok := p.is[name]
	return ok
}

// Covers reports whether name is one of the paths, or lies below one.
func (p Paths) Covers(name string) bool {
	for name != "." && !p.is[name] {
		name = path.Dir(name)
	}
	return p.is[name]
}

func (t *Tree) withRoot(root *Node) *Tree { return &Tree{Root: root, Owner: t.Owner, Above: t.Above} }

// rebuild returns a directory like n, whose children are what each returns, unless that is nil.
func (n *Node) rebuild(path string, each func(string, *Node) *Node) *Node {
	dir := *n
	dir.Children = nil
	for _, child := range n.Children {
		if kept := each(Join(path, child.Name), child); kept != nil {
			dir.Children = append(dir.Children, kept)
		}
	}
	return &dir
}

// Without returns the tree less these paths.
func (t *Tree) Without(paths Paths) *Tree {
	var visit func(string, *Node) *Node
	visit = func(name string, n *Node) *Node {
		switch {
		case paths.is[name]:
			return nil
		case paths.reaches(name):
			return n.rebuild(name, visit)
		}
		return n
	}
	return t.withRoot(t.Root.rebuild(".", visit))
}

// Only returns the tree of these paths and the directories on the way to them.
func (t *Tree) Only(paths Paths) *Tree {
	var visit func(string, *Node) *Node
	visit = func(name string, n *Node) *Node {
		switch {
		case paths.is[name]:
			return n
		case paths.reaches(name):
			return n.rebuild(name, visit)
		}
		return nil
	}
	return t.withRoot(t.Root.rebuild(".", visit))
}

// Outline returns a tree that shares no node with t, and that lists nothing but keep inside the folders.
func (t *Tree) Outline(folders, keep Paths) *Tree {
	var whole, inside, outside func(string, *Node) *Node
	whole = func(name string, n *Node) *Node { return n.rebuild(name, whole) }
	inside = func(name string, n *Node) *Node {
		switch {
		case keep.is[name]:
			return whole(name, n)
		case keep.reaches(name):
			return n.rebuild(name, inside)
		}
		return nil
	}
	outside = func(name string, n *Node) *Node {
		switch {
		case keep.is[name]:
			return whole(name, n)
		case folders.is[name]:
			return n.rebuild(name, inside)
		}
		return n.rebuild(name, outside)
	}
	return t.withRoot(outside(".", t.Root))
}

// Over returns the tree that an overlay shows of t on top of lower.
func (t *Tree) Over(lower *Tree) *Tree { return t.withRoot(t.Root.Over(lower.Root)) }

// Over returns what an overlay shows of n on top of lower. Either may be nil.
func (n *Node) Over(lower *Node) *Node {
	switch {
	case n == nil:
		return lower
	case n.Mode&unix.S_IFMT == unix.S_IFCHR: // overlayfs's mark for what was deleted
		return nil
	case !n.IsDir() || n.Closed:
		return n
	}
	dir := n.rebuild(".", func(_ string, child *Node) *Node { return child.Over(lower.Child(child.Name)) })
	for _, child := range lower.Entries() {
		if n.Child(child.Name) == nil {
			dir.Children = append(dir.Children, child)
		}
	}
	slices.SortFunc(dir.Children, func(a, b *Node) int { return strings.Compare(a.Name, b.Name) })
	if n.Child(".gitignore") == nil && dir.Ignore == nil && lower != nil {
		dir.Ignore = lower.Ignore
	}
	return dir
}
