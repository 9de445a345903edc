package hostrule

import "slices"

// Covers reports whether the list opens all that rule does.
func (l List) Covers(rule Rule) bool {
	for _, port := range rule.Ports() {
		opens := func(r Rule) bool {
			sameNames := r.Host == rule.Host && r.Wildcard == rule.Wildcard
			return (sameNames || r.Wildcard && r.matches(rule.Host)) && slices.Contains(r.Ports(), port)
		}
		if !slices.ContainsFunc(l, opens) {
			return false
		}
	}
	return true
}
