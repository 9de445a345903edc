package record

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/ascii85"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/google/renameio/v2"
)

// maxPiece is how much of a hunk, or of a binary file, is searched at once.
const maxPiece = 8 << 20

// maskPatch writes the masked copy of a patch that holds something to redact, and reports whether it does.
func (d *Dir) maskPatch() (found bool, err error) {
	if d.redact.Load() == nil {
		return false, nil
	}
	patch, err := os.Open(d.file(PatchFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer patch.Close()
	if found, err := mask(io.Discard, patch, d.Redact); !found || err != nil {
		return false, err
	}
	if _, err := patch.Seek(0, io.SeekStart); err != nil {
		return true, err
	}
	masked, err := renameio.NewPendingFile(d.file(MaskedPatchFile), renameio.WithTempDir(d.Path), renameio.WithPermissions(fileMode))
	if err != nil {
		return true, err
	}
	defer masked.Cleanup() //nolint:errcheck // After the rename it does nothing.
	if _, err := mask(masked, patch, d.Redact); err != nil {
		return true, err
	}
	return true, masked.CloseAtomicallyReplace()
}

// A masker redacts a patch as the text of its files: without the sign in front
// of each line, which would keep a pattern from matching at a line's start or across lines.
type masker struct {
	out    *bufio.Writer
	redact func(string) string
	found  bool

	// signs and text are the lines of the hunk so far, and deflated is the binary content so far.
	signs    []byte
	text     strings.Builder
	deflated bytes.Buffer
}

// mask copies a patch, redacted and without the content of binary files, and reports whether anything matched.
func mask(out io.Writer, patch io.Reader, redact func(string) string) (bool, error) {
	m := &masker{out: bufio.NewWriter(out), redact: redact}
	add := m.addHeader
	for in := bufio.NewReader(patch); ; {
		line, err := in.ReadString('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return false, err
		}
		switch {
		case line == "":
			m.endHunk()
			m.endBinary()
			return m.found, m.out.Flush()
		case strings.HasPrefix(line, "diff --git "):
			m.addHeader(line)
			add = m.addHeader
		case strings.HasPrefix(line, "@@ "):
			m.addHeader(line)
			add = m.addToHunk
		case line == "GIT binary patch\n":
			m.addHeader(line)
			add = m.addToBinary
		default:
			add(line)
		}
	}
}

func (m *masker) masked(text string) string {
	masked := m.redact(text)
	m.found = m.found || masked != text
	return masked
}

func (m *masker) addHeader(line string) {
	m.endHunk()
	if !strings.HasPrefix(line, "index ") { // object ids look like tokens
		line = m.masked(line)
	}
	_, _ = m.out.WriteString(line) // Flush reports a failure
}

func (m *masker) addToHunk(line string) {
	m.signs = append(m.signs, line[0])
	m.text.WriteString(line[1:])
	if m.text.Len() > maxPiece {
		m.endHunk()
	}
}

// endHunk gives each line its sign back. Where a mask has joined lines, the signs after it are only a guess.
func (m *masker) endHunk() {
	if len(m.signs) == 0 {
		return
	}
	i := 0
	for line := range strings.Lines(m.masked(m.text.String())) {
		_ = m.out.WriteByte(m.signs[min(i, len(m.signs)-1)])
		_, _ = m.out.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		i++
	}
	m.signs = m.signs[:0]
	m.text.Reset()
}

// base85 is git's alphabet. Ascii85 has the same digits, as the characters from '!' on.
const base85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"

// addToBinary takes "literal SIZE" or "delta SIZE", then lines of a length and its digits, then an empty line.
func (m *masker) addToBinary(line string) {
	if line == "\n" || strings.Contains(line, " ") {
		m.endBinary()
		return
	}
	if m.deflated.Len() > maxPiece {
		return
	}
	for _, digit := range []byte(strings.TrimSuffix(line[1:], "\n")) {
		m.deflated.WriteByte(byte('!' + strings.IndexByte(base85, digit)))
	}
}

func (m *masker) endBinary() {
	defer m.deflated.Reset()
	if inflated, err := zlib.NewReader(ascii85.NewDecoder(&m.deflated)); err == nil {
		content, _ := io.ReadAll(io.LimitReader(inflated, maxPiece)) // the start of a large file ends in an error
		m.masked(string(content))
	}
}
