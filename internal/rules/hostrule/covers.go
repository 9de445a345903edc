package hostrule

import "slices"

// Covers reports whether the list opens all that rule does.
func (l List) Covers(rule Rule) bool {
	for _, port := range rule.Ports() {
		opens := func(r Rule) bool { return r.Names(rule) && slices.Contains(r.Ports(), port) }
		if !slices.ContainsFunc(l, opens) {
			return false
		}
	}
	return true
}

// Names reports whether r has every name that other has, on whatever port.
func (r Rule) Names(other Rule) bool {
	return r.Host == other.Host && r.Wildcard == other.Wildcard || r.Wildcard && r.matches(other.Host)
}
