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

// Use says what a policy is used for. The zero Use is a command with no agent.
type Use struct {
	// Mode is set if there is an agent. It applies if the policy sets none.
	Mode policy.Mode
	// Attended says that a person or an SDK program answers the CLI's questions.
	Attended bool
	// Approver says that a Go program takes the place of the policy's approver.
	Approver bool
	// AnyWorkdir says that the workdir is chosen later, and checked then.
	AnyWorkdir bool
	// Floored, if set, is the policy with what its floors add.
	Floored *policy.Policy
}

// Policy checks what needs no workdir.
func Policy(p *policy.Policy, use Use) []Finding {
	c := newChecker(p)
	c.use = use
	c.mode, _ = cmp.Or(use.Floored, p).CapMode(cmp.Or(p.Agent.Mode, use.Mode)) // a floor lowers the default
	c.spelling(c.deny)
	c.redactions()
	c.env()
	c.cloudSecrets()
	c.network()
	c.http()
	c.image()
	if use.Mode != "" {
		c.spelling(slices.Concat(c.ask, c.allow))
		c.provider()
		c.toolNames()
		c.deadRules()
		c.approval()
		c.gate()
		c.hooks()
		c.outputSchema()
		c.remoteServers()
	}
	return Sorted(c.found)
}

// Empty finds a policy file that sets nothing, as one does that was cut short or never filled in.
func Empty(p *policy.Policy) []Finding {
	if p.File == "" || p.Digest() != new(policy.Policy).Digest() {
		return nil
	}
	return []Finding{{Warning, 1, "the policy is empty, so only the defaults apply, with no deny rule or gate",
		"see that this is the right file, or write one with 'sandboxrun init'"}}
}

// Floor checks the keys of a floor that add to a run.
func Floor(p *policy.Policy) []Finding {
	c := newChecker(p)
	c.spelling(slices.Concat(c.deny, c.ask))
	c.redactions()
	c.hooks()
	return Sorted(append(c.found, Empty(p)...))
}

// Workdir checks the policy against the directory that it is for. The search of
// git's history ends with ctx, and then says that it did not finish.
func Workdir(ctx context.Context, p *policy.Policy, dir string, use Use) []Finding {
	c := newChecker(p)
	c.use = use
	c.paths(dir)
	c.cwd(dir)
	if use.Mode != "" {
		c.instructions(dir)
		c.leftOut(dir)
		c.teamRules(dir)
		c.hostCommands(dir)
		c.credentialFiles(dir)
		c.scripts(dir)
	}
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
	use              Use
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
