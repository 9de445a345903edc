package ship

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path"
	"strconv"

	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

// Pack writes the volume's content as an archive: all that is sent, and then the directories and files of extra.
func (c *Copy) Pack(w io.Writer, extra ...layer.Entry) error {
	out := tar.NewWriter(w)
	for n, bind := range c.Sent {
		if err := c.pack(out, bind.Source, strconv.Itoa(n)); err != nil {
			return err
		}
	}
	for _, entry := range extra {
		if err := entry.Write(out); err != nil {
			return err
		}
	}
	return out.Close()
}

// pack adds a file or a directory under name, as the sandbox's user's.
func (c *Copy) pack(out *tar.Writer, source, name string) error {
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
		return addTree(source, add)
	}
	return addFile(source, add)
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
