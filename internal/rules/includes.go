package rules

import (
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
)

// Includes reports whether r, as a deny or ask rule, plainly covers every call that other does.
// It matches the other rule's text, wildcards and all, so it can miss a case.
func (r Rule) Includes(other Rule) bool {
	switch {
	case !r.CoversTool(other.Tool):
		return false
	case r.CoversAll() || r == other:
		return true
	case other.CoversAll():
		return false
	case r.IsCommand():
		return newCommandPattern(r.Spec).grants([]string{newCommandPattern(other.Spec).spec})
	case r.Access() != NoPath && strings.HasSuffix(r.Spec, "/**") && strings.IndexAny(other.Spec, "!/~") != 0:
		pattern, err := pathrule.Parse(r.Spec)
		return err == nil && !pattern.Negated() && pattern.Match(other.Spec)
	}
	return false
}
