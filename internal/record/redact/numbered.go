package redact

import (
	"iter"
	"sort"
	"strings"
)

// cut is a line number that was taken out of a text.
type cut struct {
	// at is where its line starts in what is left, and removed counts the bytes taken out up to there.
	at, removed int
}

// behindNumbers yields the matches that line numbers hide: those at the start of
// a line, and those that span lines. The Read tool numbers every line that it shows.
func (p *pattern) behindNumbers(text string) iter.Seq[match] {
	return func(yield func(match) bool) {
		bare, cuts := withoutNumbers(text)
		for m := range p.matches(bare) {
			// How many cuts lie before the match's first byte, and before its last.
			first := sort.Search(len(cuts), func(i int) bool { return cuts[i].at > m.start })
			last := sort.Search(len(cuts), func(i int) bool { return cuts[i].at >= m.end })
			if first == last && (!p.anchored || cuts[first-1].at != m.start || first == 1) {
				continue // it has been found with the numbers in place
			}
			if !yield(match{m.start + cuts[first-1].removed, m.end + cuts[last-1].removed, m.mask}) {
				return
			}
		}
	}
}

// withoutNumbers returns nothing if no line has a number. The first cut is an empty one.
func withoutNumbers(text string) (string, []cut) {
	var bare strings.Builder
	cuts := []cut{{}}
	done := 0
	at := 0
	for line := range strings.Lines(text) {
		if n := numberLength(line); n > 0 {
			bare.WriteString(text[done:at])
			done = at + n
			cuts = append(cuts, cut{bare.Len(), done - bare.Len()})
		}
		at += len(line)
	}
	if len(cuts) == 1 {
		return "", nil
	}
	bare.WriteString(text[done:])
	return bare.String(), cuts
}

// numberLength measures the start of a line as Read, cat -n and grep -n write it.
func numberLength(line string) int {
	digits := strings.TrimLeft(line, " ")
	rest := strings.TrimLeftFunc(digits, func(r rune) bool { return '0' <= r && r <= '9' })
	if len(rest) == len(digits) || rest == "" || rest[0] != '\t' && rest[0] != ':' {
		return 0
	}
	return len(line) - len(rest) + 1
}
