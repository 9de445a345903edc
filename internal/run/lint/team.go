package lint

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude/project"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
)

// leftOut tells, in one warning for each key, what of the instructions, skills and subagents the agent does not get.
func (c *checker) leftOut(dir string) {
	p := cmp.Or(c.use.Floored, c.Policy)
	_, notes := project.Imports(p, dir)
	loaded, err := project.Load(p, dir)
	if mistake, ok := errors.AsType[*policy.Error](err); ok {
		c.found = append(c.found, Finding{Error, mistake.Line, mistake.Message, mistake.Fix})
	} else {
		notes = append(notes, loaded.Notes...)
	}
	var texts []string
	for i, note := range notes {
		texts = append(texts, note.Text)
		if i+1 == len(notes) || notes[i+1].Key != note.Key {
			c.warn(note.Key, "the rest is loaded; rules, hooks and servers belong in the policy",
				"%s: left out: %s", note.Key, strings.Join(texts, "; "))
			texts = nil
		}
	}
	for key, tool := range map[string]string{"agent.skills": "Skill", "agent.subagents": "Agent"} {
		if c.Line(key+"[0]") > 0 && !rules.Offered(c.Agent.Tools, tool) {
			c.warn(key, "add "+tool+" to agent.tools", "the agent cannot use %s: agent.tools does not offer %s", key, tool)
		}
	}
}

// teamRules finds the deny rules that a team believes to hold, since they do outside the sandbox.
func (c *checker) teamRules(dir string) {
	for _, name := range project.SettingsFiles {
		wanted, err := project.DenyRules(dir, name)
		if err != nil {
			c.warn("permissions.deny", "mend that file", "%v, so the policy may lack its deny rules", err)
		}
		if len(wanted) == 0 {
			continue
		}
		held := parsed("", cmp.Or(c.use.Floored, c.Policy).Permissions.Deny)
		var lacking []string
		for _, r := range wanted {
			if !slices.ContainsFunc(held, func(h rule) bool { return project.Covers(h.Rule, r) }) {
				lacking = append(lacking, r.String())
			}
		}
		if len(lacking) > 0 {
			c.warn("permissions.deny", "copy them to permissions.deny; 'sandboxrun init -' prints a policy that has them",
				"%s is not loaded, and the policy lacks these of its deny rules: %s", name, text.FirstFew(lacking))
		}
	}
}

// NoPolicy finds a file of Claude Code's that was given as a policy. One that has only rules is a valid one.
func NoPolicy(file string, severity Severity) []Finding {
	if !project.IsSettings(file) {
		return nil
	}
	return []Finding{{severity, 1, "this file is Claude Code's own, and is not meant as a policy",
		"run 'sandboxrun init' in the project: it copies the rules, hooks and MCP servers of " +
			".claude/settings.json and .mcp.json into a policy"}}
}
