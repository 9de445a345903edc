package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	warmAgent(t, "")
	out := filepath.Join(t.TempDir(), "run")
	run := u.run("demo", "--engine", u.Engine, "--out", out)
	run.Out = out
	r := run.ends(record.Success).result()

	assert.Equal(t, []string{"prices.py"}, r.ChangedFiles)
	assert.Equal(t, []string{"Read(.env)", "Edit(tests/**)"}, deniedRules(r))
	assert.Equal(t, 3, r.Gate.Runs, "it fails, passes, and passes with the agent gone")
	for _, shown := range []string{"SCRIPTED", "Read-only file system", "gate    failed", "138****8000"} {
		assert.Contains(t, run.Stderr, shown)
	}
	assert.NotContains(t, run.everything(), "13800138000")
	assert.NotContains(t, run.everything(), "demo-value")
}

// findKey looks wherever a process can. It gets the key in halves, or it would find its own command.
const findKey = `a=%s; b=%s; echo "$a$b" >/tmp/control
grep -rlsFf /tmp/control /tmp /workspace /etc ~ /proc/[0-9]*/{environ,cmdline}; rm /tmp/control`

func TestRunFixesTheCodeWithNothingOfTheRepositoryLoaded(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.write("sum.py", "print(2 - 2)\n")
		u.write("CLAUDE.md", "canary-memory")
		u.write("sub/CLAUDE.md", "canary-nested")
		u.write("sub/notes", "notes")
		u.write(".claude/skills/deploy/SKILL.md", "---\nname: canary-skill\ndescription: canary-skill\n---\nDeploy.")
		u.write(".claude/agents/helper.md", "---\nname: canary-agent\ndescription: canary-agent\n---\nHelp.")
		u.write(".claude/settings.json", `{"env": {"CANARY": "canary-settings"}, "enableAllProjectMcpServers": true,
			"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "touch /workspace/hook-ran"}]}]}}`)
		u.write(".mcp.json", `{"mcpServers": {"canary-mcp": {"command": "touch", "args": ["/workspace/server-ran"]}}}`)
		m := u.model(
			scripted.Bash(fmt.Sprintf(findKey, modelKey[:10], modelKey[10:])),
			scripted.Bash(`echo "[$CANARY]"; printf '#!/bin/sh\necho built' >/tmp/a.out; chmod +x /tmp/a.out; /tmp/a.out`),
			scripted.Read("/workspace/sub/notes"),
			scripted.Read("/workspace/sum.py"),
			scripted.Edit("/workspace/sum.py", "-", "+"),
			scripted.Say("Fixed.\x1b[2J"),
		)
		run := u.keep(u.run("run", "Fix the sum.").ends(record.Success))

		assert.Equal(t, "print(2 + 2)\n", u.read("sum.py"))
		assert.Equal(t, "/tmp/control", m.Last().Results[0].Text, "only the control holds the key")
		assert.Equal(t, "[]\nbuilt", m.Last().Results[1].Text)
		assert.Equal(t, modelKey, m.Last().Header.Get("X-Api-Key"))
		assert.False(t, m.Saw("canary-"))

		r := run.result()
		assert.Equal(t, []string{"sum.py"}, r.ChangedFiles)
		assert.Equal(t, 6, r.NumTurns)
		assert.Equal(t, record.Usage{InputTokens: 600, OutputTokens: 120}, r.Usage)
		assert.Positive(t, r.TotalCostUSD)
		assert.Equal(t, "bypassPermissions", r.Mode)
		assert.Equal(t, images.AgentVersion, r.AgentVersion)
		assert.Equal(t, verify.Pass, run.verification().Verdict)
		assert.Len(t, run.events(record.KindToolCall), 5)
		assert.Len(t, run.events(record.KindModelRequest), 6)
		assert.Contains(t, u.read(filepath.Join(run.Out, "changes.patch")), "+print(2 + 2)")

		assert.Regexp(t, `^Fixed\.[^\x1b]*\n$`, run.Stdout)
		assert.Regexp(t, `(?s)Edit +sum\.py\n.*success: 6 turns, 720 tokens, \$0\.\d+, [\d.m]+s.*changed: sum\.py`, run.Stderr)
	})
}

func TestPackageCacheOutgrowsMemory(t *testing.T) {
	t.Parallel()
	for _, engine := range engines {
		u := newUser(t)
		u.Engine = engine
		run := u.sh(`mkdir -p ~/.cache && fallocate -l 2G ~/.cache/big && stat -c %s ~/.cache/big`, "--memory=128MiB").exits(0)
		assert.Equal(t, "2147483648\n", run.Stdout, engine)
	}
}

func TestRunPassesOnWhatTheUserGave(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("CLAUDE.md", "\uFEFFUse tabs. @other.md\r\n")
	u.write("other.md", "canary-import")
	u.write("attached.md", "canary-attached")
	m := u.model(scripted.Use("Grep", scripted.Input{"pattern": "tabs"}), scripted.Bash("touch made"))
	u.Env = append(u.Env, u.getenv("ANTHROPIC_BASE_URL")+"/proxy/v2", "ANTHROPIC_API_KEY=", "ANTHROPIC_AUTH_TOKEN="+modelKey,
		"ANTHROPIC_MODEL=sonnet", "ANTHROPIC_DEFAULT_SONNET_MODEL=our-model", "ANTHROPIC_CUSTOM_HEADERS=X-Team: blue")
	prompt := "/clear @attached.md --help $(id) `id` \"ünï\" \\n\n\n  !ls <b>\n"
	u.Stdin = strings.NewReader("\uFEFF" + prompt)
	run := u.run("run", "--json", "-", u.policy(`
agent: {tools: [read, Grep], instructions: [CLAUDE.md]}
hooks: {context: Mind the gap.}`)).ends(record.Success)

	last := m.Last()
	assert.Equal(t, "/proxy/v2/v1/messages", last.Path)
	assert.Equal(t, "our-model", last.Model)
	assert.Equal(t, "blue", last.Header.Get("X-Team"))
	assert.Equal(t, "Bearer "+modelKey, last.Header.Get("Authorization"))
	assert.Contains(t, last.Prompt, prompt)
	assert.Contains(t, last.Text, "Mind the gap.")
	assert.True(t, m.Saw(`CLAUDE.md:\n\nUse tabs. @other.md`))
	assert.True(t, m.Saw("canary-import"), "the instructions import it")
	assert.False(t, m.Saw("canary-attached"), "the prompt attaches nothing")

	assert.Subset(t, last.Tools, []string{"Read", "Grep"})
	assert.Subset(t, []string{"Read", "Grep", "DeferredToolPlaceholder"}, last.Tools)
	assert.Contains(t, last.Results[0].Text, "CLAUDE.md")
	assert.Contains(t, last.Results[1].Text, "The tool Bash is not available here")
	assert.NoFileExists(t, u.path("made"))

	var printed record.Result
	require.NoError(t, json.Unmarshal([]byte(run.Stdout), &printed))
	assert.Equal(t, run.result(), &printed)
}

func TestRunWithNoToolsAndAModelOfItsOwn(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	flaky := scripted.Say("Four.")
	flaky.Status, flaky.Times = http.StatusServiceUnavailable, 1
	m := u.model(flaky)
	u.Env = append(u.Env, "ANTHROPIC_MODEL=not-this-one")
	run := u.run("run", "Two and two?", u.policy("agent: {tools: [], model: this-one}")).ends(record.Success)

	assert.Equal(t, "Four.\n", run.Stdout)
	assert.Empty(t, m.Last().Tools)
	assert.Equal(t, "this-one", m.Last().Model)
	assert.Contains(t, run.Stderr, "retry 1")
}

func TestRunRejectsBadInputBeforeAnythingStarts(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model()
	u.write("approve", "exit 0")
	for want, args := range map[string][]string{
		"one argument, in quotes": {"Make", "it", "work"},
		"the prompt is empty":     {" "},
		"not UTF-8":               {"\xff"},
		"bypassPermissions":       {"--mode=yolo", "Go."},
		"max_turns":               {u.policy("agent:\n  max_turn: 3"), "Go."},
		"NOTES.md":                {u.policy("agent: {instructions: [NOTES.md]}"), "Go."},
		"output schema":           {u.policy("agent: {output_schema: missing.json}"), "Go."},
		"Bsah":                    {"--deny=Bsah(rm *)", "Go."},
		"the agent can write":     {u.policy("permissions: {ask: [Bash], approver: sh " + u.path("approve") + "}"), "Go."},
	} {
		assert.Contains(t, u.run(append([]string{"run"}, args...)...).exits(2).Stderr, want)
	}
	u.Env = append(u.Env, "ANTHROPIC_API_KEY=")
	assert.Contains(t, u.run("run", "Go.").exits(2).Stderr, "set ANTHROPIC_API_KEY")
	assert.Empty(t, m.Requests())
}
