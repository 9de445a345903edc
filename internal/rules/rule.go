// Package rules reads permission rules in Claude Code's syntax and decides on tool calls by them.
package rules

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text"
)

// Rule is a parsed "Tool" or "Tool(specifier)".
type Rule struct {
	// Tool is spelled as the CLI spells it, if it is a tool that we know.
	Tool string
	// Spec is "" if the rule covers every call of the tool.
	Spec string
}

// Tools names the CLI's built-in tools.
var Tools = []string{
	"Agent", "AskUserQuestion", "Bash", "CronCreate", "CronDelete", "CronList", "Edit",
	"EnterPlanMode", "EnterWorktree", "ExitPlanMode", "ExitWorktree", "Glob", "Grep", "LSP",
	"ListMcpResourcesTool", "Monitor", "MultiEdit", "NotebookEdit", "Read", "ReadMcpResourceTool",
	"ScheduleWakeup", "SendMessage", "Skill", "StructuredOutput", "Task", "TaskCreate", "TaskGet",
	"TaskList", "TaskOutput", "TaskStop", "TaskUpdate", "TodoWrite", "ToolSearch", "WebFetch",
	"WebSearch", "Workflow", "Write",
}

// CanonicalTool corrects the letter case of a built-in tool's name, and leaves any other name alone.
func CanonicalTool(name string) string {
	if tool, ok := text.FindName(name, Tools); ok {
		return tool
	}
	return name
}

// MCPPrefix starts the name of an MCP server's tool: mcp__SERVER__TOOL.
const MCPPrefix = "mcp__"

var (
	toolName   = regexp.MustCompile(`^[A-Za-z0-9_*-]+$`)
	secondRule = regexp.MustCompile(`^[^(]*\)[,; ]*\w+\(`)
)

// Parse reads a rule. The CLI drops a malformed rule in silence, so we must not pass one on.
func Parse(text string) (Rule, error) {
	tool, spec, hasSpec := strings.Cut(strings.TrimSpace(text), "(")
	tool = strings.TrimSpace(tool)
	if !toolName.MatchString(tool) {
		return Rule{}, fmt.Errorf("%q is not a rule: write Tool or Tool(specifier), "+
			"such as Bash(git push *) or Edit(tests/**)", text)
	}
	rule := Rule{Tool: CanonicalTool(tool)}
	if !hasSpec {
		return rule, nil
	}
	spec, closed := strings.CutSuffix(spec, ")")
	if !closed {
		return Rule{}, fmt.Errorf("rule %q does not end in \")\": close the parenthesis, "+
			"write one rule at a time, and quote a rule that holds a comma or \" #\"", text)
	}
	if rule.Spec = strings.TrimSpace(spec); rule.Spec == "" {
		return Rule{}, fmt.Errorf("rule %s() has an empty specifier: "+
			"fill it in, or write %[1]s alone to cover every call", rule.Tool)
	}
	if secondRule.MatchString(rule.Spec) {
		return Rule{}, fmt.Errorf("%q holds more than one rule: write each as an item of its own", text)
	}
	if rule.IsCommand() && strings.ContainsRune(rule.Spec, '\u00a0') {
		return Rule{}, fmt.Errorf("rule %q holds a no-break space, so it would match nothing: type a plain space", text)
	}
	if rule.Access() != NoPath {
		if _, err := pathrule.Parse(rule.Spec); err != nil {
			return Rule{}, err
		}
	}
	return rule, nil
}

// CoversAll reports whether the rule covers every call of its tool.
func (r Rule) CoversAll() bool { return r.Spec == "" || r.Spec == "*" && r.Access() == NoPath }

// IsCommand reports whether Spec is a pattern for shell commands.
func (r Rule) IsCommand() bool { return !r.CoversAll() && runsCommands(r.Tool) }

// String gives the rule in the CLI's syntax.
func (r Rule) String() string {
	if r.Spec == "" {
		return r.Tool
	}
	return r.Tool + "(" + r.Spec + ")"
}

// Access is what a path rule governs.
type Access int

// The kinds of access to a path.
const (
	NoPath Access = iota // the rule names no path
	Read
	Write
)

// Access tells whether Spec is a path pattern, and for which access. The CLI
// heeds only Read(path) and Edit(path); we take the other file tools' names to
// mean what their author meant.
func (r Rule) Access() Access {
	if r.Spec == "" {
		return NoPath
	}
	return toolAccess[r.Tool]
}

var toolAccess = map[string]Access{
	"Read": Read, "Grep": Read, "Glob": Read,
	"Edit": Write, "Write": Write, "MultiEdit": Write, "NotebookEdit": Write,
}
