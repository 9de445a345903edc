package pathrule

import (
	"slices"
	"strings"
)

// WithIgnore returns the cursor with the lines of a .gitignore file in its
// directory added. Start from the zero Cursor; a match means "ignored".
func (c Cursor) WithIgnore(text string) Cursor {
	c.threads = slices.Clip(c.threads)
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if g := ignoreLine(line); g != nil {
			c.threads = append(c.threads, thread{glob: g, state: g.closure(1)})
		}
	}
	return c
}

// ignoreLine follows gitignore(5). It returns nil for a line that matches nothing.
func ignoreLine(line string) *glob {
	line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
	trimmed := strings.TrimRight(line, " ")
	if trimmed != line && strings.HasSuffix(trimmed, `\`) {
		trimmed += " "
	}
	if strings.HasPrefix(trimmed, "#") {
		return nil
	}
	g := &glob{relative: true}
	line, g.negated = strings.CutPrefix(trimmed, "!")
	line, g.dirOnly = strings.CutSuffix(line, "/")
	if !strings.Contains(line, "/") {
		line = "**/" + line
	}
	names := strings.Split(strings.TrimPrefix(line, "/"), "/")
	if slices.Contains(names, "") || len(names) >= maxSegments {
		return nil
	}
	if names[len(names)-1] == "**" {
		names = append(names, "*")
	}
	for _, name := range names {
		g.segments = append(g.segments, wildcard(escape(name, "{}")))
	}
	return g
}
