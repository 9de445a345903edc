package rules

import (
	"cmp"
	"fmt"
)

// Entry is a rule's text and the reason that its author gave, if any.
type Entry struct {
	Rule   string
	Reason string
}

// Config holds a policy's rules.
type Config struct {
	Deny, Ask, Allow []Entry
	// HostWorkdir and HostHome, if set, let a rule name a file of the workdir by its path on the host.
	HostWorkdir, HostHome string
}

// Set decides on tool calls. It is safe for concurrent use.
type Set struct{ deny, ask, allow list }

// NewSet parses the rules, and fails on the first bad one.
func NewSet(c Config) (*Set, error) {
	deny, err := newList(c.Deny, c)
	if err != nil {
		return nil, err
	}
	ask, err := newList(c.Ask, c)
	if err != nil {
		return nil, err
	}
	allow, err := newList(c.Allow, c)
	if err != nil {
		return nil, err
	}
	return &Set{deny, ask, allow}, nil
}

// Verdict is what the rules say of a call.
type Verdict int

// The verdicts, weakest first.
const (
	None Verdict = iota // no rule applies, so the mode decides
	Allow
	Ask
	Deny
)

// Decision is a verdict with its grounds.
type Decision struct {
	Verdict Verdict
	Rule    string
	// Reason is for the model if the call is denied, and for the approver if it is asked about.
	Reason string
}

// Decide applies the deny rules, then the ask rules, then the allow rules.
// A command that cannot be read counts as matching every deny and ask rule for commands.
func (set *Set) Decide(call Call) Decision {
	s := newSubject(call)
	if h, ok := set.deny.find(s); ok {
		return Decision{Deny, h.String(), h.explain("denies", s) + " " + cmp.Or(h.reason, h.advice())}
	}
	if m, ok := set.deny.unchecked(s); ok {
		return Decision{Deny, m.String(), explainOpaque(m, s) +
			" Write it as plain commands, with each program's name spelled out."}
	}
	if h, ok := set.ask.find(s); ok {
		return Decision{Ask, h.String(), collapse(h.explain("needs approval for", s) + " " + h.reason)}
	}
	if m, ok := set.ask.unchecked(s); ok {
		return Decision{Ask, m.String(), explainOpaque(m, s)}
	}
	if m, ok := set.allow.grant(s); ok {
		return Decision{Verdict: Allow, Rule: m.String()}
	}
	return Decision{}
}

func (h hit) explain(verb string, s *subject) string {
	if h.text == "" {
		return fmt.Sprintf("The policy's rule %s %s the %s tool.", h.Rule, verb, s.tool)
	}
	return fmt.Sprintf("The policy's rule %s %s `%.200s`.", h.Rule, verb, h.text)
}

func explainOpaque(m matcher, s *subject) string {
	return fmt.Sprintf("This command cannot be checked against the policy's rule %s, because %s.",
		m.Rule, s.script.opaque)
}

// advice steers the model away from spending turns on other spellings of the same call.
func (m matcher) advice() string {
	const orSay = " If the task cannot be done that way, say so in your answer."
	switch {
	case m.Access() == Read:
		return "Work without this file's content, and do not try to read it by other means." + orSay
	case m.Access() == Write:
		return "Leave this file as it is, and make the change in other files." + orSay
	case m.IsCommand():
		return "Do not reword or wrap the command: go on without it." + orSay
	}
	return "Go on with the other tools." + orSay
}
