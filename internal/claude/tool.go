package claude

import (
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// OutputTool is the tool with which the model hands in structured output.
const OutputTool = "StructuredOutput"

// Names returns a tool's name and any other that it goes by.
func Names(tool string) []string {
	if tool == "Agent" || tool == "Task" {
		return []string{"Agent", "Task"}
	}
	return []string{tool}
}

func toolNames(tools []string) []string {
	var names []string
	for _, tool := range tools {
		names = append(names, rules.CanonicalTool(tool))
	}
	return names
}

// Offered reports whether a tool exists under agent.tools, which, like the
// CLI's --tools, has no say over MCP tools and structured output.
func Offered(tools []string, tool string) bool {
	if tools == nil || tool == OutputTool || strings.HasPrefix(tool, "mcp__") {
		return true
	}
	return slices.ContainsFunc(toolNames(tools), func(name string) bool { return slices.Contains(Names(tool), name) })
}

// MakesWorktree reports whether a call would move work to a git worktree under
// .claude/. That is a protected path, and no part of the run's changes.
func MakesWorktree(tool string, input []byte) bool {
	return tool == "EnterWorktree" ||
		Names(tool)[0] == "Agent" && jsonedit.String(jsonedit.Get(input, "isolation")) == "worktree" ||
		tool == "Workflow" && isolatedStep.MatchString(jsonedit.String(jsonedit.Get(input, "script")))
}

var isolatedStep = regexp.MustCompile(`\bisolation\W?\s*:\s*\Wworktree\b`)

// Subject returns the argument that says most about a call, such as its command
// or path, or else all of its strings. input is valid JSON, or empty. The result
// is plain text: JSON's escapes would hide matches from redaction.
func Subject(input []byte) string {
	for _, key := range []string{"command", "file_path", "notebook_path", "pattern", "url", "query", "description"} {
		if text := jsonedit.String(jsonedit.Get(input, key)); text != "" {
			return text
		}
	}
	var texts []string
	jsonedit.MapStrings(input, func(_, text string) string {
		texts = append(texts, text)
		return text
	})
	return strings.Join(texts, " ")
}

// Text returns the text of a message's or tool result's content, which is a
// string or a list of blocks.
func Text(content []byte) string {
	if jsonedit.IsString(content) {
		return jsonedit.String(content)
	}
	var texts []string
	for _, block := range jsonedit.Members(content) {
		if text := jsonedit.String(jsonedit.Get(block, "text")); text != "" {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n")
}

// Ran reports whether a tool result shows that the tool did its work. The CLI
// answers a call that it finds invalid or denied with an error, and asks no hook.
func Ran(isError bool, text string) bool { return !isError || strings.HasPrefix(text, "Exit code ") }

// DeniedByPath reports whether an error is the CLI's own refusal of a file
// tool, which comes before any hook and names no rule.
func DeniedByPath(text string) bool {
	return strings.HasPrefix(text, "<tool_use_error>") &&
		(strings.Contains(text, "denied by your permission settings") || strings.Contains(text, "deny rule"))
}

var notInName = regexp.MustCompile(`[^\w-]`)

// MCPTool returns the name under which the CLI offers a server's tool.
func MCPTool(server, tool string) string {
	return notInName.ReplaceAllString("mcp__"+server+"__"+tool, "_")
}

// CommandDeniedByPath reports whether an error is the CLI's own refusal of a
// command that names a denied path. That comes after the hooks.
func CommandDeniedByPath(text string) bool {
	return strings.HasPrefix(text, "Permission to use Bash with command ") && strings.HasSuffix(text, " has been denied.") ||
		!Ran(true, text) && strings.HasSuffix(text, " was blocked by a deny rule.")
}
