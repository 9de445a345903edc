package terminal

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

const (
	esc = 0x1b
	bel = 0x07

	maxSequence = 256
	maxUndo     = 64
)

type state int

const (
	inText      state = iota
	inEscape          // after ESC
	inControl         // after ESC [
	inString          // after ESC and one of ] P _ ^ X k
	inStringEnd       // after an ESC in a string
)

// Screen passes on what draws on a terminal, and drops what reaches beyond it:
// the sequences that use the clipboard, the title, files, the printer or a
// multiplexer's passthrough. It writes a sequence only when it has all of it,
// so the terminal cannot read the stream in another way than it did.
type Screen struct {
	mu    sync.Mutex
	out   io.Writer
	state state
	// held is the sequence or the character that is not yet complete.
	held []byte
	// undo holds the sequences that take back the modes now set.
	undo map[string]bool
}

// NewScreen returns a Screen that writes to out.
func NewScreen(out io.Writer) *Screen { return &Screen{out: out, undo: map[string]bool{}} }

func (s *Screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	shown := make([]byte, 0, len(p))
	for _, b := range p {
		shown = s.next(shown, b)
	}
	_, err := s.out.Write(shown)
	return len(p), err
}

// Reset takes back the modes that were left on, such as a hidden cursor.
func (s *Screen) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.undo) > 0 {
		// The alternate screen has keyboard modes of its own, so it is left last.
		_, _ = io.WriteString(s.out, strings.Join(slices.Sorted(maps.Keys(s.undo)), "")) // the terminal may have gone
	}
	clear(s.undo)
}

func (s *Screen) enter(next state) {
	s.state = next
	s.held = s.held[:0]
}

func (s *Screen) hold(b byte) {
	if len(s.held) <= maxSequence {
		s.held = append(s.held, b)
	}
}

func (s *Screen) next(shown []byte, b byte) []byte {
	switch s.state {
	case inText:
		return s.text(shown, b)
	case inEscape, inControl:
		return s.sequence(shown, b)
	case inString:
		switch b {
		case esc:
			s.state = inStringEnd
		case bel:
			return s.endString(shown)
		case '\n':
			s.enter(inText) // a stray byte in a binary file must not hide all that follows
		default:
			s.hold(b)
		}
	case inStringEnd:
		if b == '\\' {
			return s.endString(shown)
		}
		s.enter(inEscape)
		return s.sequence(shown, b)
	}
	return shown
}

func (s *Screen) text(shown []byte, b byte) []byte {
	if len(s.held) > 0 && utf8.RuneStart(b) {
		shown = utf8.AppendRune(shown, utf8.RuneError)
		s.held = s.held[:0]
	}
	switch {
	case b == esc:
		s.enter(inEscape)
	case b >= utf8.RuneSelf:
		s.held = append(s.held, b)
		if utf8.FullRune(s.held) {
			// U+0080 to U+009F are short forms of the sequences.
			if r, _ := utf8.DecodeRune(s.held); r > 0x9f {
				shown = utf8.AppendRune(shown, r)
			}
			s.held = s.held[:0]
		}
	case b == 0x0e:
		s.remember("\x0f", true)
		fallthrough
	case b >= ' ' || b >= bel && b <= 0x0f:
		shown = append(shown, b)
	}
	return shown
}

func (s *Screen) sequence(shown []byte, b byte) []byte {
	first := s.state == inEscape && len(s.held) == 0
	switch {
	case b < ' ' || b > '~':
		s.enter(inText)
		return s.text(shown, b)
	case first && b == '[':
		s.state = inControl
	case first && strings.IndexByte("]P_^Xk", b) >= 0:
		s.state = inString
		s.held = append(s.held, b)
	case b < '0' || b < '@' && s.state == inControl:
		s.hold(b)
	default:
		if s.state == inEscape && len(s.held) <= 1 {
			s.noteEscape(string(s.held), b)
			shown = fmt.Appendf(shown, "\x1b%s%c", s.held, b)
		} else if s.state == inControl && len(s.held) <= maxSequence && b != 't' && b != 'i' {
			// t moves the window or types its title as input, and i prints.
			s.noteControl(string(s.held), b)
			shown = fmt.Appendf(shown, "\x1b[%s%c", s.held, b)
		}
		s.enter(inText)
	}
	return shown
}

// endString keeps the two questions by which a program tells a light theme from a dark one.
func (s *Screen) endString(shown []byte) []byte {
	if bytes.Equal(s.held, []byte("]10;?")) || bytes.Equal(s.held, []byte("]11;?")) {
		shown = fmt.Appendf(shown, "\x1b%s\a", s.held)
	}
	s.enter(inText)
	return shown
}

func (s *Screen) remember(undo string, needed bool) {
	if !needed {
		delete(s.undo, undo)
	} else if len(s.undo) < maxUndo {
		s.undo[undo] = true
	}
}

func (s *Screen) noteEscape(middle string, final byte) {
	switch {
	case middle == "(":
		s.remember("\x1b(B", final != 'B')
	case middle == "" && (final == '=' || final == '>'):
		s.remember("\x1b>", final == '=')
	}
}

func (s *Screen) noteControl(parameters string, final byte) {
	switch modes, private := strings.CutPrefix(parameters, "?"); {
	case private && (final == 'h' || final == 'l'):
		for mode := range strings.SplitSeq(modes, ";") {
			if mode == "7" || mode == "25" { // wrapping and the cursor are on by default
				s.remember("\x1b[?"+mode+"h", final == 'l')
			} else {
				s.remember("\x1b[?"+mode+"l", final == 'h')
			}
		}
	case final == 'm' && strings.HasPrefix(parameters, ">4"): // xterm's way to report keys
		s.remember("\x1b[>4m", parameters != ">4")
	case final == 'u' && strings.ContainsAny(parameters, ">="): // kitty's
		s.remember("\x1b[<99u", true)
	case final == 'm':
		s.remember("\x1b[0m", strings.Trim(parameters, "0") != "")
	case final == 'r' && !private: // resetting the scrolling region also moves the cursor
		s.remember("\x1b7\x1b[r\x1b8", parameters != "")
	case final == 'q' && strings.HasSuffix(parameters, " "):
		s.remember("\x1b[0 q", parameters != "0 ")
	}
}
