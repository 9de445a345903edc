package rules

import (
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
)

// matcher is a rule made ready for matching.
type matcher struct {
	Rule
	reason  string
	tool    *regexp.Regexp
	command commandPattern
	name    *regexp.Regexp
}

// list is the deny, the ask or the allow rules.
type list struct {
	matchers []matcher
	// Path rules are matched together, because one can be an exception to another.
	patterns map[Access]pathrule.List
	byPath   map[Access][]matcher
}

func newList(entries []Entry, c Config) (list, error) {
	l := list{patterns: map[Access]pathrule.List{}, byPath: map[Access][]matcher{}}
	for _, entry := range entries {
		rule, err := Parse(entry.Rule)
		if err != nil {
			return list{}, err
		}
		m := matcher{Rule: rule, reason: entry.Reason, tool: toolPattern(rule.Tool)}
		if access := rule.Access(); access != NoPath {
			pattern, err := pathrule.Parse(rule.Spec)
			if err != nil {
				return list{}, err
			}
			if c.HostWorkdir != "" {
				pattern = pattern.OnHost(c.HostWorkdir, c.HostHome)
			}
			l.patterns[access] = append(l.patterns[access], pattern)
			l.byPath[access] = append(l.byPath[access], m)
			continue
		}
		if rule.IsCommand() {
			m.command = newCommandPattern(rule.Spec)
		} else {
			m.name = whole(strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(rule.Spec), "domain:"), "."))
		}
		l.matchers = append(l.matchers, m)
	}
	return l, nil
}

// families names the tools that a rule for one of them covers, as in the CLI.
var families = map[string]string{
	"Bash":  "Bash|Monitor",
	"Edit":  "Edit|Write|MultiEdit|NotebookEdit",
	"Agent": "Agent|Task",
	"Task":  "Agent|Task",
}

func toolPattern(tool string) *regexp.Regexp {
	expr, ok := families[tool]
	if !ok {
		expr = wildcards(tool)
	}
	if strings.HasPrefix(tool, MCPPrefix) && strings.Count(tool, "__") == 1 {
		expr += "(?:__.*)?"
	}
	return regexp.MustCompile("^(?:" + expr + ")$")
}

// CoversTool reports whether the rule is about a tool, whatever its specifier.
func (r Rule) CoversTool(tool string) bool {
	if access := r.Access(); access != NoPath {
		return access == toolAccess[tool]
	}
	return toolPattern(r.Tool).MatchString(tool)
}

// hit is a rule that covers a call, and the text of the call that it matched.
type hit struct {
	matcher
	text string
}

// find is the wide reading, for deny and ask rules.
func (l list) find(s *subject) (hit, bool) {
	for _, m := range l.matchers {
		switch {
		case !m.tool.MatchString(s.tool):
		case m.CoversAll():
			return hit{matcher: m}, true
		case m.IsCommand():
			if text, ok := m.command.find(s.script); ok {
				return hit{m, text}, true
			}
		case s.name != "" && m.name.MatchString(s.name):
			return hit{m, s.name}, true
		}
	}
	if s.path != "" {
		access := toolAccess[s.tool]
		if i, ok := l.patterns[access].Match(s.path); ok {
			return hit{l.byPath[access][i], s.path}, true
		}
	}
	return hit{}, false
}

// unchecked returns a command rule that an opaque script might break.
func (l list) unchecked(s *subject) (matcher, bool) {
	if s.script == nil || s.script.opaque == "" {
		return matcher{}, false
	}
	return first(l.matchers, func(m matcher) bool { return m.IsCommand() && m.tool.MatchString(s.tool) })
}

// grant is the narrow reading, for allow rules.
func (l list) grant(s *subject) (matcher, bool) {
	m, ok := first(l.matchers, func(m matcher) bool {
		return m.tool.MatchString(s.tool) && (m.CoversAll() || s.name != "" && m.name.MatchString(s.name))
	})
	switch {
	case ok:
		return m, true
	case s.script != nil:
		return l.grantScript(s)
	case s.path != "":
		access := toolAccess[s.tool]
		// Only a List knows the exceptions, and only Grants reads a pattern narrowly.
		if _, covered := l.patterns[access].Match(s.path); covered {
			for i, pattern := range l.patterns[access] {
				if !pattern.Negated() && pattern.Grants(s.path) {
					return l.byPath[access][i], true
				}
			}
		}
	}
	return matcher{}, false
}

// grantScript needs a rule for every command, so that "make test && curl ..." is not "make *".
func (l list) grantScript(s *subject) (m matcher, ok bool) {
	if s.script.opaque != "" || s.script.effects {
		return matcher{}, false
	}
	for _, args := range slices.Backward(s.script.commands) {
		m, ok = first(l.matchers, func(m matcher) bool { return m.tool.MatchString(s.tool) && m.command.grants(args) })
		if !ok {
			break
		}
	}
	return m, ok
}

func first(matchers []matcher, test func(matcher) bool) (matcher, bool) {
	if i := slices.IndexFunc(matchers, test); i >= 0 {
		return matchers[i], true
	}
	return matcher{}, false
}
