package rules

import (
	"regexp"
	"slices"
	"strings"
)

// OutputTool is the tool with which the model hands in structured output.
const OutputTool = "StructuredOutput"

func runsCommands(tool string) bool { return tool == "Bash" || tool == "Monitor" }

// ToolNames returns a tool's name and any other that it goes by.
func ToolNames(tool string) []string {
	if tool == "Agent" || tool == "Task" {
		return []string{"Agent", "Task"}
	}
	return []string{tool}
}

// Offered reports whether a tool exists under agent.tools, which has no say
// over MCP tools and structured output.
func Offered(tools []string, tool string) bool {
	if tools == nil || tool == OutputTool || strings.HasPrefix(tool, MCPPrefix) {
		return true
	}
	return slices.ContainsFunc(tools, func(name string) bool { return slices.Contains(ToolNames(tool), CanonicalTool(name)) })
}

var plainNames = regexp.MustCompile(`^[\w|, -]+$`)

// Matcher reads a hook's matcher: names with "|" or "," between them match
// exactly, and anything else is an unanchored regular expression.
func Matcher(matcher string) (*regexp.Regexp, error) {
	if matcher == "*" {
		matcher = ""
	} else if plainNames.MatchString(matcher) {
		matcher = "(?i)^(" + strings.NewReplacer(",", "|", " ", "").Replace(matcher) + ")$"
	}
	return regexp.Compile(matcher)
}
