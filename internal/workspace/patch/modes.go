package patch

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"syscall"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// A Mode holds what a patch cannot: the permissions of a file or directory before and after a run.
type Mode struct {
	Path Name `json:"path"`
	// Before and After are the type and permission bits of stat(2), or 0 where there was neither.
	Before uint32 `json:"before"`
	After  uint32 `json:"after"`
}

// A Name is a path that survives JSON even if it is not UTF-8.
type Name string

// MarshalText implements encoding.TextMarshaler.
func (n Name) MarshalText() ([]byte, error) {
	quoted := strconv.Quote(string(n))
	return []byte(quoted[1 : len(quoted)-1]), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Name) UnmarshalText(text []byte) error {
	name, err := strconv.Unquote(`"` + string(text) + `"`)
	*n = Name(name)
	return err
}

func wasFile(mode uint32) bool     { return mode&syscall.S_IFMT == syscall.S_IFREG }
func wasDir(mode uint32) bool      { return mode&syscall.S_IFMT == syscall.S_IFDIR }
func isPrivate(mode uint32) bool   { return mode != 0 && mode&0o077 == 0 }
func perm(mode uint32) fs.FileMode { return fs.FileMode(mode).Perm() }

// Modes returns, parents first, what is needed beside the patch of touched to take it back exactly.
func Modes(before, after *tree.Node, touched []tree.Change, skip map[string]bool) []Mode {
	paths := map[string]bool{}
	for _, change := range touched {
		paths[change.Path] = true
		// Applying makes and removes the directories above a file that comes or goes.
		for dir := path.Dir(change.Path); dir != "." && (change.Old == nil || change.New == nil); dir = path.Dir(dir) {
			paths[dir] = true
		}
	}
	addChangedDirs(paths, ".", before, after, skip)
	var modes []Mode
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		m := Mode{Path: Name(name), Before: bitsOf(before.Find(name)), After: bitsOf(after.Find(name))}
		if wasDir(m.Before) || wasDir(m.After) || m.Before != m.After && (m.Before != 0 || isPrivate(m.After)) {
			modes = append(modes, m)
		}
	}
	return modes
}

func bitsOf(n *tree.Node) uint32 {
	if !n.IsRegular() && !n.IsDir() {
		return 0
	}
	return n.Mode & (syscall.S_IFMT | 0o777)
}

func addChangedDirs(paths map[string]bool, dir string, before, after *tree.Node, skip map[string]bool) {
	for _, is := range after.Entries() {
		if is.IsDir() && !before.Child(is.Name).IsDir() {
			addNewDirs(paths, tree.Join(dir, is.Name), is)
		}
	}
	for _, was := range before.Children {
		if !was.IsDir() || was.Ignored || was.Closed {
			continue
		}
		name := tree.Join(dir, was.Name)
		is := after.Child(was.Name)
		if skip[name] || is != nil && is.Closed {
			continue
		}
		if bitsOf(was) != bitsOf(is) {
			paths[name] = true
		}
		addChangedDirs(paths, name, was, is, skip)
	}
}

// addNewDirs adds those without files, but not among the ignored files, which are not ours to take back.
func addNewDirs(paths map[string]bool, dir string, n *tree.Node) {
	if !paths[dir] && n.HoldsFiles() {
		return
	}
	paths[dir] = true
	for _, child := range n.Children {
		if child.IsDir() {
			addNewDirs(paths, tree.Join(dir, child.Name), child)
		}
	}
}

// ofFile returns the permissions for the file that replaces old, which may be
// nil. Unless they are exact, the umask narrows them. Going forward, the
// sandbox's choice can only close a file to others; going back, what the user
// has closed since stays closed.
func (m Mode) ofFile(old fs.FileInfo, reverse bool) (permissions fs.FileMode, exact bool) {
	replaces := old != nil && old.Mode().IsRegular()
	switch {
	case reverse && wasFile(m.Before) && replaces:
		closedSince := perm(m.After) &^ old.Mode() & 0o666
		return perm(m.Before) &^ closedSince, true
	case reverse && wasFile(m.Before):
		return perm(m.Before), true
	case replaces && !reverse && wasFile(m.Before) && wasFile(m.After):
		closedByRun := perm(m.Before&^m.After) & 0o066
		return old.Mode().Perm() &^ closedByRun, true
	case replaces:
		return old.Mode().Perm(), true
	case !reverse && isPrivate(m.After):
		return 0o600, false
	}
	return 0o666, false
}

// ofDir is ofFile for a new directory. It stays open to its owner until restoreModes.
func (m Mode) ofDir(reverse bool) (permissions fs.FileMode, exact bool) {
	switch {
	case reverse && wasDir(m.Before):
		return perm(m.Before) | 0o700, true
	case !reverse && isPrivate(m.After):
		return 0o700, false
	}
	return 0o777, false
}

// withMode makes permissions agree with git's mode of the file.
func withMode(permissions fs.FileMode, mode string) fs.FileMode {
	switch {
	case modeOf(false, uint32(permissions)) == mode:
		return permissions
	case mode == git.ModeExecutable:
		return permissions | permissions&0o444>>2
	}
	return permissions &^ 0o111
}

// restoreModes makes the directories that are missing, removes the run's if they are empty, and gives
// their earlier permissions to the paths that are as the run left them. It returns what it changed.
func restoreModes(root *os.Root, modes []Mode) (restored []string, err error) {
	for _, m := range modes {
		if name := string(m.Path); wasDir(m.Before) && !exists(root, name) && isDir(root, path.Dir(name)) {
			if err := mkdir(root, name, perm(m.Before)|0o700, true); err != nil {
				return restored, err
			}
			restored = append(restored, name)
		}
	}
	// Children come first, since a directory may lose the permission to reach them.
	for _, m := range slices.Backward(modes) {
		info, _ := lstat(root, string(m.Path)) // what cannot be seen is not as the run left it
		if info != nil && info.IsDir() && wasDir(m.After) && !wasDir(m.Before) && root.Remove(string(m.Path)) == nil {
			restored = append(restored, string(m.Path))
			continue
		}
		if info == nil || info.Mode().Perm() == perm(m.Before) || !m.isDue(info) {
			continue
		}
		if err := chmod(root, string(m.Path), perm(m.Before)); err != nil {
			return restored, err
		}
		restored = append(restored, string(m.Path))
	}
	slices.Sort(restored)
	return slices.Compact(restored), nil
}

func (m Mode) isDue(info fs.FileInfo) bool {
	now := info.Mode().Perm()
	if info.IsDir() {
		return wasDir(m.Before) && (now == perm(m.Before)|0o700 || wasDir(m.After) && now == perm(m.After))
	}
	return info.Mode().IsRegular() && wasFile(m.Before) && wasFile(m.After) && now == perm(m.After)
}

// chmod keeps the setgid and sticky bits of a directory.
func chmod(root *os.Root, name string, permissions fs.FileMode) error {
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	if info.IsDir() {
		permissions |= info.Mode() & (fs.ModeSetgid | fs.ModeSticky)
	}
	return root.Chmod(name, permissions)
}
