// Package text handles what people and sandboxes write: it keeps untrusted text
// from acting on a terminal or a CI log, bounds it, and reads names, sizes and
// durations as people type them.
package text

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// CI runners obey "::name::" at the start of a line, and "##[name]",
// "##vso[" or "##teamcity[" anywhere in one.
var (
	leadingCommand = regexp.MustCompile(`(?m)^([\s\p{Z}]*)::`)
	inlineCommand  = regexp.MustCompile(`##(\w*)\[`)
)

// Line returns s as one line, with control characters written as escapes.
func Line(s string) string { return clean(s, "") }

// Block is like Line, but keeps line breaks and tabs.
func Block(s string) string { return clean(strings.ReplaceAll(s, "\r\n", "\n"), "\n\t") }

func clean(s, keep string) string {
	var b strings.Builder
	for _, r := range s {
		if !acts(r) || strings.ContainsRune(keep, r) {
			b.WriteRune(r)
			continue
		}
		b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
	}
	out := b.String()
	if strings.Contains(out, "::") {
		out = leadingCommand.ReplaceAllString(out, `$1\::`)
	}
	if strings.Contains(out, "##") {
		out = inlineCommand.ReplaceAllString(out, `##$1\[`)
	}
	return out
}

// acts reports whether r moves the cursor, starts an escape or reorders text.
func acts(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}
