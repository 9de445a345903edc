// Package pathrule parses and matches the path patterns of Claude Code's
// permission rules, and the .gitignore syntax that they derive from.
//
//	.env, ./.env     that name at any depth of the workdir
//	tests/**, tests/ a directory of that name at any depth, with all that it holds
//	src/gen/*.go     from the top of the workdir
//	/tests/**        from the top of the workdir
//	//etc/**         from the sandbox's root
//	~/.ssh/**        from the sandbox's home
//	!sample.env      an exception to the relative patterns before it in a List
//	!vendor/**       the same for all that a directory holds
//
// A pattern that denies is read widely: letter case is ignored, and a spelling
// with two plausible meanings has both. A pattern that allows is read narrowly.
package pathrule

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/bmatcuk/doublestar/v4"
)

// Where patterns are anchored inside the sandbox.
const (
	Workdir = "/workspace"
	Home    = "/home/sandbox"
)

const maxLength = 4096

type anchor int

const (
	relative anchor = iota
	atWorkdir
	atHome
	atRoot
)

// A Pattern is a parsed path pattern. Make one with Parse or Exact.
type Pattern struct {
	anchor   anchor
	names    []string // the segments after the anchor, without a trailing wildcard
	contents bool     // it was written as a directory or as all that one holds
	negated  bool
	wide     []*glob // from the sandbox's root, for folded names
	narrow   *glob
}

// Parse reads the text between the parentheses of a rule such as Edit(tests/**).
func Parse(text string) (Pattern, error) {
	var p Pattern
	text, p.negated = strings.CutPrefix(strings.TrimSpace(text), "!")
	switch {
	case text == "":
		return p, errors.New("the path is empty: write ** for the whole workdir")
	case len(text) > maxLength:
		return p, fmt.Errorf("the path is longer than %d bytes", maxLength)
	case strings.ContainsFunc(text, unicode.IsControl):
		return p, errors.New("the path holds a control character")
	case strings.HasPrefix(text, "//"):
		p.anchor = atRoot
	case strings.HasPrefix(text, "/"):
		p.anchor = atWorkdir
	case text == "~" || strings.HasPrefix(text, "~/"):
		p.anchor = atHome
		text = text[1:]
	}
	for name := range strings.SplitSeq(text, "/") {
		if err := checkSegment(name); err != nil {
			return p, err
		}
		repeated := name == "**" && len(p.names) > 0 && p.names[len(p.names)-1] == "**"
		if name != "" && name != "." && !repeated {
			p.names = append(p.names, name)
		}
	}
	if len(p.names) > maxSegments-4 {
		return p, fmt.Errorf("the path has more than %d parts", maxSegments-4)
	}
	p.contents = strings.HasSuffix(text, "/")
	p.trimContents()
	p.compile()
	return p, nil
}

func checkSegment(name string) error {
	if name == ".." {
		return errors.New(`".." cannot be matched: write the path from the top of the workdir`)
	}
	for i := 0; i < len(name); i++ {
		if name[i] != '\\' {
			continue
		}
		i++
		if i == len(name) || name[i:] == "**" || !strings.ContainsRune(`*?[]{}()!#\ ,~`, rune(name[i])) {
			return errors.New(`"\" only escapes a wildcard: separate directories with "/"`)
		}
	}
	if !doublestar.ValidatePattern(name) {
		return fmt.Errorf(`%q has an unclosed [ or {: close it, or escape it with "\"`, name)
	}
	return nil
}

// trimContents makes dir/, dir/*, dir/** and dir/**/* one pattern.
func (p *Pattern) trimContents() {
	for _, tail := range []string{"*", "**"} {
		if last := len(p.names) - 1; last >= 0 && p.names[last] == tail {
			p.names = p.names[:last]
			p.contents = true
		}
	}
}

// Exact returns the pattern for one path, given relative to the workdir.
func Exact(name string) Pattern {
	p := Pattern{anchor: atWorkdir}
	g := &glob{segments: literals(Workdir)}
	for _, part := range split(name) {
		p.names = append(p.names, escape(strings.ReplaceAll(part, `\`, `\\`), "*?[]{}"))
		g.segments = append(g.segments, literal(fold(part)))
	}
	g.segments = g.segments[:min(len(g.segments), maxSegments)]
	p.wide = []*glob{g}
	p.narrow = g
	return p
}

func split(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
}

func literals(dir string) []segment {
	var segments []segment
	for _, name := range split(dir) {
		segments = append(segments, literal(name))
	}
	return segments
}

func (p *Pattern) compile() {
	base := map[anchor]string{relative: Workdir, atWorkdir: Workdir, atHome: Home}[p.anchor]
	names := p.names
	narrow := p.names
	if p.anchor == relative && len(names) == 1 {
		names = []string{"**", names[0]}
		if !p.contents {
			narrow = names
		}
	}
	p.narrow = p.glob(base, narrow, wildcard)
	p.wide = []*glob{p.glob(base, names, widely)}
	if p.anchor == atWorkdir {
		p.alias(Workdir)
	}
}

// alias adds the reading in which the pattern is an absolute path through dir,
// another name of the workdir.
func (p *Pattern) alias(dir string) {
	prefix := split(dir)
	if len(p.names) >= len(prefix) && slices.Equal(p.names[:len(prefix)], prefix) {
		p.wide = append(slices.Clip(p.wide), p.glob(Workdir, p.names[len(prefix):], widely))
	}
}

func (p *Pattern) glob(base string, names []string, compile func(string) segment) *glob {
	g := &glob{segments: literals(base), dirOnly: p.contents, negated: p.negated, relative: p.anchor == relative}
	for _, name := range names {
		g.segments = append(g.segments, compile(name))
	}
	if len(names) == 0 || names[len(names)-1] == "**" {
		g.segments = append(g.segments, wildcard("*"))
		g.dirOnly = false
	}
	// !sample* is about files, and must not lay open a directory named samples.
	g.frees = p.negated && (p.contents || g.segments[len(g.segments)-1].literal)
	return g
}

// widely also takes brackets and braces as themselves, as in app/[id]/page.tsx.
func widely(text string) segment {
	text = fold(text)
	s := wildcard(text)
	if !strings.ContainsAny(text, "[{") {
		return s
	}
	plain := wildcard(escape(text, "[]{}"))
	return segment{test: func(name string) bool { return s.test(name) || plain.test(name) }}
}

// OnHost returns the pattern that also understands the host's own path of the
// workdir, as in //home/me/project/.env or ~/project/.env.
func (p Pattern) OnHost(workdir, home string) Pattern {
	switch p.anchor {
	case atRoot, atWorkdir:
		p.alias(workdir)
	case atHome:
		if below, ok := strings.CutPrefix(workdir, home+"/"); ok {
			p.alias(below)
		}
	case relative:
	}
	return p
}

// String returns the spelling that the CLI reads as Match does, in any settings file.
func (p Pattern) String() string {
	names := p.names
	if p.contents || len(names) == 0 {
		names = append(slices.Clip(names), "**")
	}
	prefix := map[anchor]string{atWorkdir: "/" + Workdir + "/", atHome: "~/", atRoot: "//"}[p.anchor]
	switch {
	case p.anchor == atWorkdir && len(p.wide) > 1 && "/"+names[0] == Workdir:
		prefix = "//"
	case p.anchor == relative && (names[0] == "~" || names[0][0] == '!'):
		prefix = "./"
	}
	if p.negated {
		prefix = "!" + prefix
	}
	return prefix + strings.Join(names, "/")
}

// Denied spells what Match covers so that it reads the same from any directory.
func (p Pattern) Denied() string { return p.anchored(len(p.names) == 1) }

// Granted is Denied for what Grants covers.
func (p Pattern) Granted() string { return p.anchored(len(p.names) == 1 && !p.contents) }

func (p Pattern) anchored(anyDepth bool) string {
	if p.anchor == relative {
		p.anchor = atWorkdir
		p.wide = nil
		if anyDepth {
			p.names = []string{"**", p.names[0]}
		}
	}
	return p.String()
}

// Below returns the exception that the CLI needs beside String to free what a directory holds, or "".
// It reads dir/** as dir, and in a .gitignore an exception for a directory frees nothing in it.
func (p Pattern) Below() string {
	if !p.negated || !p.narrow.frees || len(p.names) == 0 || p.anchor == atHome || p.anchor == atRoot {
		return ""
	}
	if p.anchor == relative && len(p.names) == 1 {
		return "!**/" + p.names[0] + "/**/*"
	}
	return "!" + strings.Join(p.names, "/") + "/**/*"
}

// Negated reports whether the pattern is an exception, which only has meaning in a List.
func (p Pattern) Negated() bool { return p.negated }

// InWorkdir reports whether the pattern can match anything in the workdir,
// which is where mounts enforce it.
func (p Pattern) InWorkdir() bool {
	return p.negated || len(List{p}.Start().threads) > 0
}

// Match reports whether a deny or ask rule with this pattern covers a path:
// the path or one of its ancestors matches. A relative path is in the workdir.
func (p Pattern) Match(name string) bool {
	_, ok := List{p}.Match(name)
	return ok
}

// Grants is Match for an allow rule: letter case counts, and dir/** is only the
// directory at the top of the workdir.
func (p Pattern) Grants(name string) bool {
	c := Cursor{threads: []thread{{glob: p.narrow, state: p.narrow.closure(1)}}}
	_, ok := c.Find(absolute(name), true)
	return ok
}

func absolute(name string) []string {
	if !path.IsAbs(name) {
		name = Workdir + "/" + name
	}
	return split(path.Clean(name))
}
