// Package tarball moves directory trees as tar streams. Both directions work
// through an os.Root, so neither a name nor a link leads out of the tree.
//
// It uses only the standard library, since the guest is built from it too.
package tarball

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
)

// Pack writes the directories, regular files and symbolic links under root to w,
// sorted, parents first, with no owners. It follows no link.
//
// If skip is not nil it is asked about each slash-separated name; a skipped
// directory is left out with all that it holds.
func Pack(w io.Writer, root *os.Root, skip func(name string) bool) error {
	p := packer{out: tar.NewWriter(w), skip: skip}
	if err := p.dir(root, ""); err != nil {
		return err
	}
	return p.out.Close()
}

// Stream returns a reader of what write writes. Closing it makes those writes fail.
func Stream(write func(io.Writer) error) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(write(writer)) }()
	return reader
}

type packer struct {
	out  *tar.Writer
	skip func(name string) bool
}

// dir does not use fs.WalkDir, which rejects names that are not UTF-8.
func (p packer) dir(dir *os.Root, prefix string) error {
	names, err := list(dir)
	if err != nil {
		return fmt.Errorf("pack %q: %w", prefix, err)
	}
	for _, base := range names {
		name := path.Join(prefix, base)
		if p.skip != nil && p.skip(name) {
			continue
		}
		child, err := p.entry(dir, base, name)
		if err != nil {
			return fmt.Errorf("pack %q: %w", name, err)
		}
		if child != nil {
			err := p.dir(child, name)
			child.Close()
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// entry writes one entry. If that is a directory it returns it, opened.
func (p packer) entry(dir *os.Root, base, name string) (child *os.Root, err error) {
	if len(name) > maxName {
		return nil, errLongName
	}
	info, err := dir.Lstat(base)
	if err != nil {
		return nil, err
	}
	header := &tar.Header{
		Name:    name,
		Mode:    int64(info.Mode().Perm()),
		ModTime: info.ModTime(),
		Format:  tar.FormatPAX, // The other formats round times to seconds.
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		if err = p.out.WriteHeader(header); err == nil {
			child, err = dir.OpenRoot(base)
		}
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = dir.Readlink(base); err == nil {
			err = p.out.WriteHeader(header)
		}
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		err = p.file(dir, base, header)
	}
	return child, err
}

func (p packer) file(dir *os.Root, base string, header *tar.Header) error {
	// Without O_NONBLOCK, a FIFO put in the file's place would block for ever.
	file, err := dir.OpenFile(base, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(p.out, file, header.Size)
	return err
}

func list(dir *os.Root) ([]string, error) {
	file, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(0)
	slices.Sort(names)
	return names, err
}
