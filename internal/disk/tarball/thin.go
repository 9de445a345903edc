package tarball

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
)

// heldRecord marks a file whose content the receiver has already, and gives the name under which it has it.
const heldRecord = "SANDBOXRUN.held"

// Thin compresses the archive r. It leaves out the content of each file for which held returns a name.
func Thin(w io.Writer, r io.Reader, held func(*tar.Header) string) error {
	buffered := bufio.NewWriterSize(w, 32<<10)
	compressed, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // the level is valid
	out := tar.NewWriter(compressed)
	err := Each(r, func(header *tar.Header, content io.Reader) error {
		if header.Typeflag != tar.TypeReg {
			return out.WriteHeader(header)
		}
		if name := held(header); name != "" {
			header.Size = 0
			header.PAXRecords = map[string]string{heldRecord: name}
		}
		return Add(out, header, content)
	})
	if err != nil {
		return err
	}
	return errors.Join(out.Close(), compressed.Close(), buffered.Flush())
}

// Fatten undoes Thin, with the files of held. It reads no further than the archive's end,
// and ends its own only when all has arrived.
func Fatten(w io.Writer, r *bufio.Reader, held *os.Root) error {
	compressed, err := gzip.NewReader(r)
	if err != nil {
		return fmt.Errorf("no archive came: %v", err) //nolint:errorlint // An io.EOF would pass for an archive's end.
	}
	compressed.Multistream(false)
	out := tar.NewWriter(w)
	err = Each(compressed, func(header *tar.Header, content io.Reader) error {
		name := header.PAXRecords[heldRecord]
		header.PAXRecords = nil
		if name == "" {
			return Add(out, header, content)
		}
		file, err := held.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		header.Size = info.Size()
		return Add(out, header, file)
	})
	if err != nil {
		return err
	}
	// This reads the checksum.
	if extra, err := io.CopyN(io.Discard, compressed, 1); extra > 0 || !errors.Is(err, io.EOF) {
		return errors.Join(errors.New("the archive does not end as it should"), err)
	}
	return out.Close()
}

// Each passes use the entries of an archive.
func Each(r io.Reader, use func(*tar.Header, io.Reader) error) error {
	for in := tar.NewReader(r); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			header.Format = tar.FormatPAX // The other formats round times to seconds.
			err = use(header, in)
		}
		if err != nil {
			return err
		}
	}
}

// Add writes an entry, with as much of content as its header says.
func Add(out *tar.Writer, header *tar.Header, content io.Reader) error {
	if err := out.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	_, err := io.CopyN(out, content, header.Size)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
