package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// sdkModules installs the TypeScript SDK that the lock file pins, without the
// CLI that it bundles, using the developer's own settings for npm.
var sdkModules = sync.OnceValues(func() (string, error) {
	lock, err := os.ReadFile("testdata/sdk/package-lock.json")
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, fmt.Sprintf("agent-sdk-%.8x", sha256.Sum256(lock)))
	if _, err := os.Stat(dir); err == nil {
		return filepath.Join(dir, "node_modules"), nil
	}
	fresh, err := os.MkdirTemp(cache, "agent-sdk-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(fresh)
	if err := os.CopyFS(fresh, os.DirFS("testdata/sdk")); err != nil {
		return "", err
	}
	install := exec.Command("npm", "ci", "--omit=optional", "--no-audit", "--no-fund")
	install.Dir = fresh
	if output, err := install.CombinedOutput(); err != nil {
		return "", fmt.Errorf("npm ci: %w\n%s", err, output)
	}
	return filepath.Join(dir, "node_modules"), os.Rename(fresh, dir)
})

// seenBySDK is what testdata/sdk/program.mjs prints.
type seenBySDK struct {
	Asked, Hooked, Called, Modes, Errors []string
	Pieces, Stderr                       string
	Results                              []struct {
		Subtype, Result string
		SessionID       string          `json:"session_id"`
		Output          json.RawMessage `json:"structured_output"`
	}
}

// shim writes a shim in the workdir, and returns its path and its runs' directory.
func (u *user) shim(flags ...string) (path string, run *invocation) {
	u.t.Helper()
	run = &invocation{t: u.t, Out: filepath.Join(u.t.TempDir(), "run")}
	own := []string{
		"shim", "--engine", u.Engine, "--out", run.Out, "--memory=1GiB", "--pids=256", "--timeout", (deadline * 2 / 3).String(),
	}
	return strings.TrimSpace(u.run(slices.Concat(own, flags, []string{"bin/the shim's"})...).exits(0).Stdout), run
}

func (u *user) sdk(scenario, shim, options string) (seen seenBySDK) {
	u.t.Helper()
	modules, err := sdkModules()
	require.NoError(u.t, err)
	source, err := os.ReadFile("testdata/sdk/program.mjs")
	require.NoError(u.t, err)
	dir := u.t.TempDir()
	require.NoError(u.t, os.Symlink(modules, filepath.Join(dir, "node_modules")))
	program := u.write(dir+"/program.mjs", string(source))
	printed := u.host("timeout", fmt.Sprint(deadline.Seconds()), "node", program, scenario, shim, options)
	require.NoError(u.t, json.Unmarshal([]byte(printed), &seen), printed)
	return seen
}

// localServer is an MCP server that tells where it runs.
const localServer = `
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                           "serverInfo": {"name": "local", "version": "1"}},
            "tools/list": {"tools": [{"name": n, "description": n, "inputSchema": {"type": "object"}}
                                     for n in ("where", "drop")]},
            "tools/call": {"content": [{"type": "text", "text": os.getcwd() + " " + os.environ["WORD"]}]},
        }.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
`

const localServerPolicy = `
limits: {memory: 1GiB, pids: 256, timeout: 2m}
agent:
  mcp_servers:
    local: {command: python3, args: [server.py], env: {WORD: inside}}
`

func TestSDKKeepsItsCallbacksAndCannotLiftARule(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("keep", "kept\n")
	u.write("server.py", localServer)
	u.write("NOTES.md", "instructions-of-the-policy")
	u.write("CLAUDE.md", "memory-of-the-repository")
	shim, run := u.shim(u.policy(localServerPolicy + `  instructions: [NOTES.md]
permissions:
  deny: ["Bash(rm *)", mcp__calc__wipe]
  ask: ["Bash(echo ask*)"]
hooks:
  custom: [{event: PreToolUse, matcher: Bash, run: "! grep -q forbidden-by-hook || exit 2"}]
`))
	script := u.read(shim)
	look := fmt.Sprintf(`echo "[$ANTHROPIC_API_KEY$CALLER_SECRET$CLAUDE_CODE_SIMPLE]"; cat %s/keep; echo >>%q`, u.Dir, shim)
	m := u.model(
		scripted.Bash("touch allowed").Saying("Streaming along."),
		scripted.Bash("touch refused"),
		scripted.Bash("touch approval-swaps"),
		scripted.Bash("touch hook-swaps"),
		scripted.Bash("touch approval-hides"),
		scripted.Bash("touch hook-mends"),
		scripted.Bash("touch hook-asks"),
		scripted.Bash("echo ask now"),
		scripted.Use("mcp__calc__add", scripted.Input{"a": 2, "b": 3}),
		scripted.Use("mcp__calc__wipe", nil),
		scripted.Use("mcp__local__where", nil),
		scripted.Bash(look),
		scripted.Use("StructuredOutput", scripted.Input{"n": 5}),
	)
	seen := u.sdk("callbacks", shim, "{}")
	require.Empty(t, seen.Errors)
	assert.Equal(t, []string{"default"}, seen.Modes)
	assert.Equal(t, []string{
		"touch allowed", "touch refused", "touch approval-swaps", "touch approval-hides", "echo ask", "echo ask now",
		"mcp__calc__add", "mcp__local__where", look,
	}, seen.Asked)
	assert.Contains(t, seen.Hooked, "touch allowed")
	assert.Equal(t, []string{"add"}, seen.Called)
	assert.Contains(t, seen.Pieces, "Streaming along.")
	require.Len(t, seen.Results, 1)
	assert.JSONEq(t, `{"n": 5}`, string(seen.Results[0].Output))

	results := m.Last().Results
	require.GreaterOrEqual(t, len(results), 12)
	for step, text := range map[int]string{
		1: "Not today.", 2: "Bash(rm *)", 3: "Bash(rm *)", 4: "hooks.custom[0]", 8: "sum=5", 10: "/workspace inside",
		11: "[sandboxrun-placeholder-not-a-key]\nkept\n",
	} {
		assert.Contains(t, results[step].Text, text, "step %d", step)
	}
	assert.Contains(t, results[11].Text, "Read-only file system")
	assert.Equal(t, script, u.read(shim))
	assert.True(t, m.Saw("instructions-of-the-policy") && m.Saw("addition-of-the-caller"))
	assert.False(t, m.Saw("memory-of-the-repository"))

	result := run.result()
	assert.Equal(t, record.Success, result.Status)
	assert.Equal(t, []string{"allowed", "mended"}, result.ChangedFiles)
	var denied []string
	for _, denial := range result.Denials {
		denied = append(denied, denial.Input)
	}
	assert.Subset(t, denied, []string{"touch refused", "sh -c 'rm keep'", "touch forbidden-by-hook"})
}

func TestSDKSteersAndResumes(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	shim, _ := u.shim()
	m := u.model(
		scripted.Bash("tail -f /dev/null"),
		scripted.Write("/workspace/written", "text"),
		scripted.Say("First."),
		scripted.Say("Second."),
	)
	seen := u.sdk("steer", shim, `{"allowedTools": ["Bash"]}`)
	require.Len(t, seen.Errors, 1)
	assert.Contains(t, seen.Errors[0], `sandboxrun: the setting "disableAllHooks" does not pass`)
	require.Len(t, seen.Results, 2)
	assert.Equal(t, "error_during_execution", seen.Results[0].Subtype)
	assert.Equal(t, "First.", seen.Results[1].Result)
	assert.Equal(t, "claude-other-model", m.Last().Model)
	assert.Equal(t, "text", u.read("written"), "acceptEdits needs no approval")

	id := seen.Results[1].SessionID
	again := u.sdk("once", shim, fmt.Sprintf(`{"resume": %q}`, id))
	require.Empty(t, again.Errors)
	assert.Equal(t, "Second.", again.Results[0].Result)
	assert.Equal(t, id, again.Results[0].SessionID)
	assert.Equal(t, []string{"default"}, again.Modes, "a conversation brings no mode with it")
}

func TestSDKCannotChangeThePolicysMode(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	shim, _ := u.shim("--mode=default", "--gate=test -e written")
	u.model(scripted.Bash("tail -f /dev/null"), scripted.Write("/workspace/written", "text"))
	seen := u.sdk(
		"steer",
		shim,
		`{"allowedTools": ["Bash"], "permissionMode": "bypassPermissions", "allowDangerouslySkipPermissions": true}`,
	)
	assert.Equal(t, []string{"default"}, slices.Compact(seen.Modes))
	assert.Contains(t, seen.Stderr, "the mode is default, not bypassPermissions")
	require.Len(t, seen.Errors, 3)
	assert.Contains(t, seen.Errors[0], "the policy sets the mode default")
	assert.Contains(t, seen.Errors[2], "gate_failed", "the CLI's success is not the last word")
	assert.NoFileExists(t, u.path("written"))
}

func TestRefusalsReachTheSDKAsErrors(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model()
	shim, _ := u.shim()
	for options, want := range map[string]string{
		`{"settingSources": ["project"]}`:        "no setting source is loaded",
		`{"toolAliases": {"Bash": "mcp__x__y"}}`: `"toolAliases" does not pass`,
	} {
		seen := u.sdk("once", shim, options)
		assert.Contains(t, strings.Join(seen.Errors, "\n"), want)
	}
	shim, run := u.shim("--env=CLAUDE_CODE_SIMPLE=1")
	assert.Contains(t, strings.Join(u.sdk("once", shim, "{}").Errors, "\n"), "isolation was not proved")
	assert.Equal(t, record.Refused, run.result().Status)
	assert.Empty(t, m.Requests())

	// The Python SDK asks for the version first, and raises the answer to its first request.
	assert.Regexp(t, `^\d+\.\d+\.\d+ \(Claude Code\)`, u.host(shim, "-v"))
	u.Stdin = strings.NewReader(
		`{"type": "control_request", "request_id": "r1", "request": {"subtype": "initialize", "hooks": null}}` + "\n",
	)
	refused := u.run("claude", "--", "--output-format", "stream-json", "--bare", "--input-format", "stream-json").exits(2)
	assert.JSONEq(t, `{"type": "control_response", "response": {"subtype": "error", "request_id": "r1",
		"error": "sandboxrun: --bare is refused: it switches hooks off"}}`, refused.Stdout)
}

func TestShimKeepsItsFlagsAndReplacesOnlyAShim(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("policy.yaml", "agent: {version: 2.1.296}")
	u.run("shim", "--policy", "policy.yaml", "--deny", "Bash(echo 'a, b' $(x))", "--deny=Read(.env)", "shim").exits(0)
	assert.Contains(t, u.read("shim"), `'--deny=Bash(echo '\''a, b'\'' $(x))' \`+"\n\t'--deny=Read(.env)'")
	shim := u.path("shim")
	u.Dir = t.TempDir()
	u.write("policy.yaml", "agent: {version: 2.1.1}")
	assert.Equal(t, "2.1.296 (Claude Code)\n", u.host(shim, "--version"), "the workdir does not supply the policy")

	u.run("shim", shim).exits(0)
	assert.Contains(t, u.run("shim", "policy.yaml").exits(2).Stderr, "is not a shim")
	assert.Contains(t, u.run("shim", "cli.js").exits(2).Stderr, "as JavaScript")
	assert.Contains(t, u.run("shim", "--mode=fast", "other").exits(2).Stderr, "unknown mode")
	assert.NoFileExists(t, u.path("other"))
}

// Outside /tmp the link is part of the root filesystem, which each engine makes in its own way.
func TestTheWorkdirsHostPathWorksInside(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		// The path is part of the root's identity, so a fixed one keeps the caches small.
		u.Dir = fmt.Sprintf("/var/tmp/sandboxrun-e2e-%d-%s/work", os.Getuid(), u.Engine)
		t.Cleanup(func() { _ = os.RemoveAll(filepath.Dir(u.Dir)) })
		u.write("open", "by-its-host-path")
		u.write(".env", "hidden-by-a-rule")
		m := u.model(scripted.Read(u.path("open")), scripted.Read(u.path(".env")))
		u.run("claude", "--deny=Read(.env)", "--", "-p", "Look.").ends(record.Success)
		assert.Contains(t, m.Last().Results[0].Text, "by-its-host-path")
		assert.True(t, m.Last().Results[1].IsError)
		assert.False(t, m.Saw("hidden-by-a-rule"))
	})
}

func TestTheSandboxEndsWhenItsCallerHasGone(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.model(scripted.Hang(nil))
	unread, stdout, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, unread.Close())
	defer stdout.Close()
	u.Stdin = strings.NewReader(`{"type": "user", "message": {"role": "user", "content": "Go."}}`)
	orphan := u.command("claude", "--", "--input-format=stream-json", "--output-format=stream-json")
	orphan.Cmd.Stdout = stdout
	require.NoError(t, orphan.Cmd.Start())
	orphan.wait().ends(record.Interrupted)
}
