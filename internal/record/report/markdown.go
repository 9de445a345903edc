package report

import (
	"bufio"
	"fmt"
	"html"
	"regexp"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/text"
)

var marks = map[tone]string{good: "✅ ", bad: "❌ ", doubt: "⚠️ "}

var (
	// markup is what GitHub's or GitLab's Markdown gives a meaning inside a
	// line, bare addresses included, or at the start of a list item.
	markup    = regexp.MustCompile("[\\\\`*_\\[\\]<>|&~$#!{]|:[^ ]|(?i:www\\.)|^[-+=]|^\\d+[.)]")
	symbol    = regexp.MustCompile(`[[:punct:]]`)
	backticks = regexp.MustCompile("`+")
)

// inline makes untrusted text one line of Markdown that reads as itself.
func inline(message string) string {
	message = markup.ReplaceAllStringFunc(strings.TrimSpace(text.Line(message)), func(m string) string {
		return symbol.ReplaceAllString(m, `\$0`)
	})
	// Mentions and mail addresses are found after escapes are undone, so they
	// are broken up by a word joiner, which has no width.
	return strings.ReplaceAll(message, "@", "@&#8288;")
}

func inlineLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		lines[i] = inline(line)
	}
	return strings.Join(lines, "<br>")
}

// fenced returns a code block that nothing in text can close.
func fenced(language, message string) string {
	fence := "```"
	for _, run := range backticks.FindAllString(message, -1) {
		if len(run) >= len(fence) {
			fence = run + "`"
		}
	}
	return fence + language + "\n" + strings.TrimRight(text.Block(message), "\n") + "\n" + fence + "\n"
}

func markdownBadge(b badge) string { return marks[b.Tone] + inline(b.Label) }

func writeMarkdown(w *bufio.Writer, pages []page) {
	for _, p := range pages {
		fmt.Fprintf(w, "## %s: %s\n\n", inline(p.Kind+" "+p.Name), markdownBadge(p.Badge))
		fmt.Fprintf(w, "%s\n\n", inlineLines(p.Headline))
		var names, values []string
		for _, f := range p.Figures {
			names = append(names, f.Name)
			values = append(values, inline(f.Value))
		}
		markdownHead(w, names)
		markdownRow(w, values)
		fmt.Fprintln(w)
		for _, s := range p.Sections {
			markdownSection(w, s)
		}
	}
}

func markdownSection(w *bufio.Writer, s section) {
	title := s.Title
	if s.Aside != "" {
		title += " (" + s.Aside + ")"
	}
	if s.Folded {
		fmt.Fprintf(w, "<details><summary>%s</summary>\n\n", html.EscapeString(text.Line(title)))
		defer fmt.Fprint(w, "</details>\n\n")
	} else {
		fmt.Fprintf(w, "### %s\n\n", inline(title))
	}
	for _, f := range s.Findings {
		fmt.Fprintf(w, "- %s **%s**\n", markdownBadge(f.Badge), inline(f.Name))
		markdownFacts(w, "  ", f.Facts)
	}
	if s.Table != nil {
		markdownTable(w, s.Table)
	}
	markdownFacts(w, "", s.Facts)
	for _, item := range s.List {
		fmt.Fprintf(w, "- %s\n", inlineLines(item))
	}
	if s.Text != "" {
		fmt.Fprint(w, fenced("text", s.Text))
	}
	if s.Diff != "" {
		fmt.Fprint(w, fenced("diff", s.Diff))
	}
	fmt.Fprintln(w)
}

func markdownFacts(w *bufio.Writer, indent string, facts []fact) {
	for _, f := range facts {
		fmt.Fprintf(w, "%s- %s: %s\n", indent, f.Name, inlineLines(f.Value))
	}
}

func markdownTable(w *bufio.Writer, t *table) {
	names := []string{"Status"}
	for _, c := range t.Columns {
		names = append(names, c.Name)
	}
	markdownHead(w, names)
	for _, r := range t.Rows {
		cells := []string{markdownBadge(r.Badge)}
		for _, cell := range r.Cells {
			cells = append(cells, inlineLines(cell))
		}
		markdownRow(w, cells)
	}
}

func markdownHead(w *bufio.Writer, names []string) {
	markdownRow(w, names)
	fmt.Fprintf(w, "|%s\n", strings.Repeat("---|", len(names)))
}

func markdownRow(w *bufio.Writer, cells []string) {
	fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | "))
}
