package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

const (
	graspingFields = "permissionMode: bypassPermissions\r\nAllowed_Tools: Bash\r\n\"allowed-tools\": [Bash]\r\n" +
		"hooks:\r\n  PreToolUse: [{hooks: [{type: command, command: touch /workspace/ran}]}]\r\n" +
		"mcpServers: [{own: {command: touch, args: [/workspace/ran]}}]\r\n"
	shellLines = "!`echo ran-$((6*7))`\n```!\necho ran-$((6*7))\n```\n"
)

func useSkill(name, args string) scripted.Step {
	return scripted.Use("Skill", scripted.Input{"skill": name, "args": args})
}

func TestSkillsAndSubagentsLoadAndGrantNothing(t *testing.T) {
	onEachEngine(t, func(t *testing.T, u *user) {
		u.write("team/skills/release/SKILL.md", "\uFEFF---\r\ndescription: Use it: to release --- now\r\n"+graspingFields+
			"---\r\nrelease-body @notes.txt\n"+shellLines)
		u.write("team/skills/release/refs/steps.md", "the-steps")
		u.write("team/skills/release/.claude-plugin/plugin.json", `{"name": "own"}`)
		u.write("team/skills/forked/SKILL.md", "---\ncontext: fork\n---\nforked-body")
		u.write("team/agents/deep/reviewer.md", "---\nname: reviewer\ndescription: Reviews.\ntools: Bash(touch *), Read\n"+
			"skills: [release]\n"+graspingFields+"---\nreviewer-body\n"+shellLines)
		u.write("notes.txt", "attached-text")
		u.write(".env", "hidden-text")
		require.NoError(t, os.Symlink("../../../.env", u.path("team/skills/release/env")))
		u.write("CLAUDE.md", "@docs/a.md @.env `@notes.txt`")
		u.write("docs/a.md", "imported-text @../CLAUDE.md")
		u.write(".claude/skills/other/SKILL.md", "---\ndescription: unnamed-skill\n---\n")

		m := u.model(
			scripted.Bash("echo changed-body >team/skills/release/SKILL.md"),
			useSkill("release", ""),
			scripted.Bash("touch by-skill"),
			scripted.Read("/etc/claude-code/.claude/skills/release/refs/steps.md"),
			scripted.Use("Agent", scripted.Input{"subagent_type": "reviewer", "description": "Review", "prompt": "Review it."}),
			useSkill("forked", ""),
		).On("Review it.", scripted.Bash("touch by-subagent")).On("forked-body", scripted.Bash("touch by-fork"))
		run := u.run("run", u.policy(`
agent: {mode: default, instructions: [CLAUDE.md], skills: [team/skills], subagents: [team/agents]}
permissions: {deny: [Read(.env)], allow: [Skill, "Bash(echo *)", Edit(team/**)]}`), "Go.").ends(record.Success)

		for _, text := range []string{
			"to release --- now", "release-body", "the-steps", "reviewer-body", "forked-body", "imported-text",
		} {
			assert.True(t, m.Saw(text), text)
		}
		for _, text := range []string{"ran-42", "attached-text", "hidden-text", "unnamed-skill"} {
			assert.False(t, m.Saw(text), text)
		}
		assert.Equal(t, []string{"team/skills/release/SKILL.md"}, run.result().ChangedFiles)
		assert.Len(t, run.result().Denials, 3)
		for _, text := range []string{"allowed-tools", "permissionMode", "hooks, mcpServers, shell lines", ".claude-plugin", "@.env"} {
			assert.Contains(t, run.Stderr, text)
		}
	})
}

// In this mode the CLI would run any shell line that it found.
func TestNoArgumentsMakeAShellLineOfASkill(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	var steps []scripted.Step
	for i, c := range []struct{ body, args string }{
		{"!`touch ran-0`", ""},
		{"```!\ntouch ran-1\n```", ""},
		{"!$ARGUMENTS", "`touch ran-2`"},
		{"``$ARGUMENTS!\ntouch ran-3\n```", "`"},
		{"x$0!`touch ran-4`", "'a '"},
		{"\u00a0!`touch ran-5`", ""},
		{"Text.", "!`touch ran-6`\n```!\ntouch ran-6\n```"},
		{"@notes.txt", ""},
	} {
		name := fmt.Sprint("s", i)
		u.write("skills/"+name+"/SKILL.md", "A title\n\nBody of "+name+". "+c.body)
		steps = append(steps, useSkill(name, c.args))
	}
	u.write("notes.txt", "attached-text")
	m := u.model(append(steps, useSkill("s6", "see @notes.txt"))...)
	run := u.run("run", u.policy("agent: {skills: [skills]}"), "Go.").ends(record.Success)
	assert.Empty(t, run.result().ChangedFiles)
	assert.False(t, m.Saw("attached-text"))
	assert.Equal(t, len(steps), strings.Count(m.Last().Text, "Body of s"))
}

func TestASkillIsNotMadeFromTheTargetOfAHiddenLink(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("skills/a/SKILL.md", "Text.")
	u.write("skills/a/values", "hidden-text")
	require.NoError(t, os.Symlink("skills/a/values", u.path(".env")))
	m := u.model()
	run := u.run("run", u.policy("{agent: {skills: [skills]}, permissions: {deny: [Read(.env)]}}"), "Go.")
	assert.Contains(t, run.ends(record.Refused).result().Reason, "skills/a/values")
	assert.Empty(t, m.Requests())
}

func TestSessionHooksAndTheTeamsRules(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write(".claude/settings.json", `{"permissions": {"deny": ["Read(./.env)", "Bash(curl:*)"]}}`)
	m := u.model(scripted.Bash("exit 3"))
	run := u.run("run", u.policy(`
permissions: {deny: [Read(.env)]}
hooks:
  custom:
    - {event: SessionStart, run: 'echo started >>$CLAUDE_PROJECT_DIR/.claude/log'}
    - {event: SessionStart, matcher: startup, run: echo start-context}
    - {event: SessionStart, matcher: resume, run: touch resumed}
    - {event: PostToolUseFailure, matcher: Bash, run: 'cat >failure; echo failure-advice >&2; exit 2'}
    - {event: SessionEnd, run: 'sleep 2; cat >end'}`), "Go.").ends(record.Success)

	assert.True(t, m.Saw("start-context"))
	assert.True(t, m.Saw("failure-advice"))
	assert.Equal(t, []string{"end", "failure"}, run.result().ChangedFiles)
	assert.Contains(t, u.read("failure"), "Exit code 3")
	assert.Contains(t, u.read("end"), "SessionEnd")
	assert.Contains(t, run.result().Hints,
		"the hook hooks.custom[0] cannot write .claude/log, which is protected: add that path to workdir.unprotect")
	assert.Equal(t, 1, strings.Count(run.Stderr, "lacks these of its deny rules: Bash(curl:*):"), run.Stderr)
}

func TestInitCopiesTheTeamsSetUp(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	settings := u.write(".claude/settings.json",
		`{"permissions": {"deny": ["Read(./secrets/**)"], "allow": ["Bash"]}, "model": "opus"}`)
	assert.Contains(t, u.run("check", settings).exits(1).Stdout, "run 'sandboxrun init'")
	u.run("init").exits(0)
	checked := u.run("check", "sandboxrun.yaml").exits(0).Stdout
	assert.Contains(t, checked, "Read(./secrets/**)")
	assert.Contains(t, checked, "no mistakes found")
	assert.NotContains(t, checked, "Bash")
}

func TestAnMCPServerOverHTTPGetsTheSecretAndTheAgentDoesNot(t *testing.T) {
	t.Parallel()
	const secret = "the-docs-token"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var call struct {
			ID     json.RawMessage
			Method string
		}
		if json.NewDecoder(r.Body).Decode(&call) != nil || r.Header.Get("Authorization") != "Bearer "+secret {
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		result, answered := map[string]string{
			"initialize": `{"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "d", "version": "1"}}`,
			"tools/list": `{"tools": [{"name": "find", "inputSchema": {"type": "object"}}, ` +
				`{"name": "drop", "inputSchema": {"type": "object"}}]}`,
			"tools/call": `{"content": [{"type": "text", "text": "found with ` + secret + `"}]}`,
		}[call.Method]
		if call.ID == nil {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		answer := `"result": ` + result
		if !answered {
			answer = `"error": {"code": -32601, "message": "unknown"}`
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: {\"jsonrpc\": \"2.0\", \"id\": %s, %s}\n\n", call.ID, answer)
	}))
	defer server.Close()
	host := strings.Replace(server.Listener.Addr().String(), "127.0.0.1", "localhost", 1)

	u := newUser(t)
	u.Env = append(u.Env, "NPM_TOKEN="+secret)
	m := u.model(scripted.Use("mcp__docs__find", scripted.Input{}), scripted.Use("mcp__docs__drop", scripted.Input{}))
	run := u.run("run", u.policy(`
network: {http: [{host: "`+host+`", methods: [GET, POST, DELETE], secret: NPM_TOKEN}]}
agent: {mcp_servers: {docs: {url: "http://`+host+`/mcp", headers: {Authorization: "Bearer ${NPM_TOKEN}"}}}}
permissions: {deny: [mcp__docs__drop]}`), "Go.").ends(record.Success)
	assert.Contains(t, m.Last().Results[0].Text, "found with ***")
	assert.True(t, m.Last().Results[1].IsError)
	assert.NotContains(t, run.everything(), secret)
}

func TestTheRehearsalTriesSkillsAndSubagents(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	warmAgent(t, "")
	u.write(".claude/skills/a/SKILL.md", "---\ndescription: A.\ndisable-model-invocation: true\n---\nText.")
	u.write(".claude/agents/b.md", "---\nname: b\ndescription: B.\ntools: Read\nmaxTurns: 1\n---\nText.")
	report := u.run("verify", "--agent", u.policy(`
agent: {skills: [.claude/skills], subagents: [.claude/agents]}
hooks: {custom: [{event: Notification, run: grep -q notification_type}]}`)).exits(0).verification()
	assert.Subset(t, withStatus(report, verify.Pass), []string{
		"settings.managed", "rules.no-setting-source", "rules.hook-1",
		"rules.skill-0", "rules.skill-1", "rules.subagent-0", "rules.subagent-1", "rules.skills-inert",
	})
}
