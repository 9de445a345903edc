package guard

import "github.com/sandboxrun/sandboxrun/internal/workspace/tree"

// A Change is a file that differs after the run, though a mount was to hold it.
type Change struct {
	Path string
	Hold Hold
}

// Compare returns the first changed file of each protected path. before is the
// scan of what the sandbox got. A hidden directory is not listed, and so not compared.
func (p *Plan) Compare(before, after *tree.Tree, onCopy bool) []Change {
	var changes []Change
	for _, hold := range p.Holds {
		if name := firstChange(hold.Path, before.Root.Find(hold.Path), after.Root.Find(hold.Path), onCopy); name != "" {
			changes = append(changes, Change{name, hold})
		}
	}
	return changes
}

func firstChange(name string, old, now *tree.Node, onCopy bool) string {
	if !old.IsDir() || !now.IsDir() {
		if differs(old, now, onCopy) {
			return name
		}
		return ""
	}
	if old.Closed || now.Closed {
		return ""
	}
	for _, dir := range []*tree.Node{old, now} {
		for _, n := range dir.Children {
			if tree.IsGit(n.Name) || dir == now && old.Child(n.Name) != nil {
				continue
			}
			if changed := firstChange(tree.Join(name, n.Name), old.Child(n.Name), now.Child(n.Name), onCopy); changed != "" {
				return changed
			}
		}
	}
	return ""
}

func differs(old, now *tree.Node, onCopy bool) bool {
	switch {
	case old.IsLink() && now.IsLink():
		return old.Link != now.Link
	case !old.IsRegular() || !now.IsRegular():
		return old.IsRegular() || now.IsRegular() || old.IsDir() || now.IsDir() || old.IsLink() || now.IsLink()
	case onCopy: // one that was shipped comes back as new files, with whole seconds
		return old.Size != now.Size || old.Mtime/1e9 != now.Mtime/1e9
	}
	// No process can set ctime back, but a new hard link moves it too.
	return old.Size != now.Size || old.Mtime != now.Mtime || old.Ctime != now.Ctime && old.Links == now.Links
}
