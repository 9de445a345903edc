package tree

import "github.com/sandboxrun/sandboxrun/internal/rules/pathrule"

// A Change is a file or link that may differ between two scans. Old or New is
// nil where there was none.
type Change struct {
	Path     string
	Old, New *Node
}

// Untouched reports whether a file is provably as it was. No process can set
// ctime back, so that rests on the clock: where a file system keeps whole
// seconds only, a write could hide within one.
func Untouched(old, now *Node) bool {
	return old != nil && now != nil && old.Stat == now.Stat && old.Ctime%1e9 != 0
}

// Diff lists the files that were touched between two scans, apart from git
// directories, ignored files and the paths in skip. A file that was there
// before is ignored if it was then; a new one, if it is now.
func Diff(before, after *Tree, skip map[string]bool) []Change {
	d := differ{skip: skip}
	d.dir(".", before.Root, after.Root, before.Ignores(), false)
	return d.changes
}

type differ struct {
	skip    map[string]bool
	changes []Change
}

func (d *differ) dir(path string, old, now *Node, rules pathrule.Cursor, ignored bool) {
	if now != nil && old != nil && old.Ignore != nil && old.Ignore.Repository {
		now.SetRepository(old.Ignore.Excludes)
	}
	rules = now.Ignores(rules)
	olds := old.Entries()
	nows := now.Entries()
	for len(olds)+len(nows) > 0 {
		var was, is *Node
		if len(nows) == 0 || len(olds) > 0 && olds[0].Name <= nows[0].Name {
			was = olds[0]
			olds = olds[1:]
		}
		if len(nows) > 0 && (was == nil || was.Name == nows[0].Name) {
			is = nows[0]
			nows = nows[1:]
		}
		if was.IsDir() || !Untouched(was, is) {
			d.entry(path, was, is, rules, ignored)
		}
	}
}

func (d *differ) entry(dir string, was, is *Node, rules pathrule.Cursor, ignored bool) {
	name := nameOf(was, is)
	path := Join(dir, name)
	if IsGit(name) || d.skip[path] || is != nil && is.Closed {
		return
	}
	if !ignored {
		_, ignored = rules.Match(name, is.IsDir())
	}
	change := Change{Path: path, Old: only(was, isFile), New: only(is, isFile)}
	switch {
	case change.Old != nil && change.Old.Ignored:
	case change.Old != nil || change.New != nil && !ignored:
		d.changes = append(d.changes, change)
	}
	was = only(was, (*Node).IsDir)
	is = only(is, (*Node).IsDir)
	if was != nil && !was.Ignored || is != nil && !ignored {
		d.dir(path, was, is, rules.Enter(name), ignored)
	}
}

func nameOf(was, is *Node) string {
	if was != nil {
		return was.Name
	}
	return is.Name
}

func isFile(n *Node) bool { return n.IsRegular() || n.IsLink() }

func only(n *Node, test func(*Node) bool) *Node {
	if test(n) {
		return n
	}
	return nil
}

// Inherit carries over to a later scan what is known about the nodes of an earlier one.
func (t *Tree) Inherit(earlier *Tree) {
	t.Above = earlier.Above
	inherit(t.Root, earlier.Root)
	t.MarkIgnored()
}

func inherit(now, old *Node) {
	now.Tracked = old.Tracked
	if old.Ignore != nil && old.Ignore.Repository {
		now.SetRepository(old.Ignore.Excludes)
	}
	if Untouched(old, now) {
		now.Blob = old.Blob
		now.Saved = old.Saved
	}
	for _, child := range now.Children {
		if was := old.Child(child.Name); was != nil {
			inherit(child, was)
		}
	}
}
