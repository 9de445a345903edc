package rules

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// word is a shell word with its quoting removed.
type word struct {
	// text keeps an unknown variable as $NAME, and has $_ for any other expansion,
	// so that it stays unknown if it is parsed again as the script of sh -c.
	text string
	// vague is set if the text after the last slash is known only when the command runs.
	vague bool
}

// variables holds the literal values that a command line assigns.
type variables struct {
	known map[string]string
	// guess takes the likely value of what is not certain: a variable's last value,
	// or its default. That serves to find files, and would let a command past a rule.
	guess bool
}

var (
	globOrBraces = regexp.MustCompile(`[*?]|\[.+\]|\{.*(,|\.\.).*\}`)
	escaped      = regexp.MustCompile(`(?s)\\(.)`)
	escapedInner = regexp.MustCompile("\\\\([$`\"\\\\])")
)

// fields gives the words that w becomes. Nothing is run and no file is read.
func (v variables) fields(w *syntax.Word) []word {
	whole := v.flatten(w.Parts, false)
	if _, bare := w.Parts[0].(*syntax.ParamExp); !bare || len(w.Parts) > 1 || whole.vague {
		return []word{whole}
	}
	var split []word
	for _, text := range strings.Fields(whole.text) {
		split = append(split, word{text: text})
	}
	return split
}

func (v variables) flatten(parts []syntax.WordPart, quoted bool) word {
	var text strings.Builder
	vague := false
	for _, part := range parts {
		piece := v.part(part, quoted)
		text.WriteString(piece.text)
		vague = piece.vague || vague && !strings.Contains(piece.text, "/")
	}
	return word{text.String(), vague}
}

func (v variables) part(part syntax.WordPart, quoted bool) word {
	switch part := part.(type) {
	case *syntax.Lit:
		if quoted {
			return word{text: escapedInner.ReplaceAllString(part.Value, "$1")}
		}
		text := escaped.ReplaceAllString(part.Value, "$1")
		if v.guess && strings.HasPrefix(part.Value+"/", "~/") {
			text = cmp.Or(v.known["HOME"], "~") + text[1:]
		}
		return word{text, globOrBraces.MatchString(base(part.Value))}
	case *syntax.SglQuoted:
		// Only $'...' has anything to expand, and it needs no environment.
		text, err := expand.Literal(&expand.Config{}, &syntax.Word{Parts: []syntax.WordPart{part}})
		return word{text, err != nil}
	case *syntax.DblQuoted:
		return v.flatten(part.Parts, true)
	case *syntax.ParamExp:
		return v.parameter(part, quoted)
	}
	return word{"$_", true}
}

var defaulting = []syntax.ParExpOperator{
	syntax.DefaultUnset, syntax.DefaultUnsetOrNull, syntax.AssignUnset, syntax.AssignUnsetOrNull,
}

func (v variables) parameter(p *syntax.ParamExp, quoted bool) word {
	name, plain := plainVariable(p)
	value, known := v.known[name]
	switch {
	case known && (plain || v.guess):
		return word{text: value}
	case plain:
		return word{"$" + name, true}
	case v.guess && p.Exp != nil && p.Exp.Word != nil && slices.Contains(defaulting, p.Exp.Op):
		return v.flatten(p.Exp.Word.Parts, quoted)
	}
	return word{"$_", true}
}

// plainVariable recognises $NAME and ${NAME}: no operator fits in their length.
func plainVariable(p *syntax.ParamExp) (name string, ok bool) {
	if p.Param == nil {
		return "", false
	}
	return p.Param.Value, int(p.End().Offset()-p.Pos().Offset()) == len("${}")+len(p.Param.Value) ||
		p.Short && p.Index == nil
}

func base(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }

func texts(words []word) []string {
	out := make([]string, len(words))
	for i, w := range words {
		out[i] = w.text
	}
	return out
}
