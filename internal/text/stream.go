package text

import (
	"regexp"
	"strings"
)

var (
	blankLine  = regexp.MustCompile(`(^|\n)[\s\p{Z}]*$`)
	openInline = regexp.MustCompile(`##\w*$`)
)

// Stream is Block for a text that comes in pieces, none of which ends inside a
// character. The zero Stream is at the start of a line.
type Stream struct {
	// before is a short text that has the same effect on what follows as all so far.
	before string
	// held is a last character whose meaning depends on the next.
	held    string
	midLine bool
}

// Next returns what can be printed once piece has come.
func (s *Stream) Next(piece string) string {
	text := s.before + s.held + piece
	s.held = ""
	if rest, colon := strings.CutSuffix(text, ":"); colon && blankLine.MatchString(Block(rest)) || strings.HasSuffix(text, "\r") {
		text, s.held = text[:len(text)-1], text[len(text)-1:]
	}
	text = Block(text)
	out := text[len(s.before):]
	switch {
	case blankLine.MatchString(text):
		s.before = ""
	case openInline.MatchString(text) && strings.HasSuffix(text, "#"):
		s.before = "##"
	case openInline.MatchString(text):
		s.before = "##x"
	case strings.HasSuffix(text, "#"):
		s.before = "#"
	default:
		s.before = "x"
	}
	if out != "" {
		s.midLine = !strings.HasSuffix(out, "\n")
	}
	return out
}

// End returns what completes the last line.
func (s *Stream) End() string {
	if !s.midLine && s.held == "" {
		return ""
	}
	return s.Next("\n")
}
