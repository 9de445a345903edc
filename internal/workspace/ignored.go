package workspace

import (
	"crypto/sha256"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// A move is a file that a patch cannot bring back, and the changed file that seems to have its content.
type move struct {
	From patch.Name `json:"from"`
	To   patch.Name `json:"to"`
}

// A loss is a file that a run deleted or overwrote, and whose content we did not keep.
type loss struct {
	path string
	old  *tree.Node
	// deleted is false if the name is still there, and alone if it lies in an ignored directory.
	deleted, alone bool
}

// Of the ignored files outside ignored directories, such as .env, so many small ones are hashed at the start.
const (
	maxHashed     = 256
	maxHashedSize = 64 << 10
)

type digest = [sha256.Size]byte

// digestOf hashes the first size bytes of a file. It is zero for one that cannot be read.
func digestOf(root *os.Root, name string, size int64) digest {
	file, err := tree.Open(root, name)
	if err != nil {
		return digest{}
	}
	defer file.Close()
	content := make([]byte, size)
	if _, err := io.ReadFull(file, content); err != nil {
		return digest{}
	}
	return sha256.Sum256(content)
}

// hashIgnored lets findMoves know a copy of such a file for certain.
func (w *Workspace) hashIgnored() error {
	root, err := os.OpenRoot(w.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	w.Digests = map[string]digest{}
	var walk func(dir string, n *tree.Node)
	walk = func(dir string, n *tree.Node) {
		for _, child := range n.Children {
			if child.IsDir() && !child.Ignored {
				walk(tree.Join(dir, child.Name), child)
			} else if child.Ignored && child.IsRegular() && child.Size <= maxHashedSize && len(w.Digests) < maxHashed {
				name := tree.Join(dir, child.Name)
				w.Digests[name] = digestOf(root, name, child.Size)
			}
		}
	}
	walk(".", w.Before.Root)
	return nil
}

// lostIgnored adds the ignored files below before that after no longer has as they were.
func lostIgnored(losses []loss, dir string, before, after *tree.Node) []loss {
	if after != nil && after.Closed {
		return losses
	}
	now := after.Entries()
	for i, was := range before.Children {
		if !was.IsDir() && (!was.Ignored || !was.IsRegular()) {
			continue
		}
		var is *tree.Node
		if i < len(now) && now[i].Name == was.Name { // most directories keep their entries
			is = now[i]
		} else {
			is = after.Child(was.Name)
		}
		if was.IsDir() {
			losses = lostIgnored(losses, tree.Join(dir, was.Name), was, is)
		} else if !is.IsRegular() || is.Size != was.Size || is.Mtime != was.Mtime {
			losses = append(losses, loss{tree.Join(dir, was.Name), was, !is.IsRegular(), !before.Ignored})
		}
	}
	return losses
}

// findMoves returns the changes whose undoing could delete the last copy of a lost file.
func (e *ending) findMoves(losses []loss, changes []tree.Change) []move {
	byInode := map[tree.Inode]loss{}
	bySize := map[int64][]loss{}
	for _, l := range losses {
		if l.old.Size > 0 {
			byInode[l.old.Inode] = l
			bySize[l.old.Size] = append(bySize[l.old.Size], l)
		}
	}
	var moves []move
	for _, c := range changes {
		if !c.New.IsRegular() {
			continue
		}
		// A new file often gets the inode of one that was just deleted, but is younger.
		// One that was written at once has the same time for its birth and its last change.
		if l, ok := byInode[c.New.Inode]; ok && birthOf(filepath.Join(e.Dir, c.Path)) <= l.old.Ctime {
			moves = append(moves, move{patch.Name(l.path), patch.Name(c.Path)})
			continue
		}
		for _, l := range bySize[c.New.Size] {
			if e.seemsCopy(l, c) {
				moves = append(moves, move{patch.Name(l.path), patch.Name(c.Path)})
				break
			}
		}
	}
	return moves
}

// seemsCopy judges a changed file that has the size of a lost one.
func (e *ending) seemsCopy(l loss, c tree.Change) bool {
	if known := e.Digests[l.path]; known != (digest{}) {
		onlyGrew := !l.deleted && known == digestOf(e.root, l.path, l.old.Size)
		return !onlyGrew && known == digestOf(e.root, c.Path, l.old.Size)
	}
	// Among the many files of a package folder, some file has any size.
	return l.old.Mtime == c.New.Mtime || c.Old == nil && (l.alone || path.Base(c.Path) == l.old.Name)
}

// noteLosses tells the user, and a later apply --reverse, what taking the patch back cannot restore.
func (e *ending) noteLosses(o *origin, result patch.Result) {
	losses := lostIgnored(nil, ".", e.Before.Root, e.after.Root)
	example := ""
	for _, l := range losses {
		if l.deleted {
			o.DeletedIgnored++
		}
		if l.deleted && (example == "" || l.alone) {
			example = l.path
		}
	}
	if o.DeletedIgnored > 0 {
		e.warn("the run deleted or moved %d git-ignored file(s), such as %s, which the patch cannot bring back",
			o.DeletedIgnored, example)
	}
	for _, omitted := range result.Omitted {
		if omitted.Old.IsRegular() {
			losses = append(losses, loss{path: omitted.Path, old: omitted.Old, alone: true})
		}
	}
	o.Moved = e.findMoves(losses, result.Held)
}
