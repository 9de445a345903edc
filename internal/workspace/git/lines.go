package git

import (
	"bytes"
	"io"
)

// The size of a text that is compared by its lines, and of all in one Lines.
const (
	maxCompared    = 1 << 20
	maxAllCompared = 16 << 20
)

// Lines are those of some removed files. They tell where one went that was renamed and then edited.
type Lines struct {
	known map[string]bool
	size  int
}

// ReadText returns a file's content, or nil if it is binary or too large to compare.
func ReadText(file io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(file, maxCompared+1))
	if err != nil || len(text) > maxCompared || bytes.Contains(text, []byte{0}) {
		return nil, err
	}
	return text, nil
}

// Add takes the lines of a text, unless that would pass the limit.
func (l *Lines) Add(text []byte) {
	if l.size+len(text) > maxAllCompared {
		return
	}
	if l.known == nil {
		l.known = map[string]bool{}
	}
	l.size += len(text)
	for line := range bytes.Lines(text) {
		l.known[string(bytes.TrimSpace(line))] = true
	}
	delete(l.known, "")
}

// Empty reports whether there is no line.
func (l *Lines) Empty() bool { return len(l.known) == 0 }

// MakeUp reports whether over half of a text is these lines.
func (l *Lines) MakeUp(text []byte) bool {
	shared := 0
	for line := range bytes.Lines(text) {
		if l.known[string(bytes.TrimSpace(line))] {
			shared += len(line)
		}
	}
	return 2*shared > len(text)
}
