// Package tree scans, copies and compares directory trees. It never follows a
// symbolic link, since the sandbox chooses where those lead.
package tree

import (
	"iter"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
)

// A Tree is what a scan saw.
type Tree struct {
	Root  *Node
	Owner Owner
	// Above are the directories from the top of an enclosing repository down to
	// the root, each with the ignore rules in force where it is an entry.
	Above []Ancestor
}

// An Ancestor is a directory on the way to the root, and its parent's ignore rules.
type Ancestor struct{ Name, Rules string }

// An Owner is a user and a group.
type Owner struct{ UID, GID int }

// A Node is a directory entry.
type Node struct {
	Name string
	Stat
	Link     string
	Children []*Node // sorted by name
	Ignore   *Ignore

	// Closed marks a directory that the scan did not list.
	Closed bool
	// Tracked marks what git's index holds, and the directories above it.
	Tracked bool
	Ignored bool

	// A regular file's content can be had again from the git object whose id's
	// raw bytes are Blob, or from a Store if Saved is not zero.
	Blob  string
	Saved int64
}

// Ignore holds the ignore rules that start in a directory.
type Ignore struct {
	Gitignore string
	// Repository marks the top of one: there Excludes replace the rules from above.
	Repository bool
	Excludes   string
}

// Stat is the part of stat(2) that we use. Times are in nanoseconds.
type Stat struct {
	Mode, Links  uint32
	Size, Blocks int64
	Mtime, Ctime int64
	Inode        Inode
}

// An Inode identifies a file, whatever its names.
type Inode struct{ Device, Number uint64 }

//nolint:unconvert // The fields' types differ between systems.
func statOf(s *unix.Stat_t) Stat {
	return Stat{
		Mode: uint32(s.Mode), Links: uint32(s.Nlink), Size: s.Size, Blocks: s.Blocks,
		Mtime: s.Mtim.Nano(), Ctime: s.Ctim.Nano(), Inode: Inode{uint64(s.Dev), s.Ino},
	}
}

// Lstat describes a path of the host.
func Lstat(path string) (Stat, error) {
	var s unix.Stat_t
	err := unix.Lstat(path, &s)
	return statOf(&s), err
}

// IsDir reports whether n is a directory. Like the other tests of a node's
// type, it is false for nil.
func (n *Node) IsDir() bool { return n != nil && n.Mode&unix.S_IFMT == unix.S_IFDIR }

// IsRegular reports whether n is a regular file.
func (n *Node) IsRegular() bool { return n != nil && n.Mode&unix.S_IFMT == unix.S_IFREG }

// IsLink reports whether n is a symbolic link.
func (n *Node) IsLink() bool { return n != nil && n.Mode&unix.S_IFMT == unix.S_IFLNK }

// Special names the type of a socket, device or pipe, and is "" for all else.
func (n *Node) Special() string {
	switch n.Mode & unix.S_IFMT {
	case unix.S_IFSOCK:
		return "socket"
	case unix.S_IFIFO:
		return "named pipe"
	case unix.S_IFBLK, unix.S_IFCHR:
		return "device"
	}
	return ""
}

// IsGit reports whether git would take this name for its own directory.
func IsGit(name string) bool { return len(name) == 4 && strings.EqualFold(name, ".git") }

// IsGitDir reports whether git would take n for a repository's own directory,
// whatever its name. A shell prompt that runs git there obeys its config.
func (n *Node) IsGitDir() bool {
	var marks GitMarks
	for _, child := range n.Entries() {
		marks |= GitMark(child.Name, child.IsDir())
	}
	return marks.Complete()
}

// GitMarks is a set of the entries by which git recognises its own directory.
type GitMarks uint8

const (
	markHead GitMarks = 1 << iota
	markObjects
	markRefs
)

// GitMark returns what an entry adds to its directory's marks.
func GitMark(name string, dir bool) GitMarks {
	is := func(mark string) bool { return len(name) == len(mark) && strings.EqualFold(name, mark) }
	switch {
	case is("HEAD") && !dir:
		return markHead
	case is("objects"):
		return markObjects
	case is("refs"):
		return markRefs
	case is("commondir"):
		return markObjects | markRefs
	}
	return 0
}

// Complete reports whether the marks are enough for git.
func (m GitMarks) Complete() bool { return m == markHead|markObjects|markRefs }

// Entries returns the children of n, which may be nil.
func (n *Node) Entries() []*Node {
	if n == nil {
		return nil
	}
	return n.Children
}

// HoldsFiles reports whether there is, or could be, more than directories below n.
func (n *Node) HoldsFiles() bool {
	return n.Closed || slices.ContainsFunc(n.Children, func(child *Node) bool { return !child.IsDir() || child.HoldsFiles() })
}

// Child returns the entry of that name, or nil.
func (n *Node) Child(name string) *Node {
	i, ok := slices.BinarySearchFunc(n.Entries(), name, func(c *Node, name string) int {
		return strings.Compare(c.Name, name)
	})
	if !ok {
		return nil
	}
	return n.Children[i]
}

// Find returns the node at a slash-separated path below n, or nil.
func (n *Node) Find(path string) *Node {
	if path == "." {
		return n
	}
	for name := range strings.SplitSeq(path, "/") {
		n = n.Child(name)
	}
	return n
}

// Drop takes the entries for which drop is true out of a directory.
func (n *Node) Drop(drop func(*Node) bool) {
	if n != nil {
		n.Children = slices.DeleteFunc(n.Children, drop)
	}
}

// Join is path.Join for a clean directory, which is "." at the top, and one name.
func Join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}

// Below yields every node below n, parents first, each with the path of its
// directory. path is n's own.
func (n *Node) Below(path string) iter.Seq2[string, *Node] {
	return func(yield func(string, *Node) bool) { n.below(path, yield) }
}

func (n *Node) below(path string, yield func(string, *Node) bool) bool {
	for _, child := range n.Entries() {
		if !yield(path, child) || child.IsDir() && !child.below(Join(path, child.Name), yield) {
			return false
		}
	}
	return true
}

// Usage is the disk space that the entries below n take, apart from what is in
// the directories of skip. Each counts as at least a block, so that empty files
// cannot use up the inodes unnoticed.
func (n *Node) Usage(skip map[string]bool) int64 { return n.usage(".", skip, map[Inode]bool{}) }

func (n *Node) usage(path string, skip map[string]bool, seen map[Inode]bool) int64 {
	const block = 4096
	var total int64
	for _, child := range n.Children {
		size := child.Blocks * 512
		if child.IsRegular() && child.Links > 1 {
			if seen[child.Inode] {
				size = 0
			}
			seen[child.Inode] = true
		}
		total += max(size, block)
		if len(child.Children) > 0 && !skip[Join(path, child.Name)] {
			total += child.usage(Join(path, child.Name), skip, seen)
		}
	}
	return total
}

// Ignores returns the ignore rules that reach the root from above.
func (t *Tree) Ignores() pathrule.Cursor {
	var c pathrule.Cursor
	for _, dir := range t.Above {
		c = c.WithIgnore(dir.Rules)
		if _, ignored := c.Match(dir.Name, true); ignored {
			return pathrule.Cursor{}
		}
		c = c.Enter(dir.Name)
	}
	return c
}

// Ignores adds the rules that start in the directory n to those that reach it.
func (n *Node) Ignores(c pathrule.Cursor) pathrule.Cursor {
	if n == nil || n.Ignore == nil {
		return c
	}
	if n.Ignore.Repository {
		c = pathrule.Cursor{}.WithIgnore(n.Ignore.Excludes)
	}
	return c.WithIgnore(n.Ignore.Gitignore)
}

// SetRepository marks the directory n as the top of a repository.
func (n *Node) SetRepository(excludes string) {
	rules := Ignore{Repository: true, Excludes: excludes}
	if n.Ignore != nil {
		rules.Gitignore = n.Ignore.Gitignore
	}
	n.Ignore = &rules
}

// MarkIgnored sets Ignored on what git would ignore. Tracked must be set already.
func (t *Tree) MarkIgnored() { markIgnored(t.Root, t.Ignores(), false) }

func markIgnored(dir *Node, rules pathrule.Cursor, inIgnored bool) {
	rules = dir.Ignores(rules)
	for _, n := range dir.Children {
		matched := inIgnored
		if !matched && (!n.Tracked || n.IsDir()) {
			_, matched = rules.Match(n.Name, n.IsDir())
		}
		n.Ignored = dir.Ignored || matched && !n.Tracked
		if n.IsDir() {
			markIgnored(n, rules.Enter(n.Name), matched)
		}
	}
}
