package ship

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path"

	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

// pack writes a file or a directory as an archive in which it is called name, and is the sandbox's user's.
func (c *Copy) pack(w io.Writer, source, name string) error {
	out := tar.NewWriter(w)
	add := func(header *tar.Header, content io.Reader) error {
		header.Name = path.Join(name, header.Name)
		header.Uid = c.spec.UID
		header.Gid = c.spec.GID
		header.Format = tar.FormatPAX
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		c.sentBytes += header.Size
		_, err := io.Copy(out, content)
		return err
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = addTree(source, add)
	} else {
		err = addFile(source, add)
	}
	if err != nil {
		return err
	}
	return out.Close()
}

func addFile(file string, add func(*tar.Header, io.Reader) error) error {
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return add(&tar.Header{Mode: 0o644, Size: int64(len(content))}, bytes.NewReader(content))
}

func addTree(dir string, add func(*tar.Header, io.Reader) error) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := add(&tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}, bytes.NewReader(nil)); err != nil {
		return err
	}
	files := tarball.Stream(func(w io.Writer) error { return tarball.Pack(w, root, nil) })
	defer files.Close()
	in := tar.NewReader(files)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := add(header, in); err != nil {
			return err
		}
	}
}
