package tarball

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// Source is a tar, or a directory to make one from.
type Source struct {
	// Path is absolute and free of links.
	Path  string
	IsDir bool
	// Stamp changes whenever the name, mode, size or time of a file does.
	Stamp string
}

// Locate examines the file or tree at path, and reads no content.
func Locate(path string) (s Source, err error) {
	if path == "" {
		return s, errors.New("the path is empty")
	}
	if path, err = filepath.Abs(path); err != nil {
		return s, err
	}
	if s.Path, err = filepath.EvalSymlinks(path); err != nil {
		return s, err
	}
	if s.Path == "/" {
		return s, errors.New("that is this machine's own root, with all its secrets")
	}
	sum := sha256.New()
	err = filepath.Walk(s.Path, func(name string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		if s.IsDir = s.IsDir || info.IsDir(); !s.IsDir && !info.Mode().IsRegular() {
			return errors.New("it is not a regular file")
		}
		fmt.Fprintf(sum, "%q %d %d %d\n", name, info.Mode(), info.Size(), info.ModTime().UnixNano())
		return nil
	})
	s.Stamp = fmt.Sprintf("%.16x", sum.Sum(nil))
	return s, err
}
