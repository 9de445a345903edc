package rehearsal

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/rules"
)

func TestEachRuleCoversItsExample(t *testing.T) {
	for _, text := range []string{
		"Bash", "Bash(rm -rf *)", "Bash(git push:*)", "Bash(* --force)", "Bash(make)",
		"Read(.env)", "Read(./.env*)", "Read(~/.ssh/**)", "Read(//etc/passwd)", "Read(key?.[pP]em)", "Read([!a].txt)",
		"Edit", "Edit(tests/**)", "Write(/docs/)", "Edit(**/*.lock)", "Edit(/workspace/go.mod)", `Edit(a\*b)`,
		"WebFetch", "WebFetch(domain:*.example.com)", "Agent(Explore)", "Task", "Skill(deploy)", "mcp__db", "mcp__db__*",
	} {
		rule, err := rules.Parse(text)
		require.NoError(t, err)
		set, err := rules.NewSet(rules.Config{Deny: []rules.Entry{{Rule: text}}})
		require.NoError(t, err)
		call := exampleOfRule(rule)
		decision := set.Decide(call.read().Call)
		assert.NotEmpty(t, decision.Rule, "%s: %s", text, call)
	}
}

func TestMatching(t *testing.T) {
	for _, expression := range []string{
		`\b(1\d{2})\d{4}(\d{4})\b`, `[\w.+-]+@[\w-]+\.[\w.]+`, `(?i)password\s*=\s*\S+`, `\bAKIA[0-9A-Z]{16}\b`, `\p{Han}{2,}|x`,
	} {
		assert.Regexp(t, expression, matching(expression))
	}
}

func TestForMatcher(t *testing.T) {
	for matcher, tool := range map[string]string{"": "Bash", "Edit|Write": "Write", "mcp__db__.*": "mcp__db__q"} {
		assert.Equal(t, tool, exampleOfMatcher(matcher).Tool)
	}
}
