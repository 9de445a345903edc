package report

import "strings"

type diffLine struct {
	Text string
	Tone tone // good if added, bad if removed, neutral for a header, else none
}

// diffLines classifies the lines of a patch in git's format.
func diffLines(patch string) []diffLine {
	var lines []diffLine
	inHeader := false // there "---" names a file; in a hunk it removes a line that starts with "--"
	for text := range strings.Lines(patch) {
		line := diffLine{Text: strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r")}
		switch {
		case strings.HasPrefix(text, "@@"):
			inHeader = false
			line.Tone = neutral
		case inHeader || strings.HasPrefix(text, "diff --git "):
			inHeader = true
			line.Tone = neutral
		case strings.HasPrefix(text, "+"):
			line.Tone = good
		case strings.HasPrefix(text, "-"):
			line.Tone = bad
		}
		lines = append(lines, line)
	}
	return lines
}
