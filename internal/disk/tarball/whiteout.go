package tarball

import (
	"errors"
	"os"
	"path"
	"strings"
)

// The OCI image specification's markers: one deletes a sibling, the other all
// its siblings. Both bear only on earlier layers, wherever they stand in theirs.
const (
	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
)

func (u *unpacker) whiteout(dir *directory, marker string) error {
	u.remember(dir.real)
	if marker == opaqueWhiteout {
		return u.eraseAll(dir.Root, dir.real)
	}
	base := strings.TrimPrefix(marker, whiteoutPrefix)
	if base == "" || base == "." || base == ".." {
		return errors.New("the whiteout names no file")
	}
	return u.erase(dir.Root, dir.real, base)
}

// remember notes that this layer holds name, and so its parents.
func (u *unpacker) remember(name string) {
	for ; name != "." && !u.made[name]; name = path.Dir(name) {
		u.made[name] = true
	}
}

// erase removes what earlier layers put at or below base.
func (u *unpacker) erase(dir *os.Root, dirName, base string) error {
	name := path.Join(dirName, base)
	if !u.made[name] {
		return dir.RemoveAll(base)
	}
	if info, err := dir.Lstat(base); err != nil || !info.IsDir() {
		return nil // A skipped device leaves nothing to look into.
	}
	child, err := dir.OpenRoot(base)
	if err != nil {
		return err
	}
	defer child.Close()
	return u.eraseAll(child, name)
}

func (u *unpacker) eraseAll(dir *os.Root, name string) error {
	// Once is enough, and an archive that repeats a marker costs no more.
	if u.erased[name] {
		return nil
	}
	u.erased[name] = true
	names, err := list(dir)
	if err != nil {
		return err
	}
	for _, base := range names {
		if err := u.erase(dir, name, base); err != nil {
			return err
		}
	}
	return nil
}
