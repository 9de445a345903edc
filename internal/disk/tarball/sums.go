package tarball

import (
	"archive/tar"
	"crypto/sha256"
	"io"
	"os"
	"slices"
)

// Sums tells another machine which files we have: it writes a hash of the name and content of each that Pack would.
func Sums(w io.Writer, root *os.Root, skip func(name string) bool) error {
	archive := Stream(func(w io.Writer) error { return Pack(w, root, skip) })
	defer archive.Close()
	return Each(archive, func(header *tar.Header, content io.Reader) error {
		if header.Size == 0 {
			return nil
		}
		sum, err := sumOf(header.Name, content)
		if err == nil {
			_, err = w.Write(sum)
		}
		return err
	})
}

// PackThin writes root as a thin archive, for the machine that wrote sums.
func PackThin(w io.Writer, root *os.Root, sums []byte) error {
	known := map[string]bool{}
	for sum := range slices.Chunk(sums, sha256.Size) {
		known[string(sum)] = true
	}
	archive := Stream(func(w io.Writer) error { return Pack(w, root, nil) })
	defer archive.Close()
	return Thin(w, archive, func(header *tar.Header) string {
		file, err := root.Open(header.Name)
		if err != nil {
			return ""
		}
		defer file.Close()
		if sum, err := sumOf(header.Name, file); err != nil || !known[string(sum)] {
			return ""
		}
		return header.Name
	})
}

func sumOf(name string, content io.Reader) ([]byte, error) {
	sum := sha256.New()
	sum.Write([]byte(name + "\x00"))
	_, err := io.Copy(sum, content)
	return sum.Sum(nil), err
}
