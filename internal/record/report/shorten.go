package report

import (
	"fmt"
	"slices"
	"strings"
)

// A process in the sandbox can make records as large as it likes. These limits
// keep a page readable; the records themselves stay whole.
const (
	maxRows  = 300       // of a timeline, or of a list
	maxRuns  = 200       // that a batch's page unfolds
	maxCell  = 400       // bytes of one of their cells
	maxText  = 32 << 10  // bytes of a prompt or an answer
	maxPatch = 256 << 10 // bytes of a diff
)

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// bothEnds drops the middle of a long cell: a failed command says why at its end.
func bothEnds(cell string) string {
	if len(cell) <= maxCell {
		return cell
	}
	return clip(cell, maxCell/2) + strings.ToValidUTF8(cell[len(cell)-maxCell/2:], "")
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return clip(line, maxCell)
}

// shorten cuts the table to size, and says so if it dropped rows. Denials go
// last, so that a flood of harmless calls cannot push one off the page.
func (t *table) shorten() string {
	all := len(t.Rows)
	denials := 0
	for _, r := range t.Rows {
		if r.Badge == denied {
			denials++
		}
	}
	room := map[bool]int{true: maxRows, false: maxRows - denials}
	t.Rows = slices.DeleteFunc(t.Rows, func(r row) bool {
		room[r.Badge == denied]--
		return room[r.Badge == denied] < 0
	})
	for _, r := range t.Rows {
		for i, cell := range r.Cells {
			r.Cells[i] = bothEnds(cell)
		}
	}
	if len(t.Rows) == all {
		return ""
	}
	return fmt.Sprintf("%d of %d shown", len(t.Rows), all)
}

func shortList(items []string) []string {
	if len(items) <= maxRows {
		return items
	}
	return append(items[:maxRows:maxRows], fmt.Sprintf("… and %d more", len(items)-maxRows))
}
