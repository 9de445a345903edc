package report

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/sandboxrun/sandboxrun/internal/text"
)

// Parameters of the terminal's "select graphic rendition" sequence.
const (
	bold  = "1"
	faint = "2"
)

var colors = map[tone]string{good: "32", bad: "1;31", doubt: "1;33", neutral: "36"}

// maxPadding keeps one long cell from widening every row of its table.
const maxPadding = 40

func wantsColor(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

type textWriter struct {
	*bufio.Writer
	color bool
}

func writeText(w *bufio.Writer, pages []page, color bool) {
	t := textWriter{w, color}
	for i, p := range pages {
		if i > 0 {
			t.line("")
		}
		for _, s := range p.Sections {
			t.section(s)
			t.line("")
		}
		t.verdict(p)
	}
}

// verdict comes last, where a terminal leaves it in view.
func (t textWriter) verdict(p page) {
	headline := p.Headline
	if p.Name != "" {
		headline = p.Name + ": " + headline
	}
	t.line(t.paint(colors[p.Badge.Tone], strings.ToUpper(p.Badge.Label)) + "  " + t.paint(bold, headline))
	figures := make([]string, len(p.Figures))
	for i, f := range p.Figures {
		figures[i] = strings.ToLower(f.Name) + " " + f.Value
	}
	t.line(t.paint(faint, strings.Join(figures, ", ")))
}

func (t textWriter) section(s section) {
	t.line(t.paint(bold, s.Title) + "  " + t.paint(faint, s.Aside))
	for _, f := range s.Findings {
		t.line("  " + t.paint(colors[f.Badge.Tone], strings.ToUpper(f.Badge.Label)) + "  " + t.paint(bold, f.Name))
		t.facts("      ", f.Facts)
	}
	if s.Table != nil {
		t.table(s.Table)
	}
	t.facts("  ", s.Facts)
	for _, item := range s.List {
		t.hang("  - ", "    ", item)
	}
	if s.Text != "" {
		t.hang("  ", "  ", s.Text)
	}
	for _, l := range diffLines(s.Diff) {
		t.line("  " + t.paint(colors[l.Tone], strings.ReplaceAll(l.Text, "\t", "    ")))
	}
}

func (t textWriter) facts(indent string, facts []fact) {
	width := 0
	for _, f := range facts {
		width = max(width, len(f.Name))
	}
	for _, f := range facts {
		t.hang(indent+t.paint(faint, f.Name)+padding(f.Name, width), indent+padding("", width), f.Value)
	}
}

func (t textWriter) table(tab *table) {
	rows := tab.Rows
	if tab.Headed {
		head := row{Badge: badge{Label: "STATUS"}}
		for _, c := range tab.Columns {
			head.Cells = append(head.Cells, strings.ToUpper(c.Name))
		}
		rows = append([]row{head}, rows...)
	}
	badgeWidth := 0
	widths := make([]int, len(tab.Columns))
	for _, r := range rows {
		badgeWidth = max(badgeWidth, len(r.Badge.Label))
		for i, cell := range r.Cells {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, r := range rows {
		line := "  " + t.paint(colors[r.Badge.Tone], r.Badge.Label) + padding(r.Badge.Label, badgeWidth)
		for i, cell := range r.Cells {
			if !tab.Columns[i].Extra {
				line += text.Line(cell) + padding(cell, widths[i])
			}
		}
		t.line(line)
	}
}

// hang writes text after first, and its further lines after rest.
func (t textWriter) hang(first, rest, message string) {
	for line := range strings.SplitSeq(strings.TrimRight(text.Block(message), "\n"), "\n") {
		t.line(first + line)
		first = rest
	}
}

func (t textWriter) line(s string) { fmt.Fprintln(t, strings.TrimRight(s, " ")) }

// paint makes untrusted text safe, and then styles it.
func (t textWriter) paint(style, message string) string {
	message = text.Line(message)
	if !t.color || style == "" || message == "" {
		return message
	}
	return "\x1b[" + style + "m" + message + "\x1b[0m"
}

// padding returns the spaces between text and the next column.
func padding(text string, width int) string {
	return strings.Repeat(" ", max(0, min(width, maxPadding)-utf8.RuneCountInString(text))+2)
}
