package redact

import (
	"iter"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode"
	"unicode/utf8"
)

// pattern is a regular expression with a filter in front of it. Go's engine
// reads some 20 MB/s, and every request carries the whole conversation. So it
// gets only those stretches of text that could hold a match: long enough, made
// of bytes that the expression can consume, and with the literal that it needs.
type pattern struct {
	re       *regexp.Regexp
	template string

	bytes     [256]bool
	minLength int
	literal   string
	foldCase  bool
	// anchored is set if the expression has a ^.
	anchored bool
}

func compile(expression, template string) (*pattern, error) {
	re, err := regexp.Compile(expression)
	if err != nil {
		return nil, err
	}
	tree, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, err
	}
	p := &pattern{re: re, template: template, minLength: max(1, minLength(tree))}
	p.collectBytes(tree)
	p.findLiteral(tree)
	return p, nil
}

func (p *pattern) collectBytes(tree *syntax.Regexp) {
	switch tree.Op {
	case syntax.OpLiteral:
		for _, r := range tree.Rune {
			p.addRange(r, r)
			for f := unicode.SimpleFold(r); tree.Flags&syntax.FoldCase != 0 && f != r; f = unicode.SimpleFold(f) {
				p.addRange(f, f)
			}
		}
	case syntax.OpCharClass:
		for i := 0; i < len(tree.Rune); i += 2 {
			p.addRange(tree.Rune[i], tree.Rune[i+1])
		}
	case syntax.OpAnyCharNotNL:
		p.addRange(0, '\n'-1)
		p.addRange('\n'+1, unicode.MaxRune)
	case syntax.OpAnyChar:
		p.addRange(0, unicode.MaxRune)
	case syntax.OpBeginLine, syntax.OpBeginText:
		p.anchored = true
	default:
		for _, sub := range tree.Sub {
			p.collectBytes(sub)
		}
	}
}

// addRange takes all non-ASCII bytes as one, so that no stretch ends inside a character.
func (p *pattern) addRange(low, high rune) {
	if high >= utf8.RuneSelf {
		low = min(low, utf8.RuneSelf)
		high = 255
	}
	for b := low; b <= high; b++ {
		p.bytes[b] = true
	}
}

// findLiteral keeps the longest literal that every match contains.
func (p *pattern) findLiteral(tree *syntax.Regexp) {
	switch tree.Op {
	case syntax.OpLiteral:
		text := string(tree.Rune)
		if isASCII := len(text) == len(tree.Rune); isASCII && len(text) > len(p.literal) {
			p.literal = text
			p.foldCase = tree.Flags&syntax.FoldCase != 0
			if p.foldCase {
				p.literal = fold(text)
			}
		}
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, sub := range tree.Sub {
			p.findLiteral(sub)
		}
	default:
	}
}

// fold maps each letter that equals an ASCII one when case is ignored to that
// letter in lower case. ToLower does so for the Kelvin sign but not for the long s.
func fold(text string) string { return strings.ReplaceAll(strings.ToLower(text), "ſ", "s") }

func minLength(tree *syntax.Regexp) int {
	switch tree.Op {
	case syntax.OpLiteral:
		return len(tree.Rune)
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return 1
	case syntax.OpCapture, syntax.OpPlus:
		return minLength(tree.Sub[0])
	case syntax.OpRepeat:
		return tree.Min * minLength(tree.Sub[0])
	case syntax.OpConcat:
		sum := 0
		for _, sub := range tree.Sub {
			sum += minLength(sub)
		}
		return sum
	case syntax.OpAlternate:
		least := minLength(tree.Sub[0])
		for _, sub := range tree.Sub[1:] {
			least = min(least, minLength(sub))
		}
		return least
	default:
		return 0
	}
}

// nextStretch finds the first stretch at or after from that could hold a match.
func (p *pattern) nextStretch(text string, from int) (start, end int, found bool) {
	// A stretch that is long enough covers one of every minLength bytes.
	for i := from + p.minLength - 1; i < len(text); i += p.minLength {
		if !p.bytes[text[i]] {
			continue
		}
		start = i
		for start > from && p.bytes[text[start-1]] {
			start--
		}
		for i < len(text) && p.bytes[text[i]] {
			i++
		}
		if i-start >= p.minLength && p.hasLiteral(text[start:i]) {
			return start, i, true
		}
	}
	return 0, 0, false
}

func (p *pattern) hasLiteral(text string) bool {
	if p.foldCase {
		text = fold(text)
	}
	return strings.Contains(text, p.literal)
}

// match is a part of a text, and the mask for it.
type match struct {
	start, end int
	mask       []byte
}

// matches yields the matches that are not empty. A mask is valid until the next.
func (p *pattern) matches(text string) iter.Seq[match] {
	return func(yield func(match) bool) {
		var mask []byte
		for start, end, found := p.nextStretch(text, 0); found; start, end, found = p.nextStretch(text, end) {
			// The byte on either side cannot be part of a match, but \b, ^ and $ look at it.
			offset := max(start-1, 0)
			window := text[offset:min(end+1, len(text))]
			for _, at := range p.re.FindAllStringSubmatchIndex(window, -1) {
				mask = p.re.ExpandString(mask[:0], p.template, window, at)
				if at[0] < at[1] && !yield(match{offset + at[0], offset + at[1], mask}) {
					return
				}
			}
		}
	}
}

// replace masks each match, and tells seen of each mask.
func (p *pattern) replace(text string, seen func(mask string)) string {
	text = masked(text, p.matches(text), seen)
	if p.anchored || p.bytes['\n'] {
		text = masked(text, p.behindNumbers(text), seen)
	}
	return text
}

func masked(text string, matches iter.Seq[match], seen func(mask string)) string {
	var out []byte
	done := 0
	for m := range matches {
		if out == nil {
			out = make([]byte, 0, len(text))
		}
		out = append(append(out, text[done:m.start]...), m.mask...)
		done = m.end
		if seen != nil && string(m.mask) != text[m.start:m.end] {
			seen(string(m.mask))
		}
	}
	if out == nil {
		return text
	}
	return string(append(out, text[done:]...))
}

var groupReference = regexp.MustCompile(`\$(\{\w+\}|\w+|\$)`)

// marker is the longest text that all of the pattern's masks share.
func (p *pattern) marker() string {
	longest := ""
	for _, piece := range groupReference.Split(p.template, -1) {
		if len(piece) > len(longest) {
			longest = piece
		}
	}
	return longest
}
