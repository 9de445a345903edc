package report

import (
	"fmt"
	"slices"
	"time"
)

// A page is a record laid out for reading, in no particular format. Its
// strings are raw: the format that draws them escapes them.
type page struct {
	Kind     string // "Verification", "Run" or "Batch"
	Name     string
	Badge    badge
	Headline string
	Figures  []fact
	Sections []section
	// Children reads a batch's runs. Only HTML can fold them away, so only HTML calls it.
	Children func() []page
}

// A section has a title and one kind of content.
type section struct {
	Title, Aside string
	Folded       bool // closed at first, where the format can do that

	Findings []finding
	Table    *table
	Facts    []fact
	List     []string
	Text     string
	Diff     string
}

type fact struct{ Name, Value string }

// A finding is something that went wrong, told in full.
type finding struct {
	Badge badge
	Name  string
	Facts []fact
}

// A table's rows each start with a badge, which has no column of its own.
type table struct {
	Columns []column
	Rows    []row
	Headed  bool // its cells mean little without the columns' names, even on a terminal
}

type column struct {
	Name  string
	Short bool // an id or a number, not to be wrapped
	Extra bool // left out on a terminal, for want of width
}

type row struct {
	Badge badge
	Cells []string
}

type badge struct {
	Label string
	Tone  tone
}

type tone string

const (
	good    tone = "good"
	bad     tone = "bad"
	doubt   tone = "doubt"
	neutral tone = "neutral"
)

// add appends the section unless it has nothing to show.
func (p *page) add(s section) {
	s.List = shortList(s.List)
	s.Text = clip(s.Text, maxText)
	hasRows := s.Table != nil && len(s.Table.Rows) > 0
	if hasRows || len(s.Findings)+len(s.Facts)+len(s.List)+len(s.Text)+len(s.Diff) > 0 {
		p.Sections = append(p.Sections, s)
	}
}

// known returns the facts that have a value.
func known(facts ...fact) []fact {
	return slices.DeleteFunc(facts, func(f fact) bool { return f.Value == "" })
}

// Count writes n with its noun, as in "1 turn" or "2 turns".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func milliseconds(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }

func duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.DateTime + " MST")
}
