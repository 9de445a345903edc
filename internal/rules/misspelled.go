package rules

import (
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/text"
)

// KnownTool reports whether a rule for this tool can match a call.
func KnownTool(tool string) bool {
	return slices.Contains(Tools, tool) || strings.HasPrefix(tool, MCPPrefix) || strings.Contains(tool, "*")
}

// Misspelled returns the tool that an unknown name narrowly misses. Any other
// unknown name may be a tool of a newer CLI.
func Misspelled(tool string) (meant string, ok bool) {
	if KnownTool(tool) || len(tool) <= 2 {
		return "", false
	}
	meant, edits := text.Nearest(tool, Tools)
	return meant, edits <= 2 && edits <= len(tool)/2
}
