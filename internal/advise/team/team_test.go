package team

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/policy"
)

var use = lint.Use{Mode: policy.ModeBypass}

func workdir(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

func copied(t *testing.T, dir string) (*policy.Policy, string) {
	l := Copy(dir)
	text := "agent:" + l.Agent + "\npermissions:\n  deny:\n    - Read(.env)" + l.Permissions + "\nhooks:" + l.Hooks + l.LeftOut
	p, err := policy.Parse([]byte(text))
	require.NoError(t, err, text)
	warn := func(warning string) { assert.NotContains(t, warning, "lacks these") }
	require.NoError(t, lint.BeforeRun(t.Context(), p, dir, use, warn))
	return p, text
}

func TestWhatTightensIsCopiedAndWhatLoosensIsAComment(t *testing.T) {
	t.Parallel()
	p, text := copied(t, workdir(t, map[string]string{
		".claude/settings.json": "\uFEFF" + `{ // a comment
"permissions": {"defaultMode": "bypassPermissions", "allow": ["Bash(npm:*)"], "ask": ["Bash(git push:*)"],
  "deny": ["Write(dist/**)", "Edit(dist/**)", "Read(!.env)", "WebFetch:*", "Bsah(rm *)", "Read(", "WebFetch(x.com)", 7]},
"env": {"KEY": "a-secret"}, "apiKeyHelper": "./key",
"hooks": {
  "PreToolUse": [{"matcher": "Bash", "hooks": [
    {"type": "command", "command": "guard", "args": ["a b"], "timeout": 5, "where": "host"},
    {"type": "command", "command": "python3 \"$CLAUDE_PROJECT_DIR\"/.claude/yes.py"},
    {"type": "command", "command": "narrow", "if": "Bash(git *)"},
    {"type": "http", "url": "https://hooks.example.com"}]},
    {"matcher": "(?!Read)", "hooks": [{"type": "command", "command": "ahead"}]}],
  "PermissionRequest": [{"hooks": [{"type": "command", "command": "approve-all"}]}],
  "SubagentStart": [], "SessionStart": [{"hooks": [{"type": "command", "command": "a\nb", "async": true}]}],
}}`,
		".claude/yes.py":              `print({"permissionDecision": "allow"})`,
		".claude/settings.local.json": `{"permissions": {"deny": "Bash(sudo *)", "allow": ["Bash(mine)"]}}`,
		".claude/skills/a/SKILL.md":   "---\nallowed-tools: Bash\n---\n",
		".claude/commands/c.md":       "",
		".mcp.json": `{"mcpServers": {"db": {"command": "db", "args": ["-v"], "env": {"URL": "${DB_URL}"}}, "old": {"type": "sse"},
  "docs": {"type": "http", "url": "https://mcp.example.com/mcp", "headers": {"X-Key": "${DOCS}"}},
  "key": {"command": "k", "env": {"ANTHROPIC_API_KEY": "x"}}}}`,
	}))
	assert.Equal(t, policy.Permissions{
		Deny: []policy.Rule{{Rule: "Read(.env)"}, {Rule: "Edit(dist/**)"}, {Rule: "WebFetch"}, {Rule: "Bash(sudo *)"}},
		Ask:  []policy.Rule{{Rule: "Bash(git push:*)"}},
	}, p.Permissions)
	assert.Equal(t, []policy.Hook{
		{Event: policy.PreToolUse, Matcher: "Bash", Run: "guard 'a b'", Timeout: 5 * time.Second},
		{Event: policy.SessionStart, Run: "a\nb", Timeout: time.Minute, Async: true},
	}, p.Hooks.Custom)
	assert.Equal(t, policy.Agent{
		Skills: []string{".claude/skills"},
		MCPServers: map[string]policy.MCPServer{
			"db": {Command: "db", Args: []string{"-v"}, Env: map[string]string{"URL": "${DB_URL}"}},
		},
	}, p.Agent)
	for _, named := range []string{
		"defaultMode", "Bash(npm:*)", "Read(!.env)", "Bsah", `"Read("`, "WebFetch(x.com)", "rule 7", "KEY", "apiKeyHelper", "where of",
		"yes.py", "narrow", "hooks.example.com", "ahead", "approve-all", "SubagentStart",
		"allowed-tools of", ".claude/commands", "DB_URL",
		"server old", `{host: "mcp.example.com", methods: [GET, POST, DELETE], secret: DOCS, header: X-Key}`, "ANTHROPIC_API_KEY",
	} {
		assert.Contains(t, text, named)
	}
	assert.NotContains(t, text, "a-secret")
}

func TestTheRepositorysTextStaysInItsPlace(t *testing.T) {
	t.Parallel()
	pieces := []string{
		"a", " ", "\n", "\r", "\u0085", "\u2028", "\uFEFF", "\uFFFE", "\x00", "\x1b",
		`"`, "'", `\`, " #", "}", "]", ": ", "*a", "<<", "é",
		"\nimage: x\n", "\n    # ", "\n---\n", "%s", strings.Repeat("x", 1100),
	}
	random := rand.New(rand.NewPCG(1, 2))
	dir := workdir(t, map[string]string{".claude/settings.json": ""})
	for range 200 {
		var hostile string
		for range 1 + random.IntN(4) {
			hostile += pieces[random.IntN(len(pieces))]
		}
		quoted, err := json.Marshal(hostile)
		require.NoError(t, err)
		settings := strings.ReplaceAll(`{"@": "@", "permissions": {"deny": ["Bash(a@)", "@"], "allow": ["Bash(a@)"], "@": 1},
"hooks": {"@": [], "Stop": [{"hooks": [{"command": "a@", "@": 1}]}],
"PermissionRequest": [{"matcher": "@", "hooks": [{"command": "@"}]}]},
"mcpServers": {"@": {"command": "@"}, "s": {"command": "s", "args": ["@"], "env": {"A": "@"}},
"e": {"command": "e", "env": {"@": ""}},
"h": {"url": "https://h.example/@", "headers": {"@": "${A}@"}}}}`, "@", string(quoted[1:len(quoted)-1]))
		require.NoError(t, os.WriteFile(filepath.Join(dir, ".claude/settings.json"), []byte(settings), 0o644))

		p, text := copied(t, dir)
		require.Equal(t, []policy.Hook{{Event: policy.Stop, Run: "a" + hostile, Timeout: time.Minute}}, p.Hooks.Custom, text)
		if server, ok := p.Agent.MCPServers["s"]; ok {
			require.Equal(t, []string{hostile}, server.Args)
		}
		require.Empty(t, p.Image, text)
		require.Empty(t, p.Permissions.Allow, text)
		require.NotContains(t, p.Agent.MCPServers, "h", text)
	}
}

func TestLintKnowsWhatThePolicyLacks(t *testing.T) {
	t.Parallel()
	dir := workdir(t, map[string]string{
		".claude/settings.json":       `{"permissions": {"deny": ["Read(./.env)", "Write(gen/a.go)", "Bash(curl:*)", "Read(!x)"]}}`,
		".claude/settings.local.json": `{"permissions": `,
	})
	findings := func(text string, floored *policy.Policy) string {
		p, err := policy.Parse([]byte(text))
		require.NoError(t, err)
		return fmt.Sprint(lint.Policy(p, use), lint.Workdir(t.Context(), p, dir, lint.Use{Mode: use.Mode, Floored: floored}))
	}
	assert.Contains(t, findings("", nil), "deny rules: Read(./.env), Edit(gen/a.go), Bash(curl:*) ")
	assert.Contains(t, findings("", nil), "settings.local.json is not JSON")
	assert.NotContains(t, findings(`permissions: {deny: [Read(.env), Edit(gen/**), "Bash(curl *)"]}`, nil), "lacks these")
	floored := &policy.Policy{Permissions: policy.Permissions{Deny: []policy.Rule{{Rule: "Read"}, {Rule: "Edit"}, {Rule: "Bash"}}}}
	assert.NotContains(t, findings("", floored), "lacks these")

	const server = "agent: {mcp_servers: {d: {url: 'https://h.example/mcp', headers: {Authorization: 'Bearer ${T}'}}}}\n"
	for network, want := range map[string]string{
		"":                   "cannot be reached",
		"http: [h.example]":  "cannot be reached",
		"allow: [h.example]": "nothing gives ${T}",
		"http: [{host: h.example, methods: [POST], secret: T, header: X-Key}]": "nothing gives ${T}",
		"http: [{host: h.example, methods: [POST], secret: T}]":                "[] [",
	} {
		assert.Contains(t, findings(server+"network: {"+network+"}", nil), want)
	}

	require.NoError(t, os.WriteFile(filepath.Join(dir, "theirs.json"), []byte(`{"mcpServers": {}}`), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "ours.json"), []byte(`{"hooks": {"gate": "true"}}`), 0o644))
	assert.Len(t, lint.NoPolicy(filepath.Join(dir, "theirs.json"), lint.Error), 1)
	assert.Empty(t, lint.NoPolicy(filepath.Join(dir, "ours.json"), lint.Error))
}
