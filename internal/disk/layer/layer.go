// Package layer describes the files that we add on top of an image.
package layer

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

// Layer is a list of entries, parents first.
type Layer []Entry

// Entry is a directory, a symbolic link, or a file with Data or a Source.
type Entry struct {
	// Path is absolute.
	Path     string
	Mode     int64
	UID, GID int
	Dir      bool
	// Opaque makes a directory hide all that the image has in it.
	Opaque bool
	Link   string
	Data   []byte
	// Source is a file on the host.
	Source string
	// Tree is a directory on the host that holds only Path, a name at the top, and that
	// never changes. It replaces what the image has there. Such an entry has a layer to itself.
	Tree string
}

// Sharing says what an engine may store for many sandboxes, where others can read it.
type Sharing struct {
	Dirs []SharedDir
	// Secrets are values that must not be stored.
	Secrets []string
}

// SharedDir is a directory of the host from which the bind on Target got files. None of those changes.
type SharedDir struct {
	Dir, Target string
	// Except holds the paths in it that must not be stored.
	Except map[string]bool
}

// Tree returns the layer's entry, if that is a tree.
func (l Layer) Tree() (Entry, bool) {
	if len(l) == 1 && l[0].Tree != "" {
		return l[0], true
	}
	return Entry{}, false
}

// Key names the result of putting l on top of what parent names. A Source
// counts by its path, size and time: the CLI is too large to hash on each start.
func (l Layer) Key(parent string) (string, error) {
	sum := sha256.New()
	fmt.Fprintln(sum, parent)
	for _, e := range l {
		fmt.Fprintf(sum, "%q %o %d %d %t %t %q %q %q\n", e.Path, e.Mode, e.UID, e.GID, e.Dir, e.Opaque, e.Link, e.Source+e.Tree, e.Data)
		if e.Source == "" {
			continue
		}
		info, err := os.Stat(e.Source)
		if err != nil {
			return "", err
		}
		fmt.Fprintln(sum, info.Size(), info.ModTime().UnixNano())
	}
	return fmt.Sprintf("%.16x", sum.Sum(nil)), nil
}

// WriteTar writes l as an archive to extract over the image. An opaque
// directory comes first as a file, which makes an extractor remove the old one.
func (l Layer) WriteTar(w io.Writer) error {
	archive := tar.NewWriter(w)
	if tree, ok := l.Tree(); ok {
		root, err := os.OpenRoot(tree.Tree)
		if err != nil {
			return err
		}
		defer root.Close()
		if err := (Entry{Path: tree.Path}).Write(archive); err != nil {
			return err
		}
		return tarball.Pack(w, root, nil)
	}
	for _, e := range l {
		if e.Opaque {
			if err := (Entry{Path: e.Path}).Write(archive); err != nil {
				return err
			}
		}
		if err := e.Write(archive); err != nil {
			return err
		}
	}
	return archive.Close()
}

// Write adds an entry that is no tree to an archive.
func (e Entry) Write(archive *tar.Writer) error {
	header := &tar.Header{Name: strings.TrimPrefix(e.Path, "/"), Mode: e.Mode, Uid: e.UID, Gid: e.GID, Size: int64(len(e.Data))}
	content := io.Reader(strings.NewReader(string(e.Data)))
	switch {
	case e.Dir:
		header.Typeflag = tar.TypeDir
		header.Name += "/"
	case e.Link != "":
		header.Typeflag = tar.TypeSymlink
		header.Linkname = e.Link
	case e.Source != "":
		f, err := os.Open(e.Source)
		if err != nil {
			return err
		}
		defer f.Close()
		info, err := f.Stat()
		if err != nil {
			return err
		}
		header.Size = info.Size()
		content = f
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err := io.Copy(archive, content)
	return err
}
