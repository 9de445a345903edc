// Package lint finds what a valid policy says but cannot have meant, and names
// the layer that enforces each of its rules. It starts no sandbox.
package lint

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/policy"
)

// Severity says whether a finding stops a run.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Finding is one mistake.
type Finding struct {
	Severity Severity `json:"severity"`
	// Line is 0 if the value came from a flag.
	Line    int    `json:"line"`
	Message string `json:"message"`
	Fix     string `json:"fix"`
}

// Policy checks what needs no workdir. mode applies if the policy sets none.
func Policy(p *policy.Policy, mode policy.Mode) []Finding {
	c := newChecker(p)
	c.mode = cmp.Or(p.Agent.Mode, mode)
	c.toolNames()
	c.deadRules()
	c.approval()
	c.gate()
	c.hooks()
	c.redactions()
	c.env()
	c.network()
	c.files()
	return Sorted(c.found)
}

// Workdir checks the policy against the directory that it is for. The search of
// git's history ends with ctx, and then says that it did not finish.
func Workdir(ctx context.Context, p *policy.Policy, dir string) []Finding {
	c := newChecker(p)
	c.paths(dir)
	c.instructions(dir)
	c.hostCommands(dir)
	c.scripts(dir)
	c.history(ctx, dir)
	return Sorted(c.found)
}

// Sorted puts findings in the order of the file.
func Sorted(findings []Finding) []Finding {
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(a.Line, b.Line) })
	return findings
}

// rule is a permission rule and its key in the policy.
type rule struct {
	rules.Rule
	key string
}

type checker struct {
	*policy.Policy
	mode             policy.Mode
	deny, ask, allow []rule
	found            []Finding
}

func newChecker(p *policy.Policy) *checker {
	return &checker{
		Policy: p,
		deny:   parsed("permissions.deny", p.Permissions.Deny),
		ask:    parsed("permissions.ask", p.Permissions.Ask),
		allow:  parsed("permissions.allow", p.Permissions.Allow),
	}
}

// parsed leaves a malformed rule to Policy.Validate.
func parsed(key string, list []policy.Rule) (out []rule) {
	for i, entry := range list {
		if r, err := rules.Parse(entry.Rule); err == nil {
			out = append(out, rule{r, yamlfile.Index(key, i)})
		}
	}
	return out
}

func (c *checker) all() []rule { return slices.Concat(c.deny, c.ask, c.allow) }

func (c *checker) report(severity Severity, key, message, fix string) {
	c.found = append(c.found, Finding{severity, c.Line(key), message, fix})
}

func (c *checker) warn(key, fix, format string, args ...any) {
	c.report(Warning, key, fmt.Sprintf(format, args...), fix)
}
