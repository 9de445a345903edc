package rehearsal

import (
	"regexp/syntax"
	"strings"
)

// matching returns a short text with the shape of a regular expression. It
// ignores assertions such as \b, so the caller must check that it does match.
func matching(expression string) string {
	tree, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return ""
	}
	return text(tree)
}

func text(tree *syntax.Regexp) string {
	switch tree.Op {
	case syntax.OpLiteral:
		return string(tree.Rune)
	case syntax.OpCharClass:
		return member(tree.Rune)
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return "q"
	case syntax.OpCapture, syntax.OpAlternate, syntax.OpStar, syntax.OpPlus, syntax.OpQuest:
		return text(tree.Sub[0])
	case syntax.OpRepeat:
		return strings.Repeat(text(tree.Sub[0]), max(tree.Min, 1))
	case syntax.OpConcat:
		var all strings.Builder
		for _, sub := range tree.Sub {
			all.WriteString(text(sub))
		}
		return all.String()
	default:
		return ""
	}
}

// member picks a character from pairs of bounds, a word character if it can.
func member(ranges []rune) string {
	for _, r := range "q7Q " {
		for i := 0; i < len(ranges); i += 2 {
			if ranges[i] <= r && r <= ranges[i+1] {
				return string(r)
			}
		}
	}
	if len(ranges) == 0 {
		return ""
	}
	return string(ranges[len(ranges)-1])
}
