package claude

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// tellTales are words of the CLI's arguments, settings, hook JSON, tool inputs and stream.
var tellTales = regexp.MustCompile(strings.Join(strings.Fields(`
	stream-json --setting-sources --permission-mode --output-format --append-system-prompt --json-schema
	--include-partial-messages --allowedTools --disallowedTools --mcp-config --add-dir
	managed-settings allowManagedHooksOnly CLAUDE_CODE_DISABLE_
	hookSpecificOutput hook_event_name permissionDecision updatedInput stop_hook_active tool_input tool_response
	notebook_path new_string subagent_type
	control_request control_response can_use_tool stream_event permission_denials terminal_reason error_max_ totalCostUSD
`), "|"))

// exceptions are the words that a file outside this package may have.
var exceptions = map[string][]string{
	// The approver's JSON is ours. It names its fields as a hook's, so that one script can serve as both.
	"internal/hooks/approve.go": {"tool_input"},
}

func TestOnlyThisPackageKnowsTheCLI(t *testing.T) {
	t.Parallel()
	module := os.DirFS("../..")
	files := 0
	require.NoError(t, fs.WalkDir(module, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && (path == "internal/claude" || path != "." && path[0] == '.') {
			return fs.SkipDir
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		source, err := fs.ReadFile(module, path)
		for _, word := range tellTalesIn(source) {
			assert.Contains(t, exceptions[path], word, "%s has %q: that belongs in internal/claude", path, word)
		}
		files++
		return err
	}))
	assert.Greater(t, files, 100)
}

func TestTellTalesAreFoundInLiteralsOnly(t *testing.T) {
	source := "// stream-json\ntype t struct{ A int `json:\"updatedInput\"` }\nconst c = \"--setting-sources=\""
	assert.Equal(t, []string{"updatedInput", "--setting-sources"}, tellTalesIn([]byte(source)))
}

func tellTalesIn(source []byte) (words []string) {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(source)), source, nil, 0)
	for {
		_, kind, literal := s.Scan()
		if kind == token.EOF {
			return words
		}
		if kind == token.STRING {
			words = append(words, tellTales.FindAllString(literal, -1)...)
		}
	}
}
