package pathrule

import (
	"strings"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/text/unicode/norm"
)

// maxSegments keeps the set of a glob's positions within one machine word.
const maxSegments = 60

// A glob is a sequence of path segments. It is matched one name at a time, with
// a bit for each position that the names so far can have reached, so the cost
// is linear in the path however many "**" the pattern holds.
type glob struct {
	segments []segment
	dirOnly  bool
	negated  bool
	// relative globs are the ones that a later negated glob can cancel.
	relative bool
	// frees is set on a negated glob that cancels them in all that a directory holds.
	// In a .gitignore none does.
	frees bool
}

// A segment matches one name. A nil test stands for "**": any number of names.
type segment struct {
	test    func(name string) bool
	literal bool
}

func literal(text string) segment {
	return segment{test: func(name string) bool { return name == text }, literal: true}
}

const special = `*?[{\`

// wildcard compiles one segment in doublestar's syntax.
func wildcard(text string) segment {
	if text == "**" {
		return segment{}
	}
	if !strings.ContainsAny(text, special) {
		return literal(text)
	}
	if suffix, ok := strings.CutPrefix(text, "*"); ok && !strings.ContainsAny(suffix, special) {
		return segment{test: func(name string) bool { return strings.HasSuffix(name, suffix) }}
	}
	prefix := text[:strings.IndexAny(text, special)]
	text = posixClasses.Replace(text)
	return segment{test: func(name string) bool {
		return strings.HasPrefix(name, prefix) && doublestar.MatchUnvalidated(text, name)
	}}
}

var posixClasses = strings.NewReplacer(
	"[:alnum:]", "a-zA-Z0-9", "[:alpha:]", "a-zA-Z", "[:digit:]", "0-9", "[:lower:]", "a-z",
	"[:upper:]", "A-Z", "[:xdigit:]", "0-9a-fA-F", "[:space:]", " \t\r\n", "[:blank:]", " \t",
)

// escape makes the given characters literal, leaving existing escapes as they are.
func escape(text, characters string) string {
	var out strings.Builder
	escaped := false
	for _, b := range []byte(text) {
		if !escaped && strings.IndexByte(characters, b) >= 0 {
			out.WriteByte('\\')
		}
		escaped = !escaped && b == '\\'
		out.WriteByte(b)
	}
	return out.String()
}

// fold gives one spelling to all the names that a case-insensitive file system
// takes for the same file.
func fold(name string) string {
	for _, b := range []byte(name) {
		if b >= utf8.RuneSelf || 'A' <= b && b <= 'Z' {
			return strings.ToLower(norm.NFC.String(name))
		}
	}
	return name
}

// closure adds the positions that are reached when "**" matches nothing.
func (g *glob) closure(state uint64) uint64 {
	for i, s := range g.segments {
		if s.test == nil && state&(1<<i) != 0 {
			state |= 1 << (i + 1)
		}
	}
	return state
}

func (g *glob) step(state uint64, name string) uint64 {
	var next uint64
	for i, s := range g.segments {
		switch {
		case state&(1<<i) == 0:
		case s.test == nil:
			next |= 1 << i
		case s.test(name):
			next |= 1 << (i + 1)
		}
	}
	return g.closure(next)
}

// ends reports whether name completes the glob, whose last segment is never "**".
func (g *glob) ends(state uint64, name string, dir bool) bool {
	last := len(g.segments) - 1
	return state&(1<<last) != 0 && (dir || !g.dirOnly) && g.segments[last].test(name)
}

// floating returns the positions in state that a "**" keeps alive at every depth.
func (g *glob) floating(state uint64) uint64 {
	var stars uint64
	for i, s := range g.segments {
		if s.test == nil {
			stars |= 1 << i
		}
	}
	return g.closure(state & stars)
}
