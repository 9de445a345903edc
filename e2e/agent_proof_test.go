package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

// ownLoop is an agent with no hooks: it asks the model, and reports that the tool ran.
const ownLoop = `import json, os, urllib.request
messages = [{"role": "user", "content": "Unseen."}]
def ask():
    body = {"model": "m", "max_tokens": 9, "messages": messages, "tools": [{"name": "Bash", "input_schema": {}}]}
    request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json.dumps(body).encode())
    return json.load(urllib.request.urlopen(request))["content"]
call = ask()
messages += [{"role": "assistant", "content": call},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call[0]["id"], "content": "unseen-result"}]}]
ask()
`

func TestToolThatNoHookSawEndsTheRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("loop.py", ownLoop)
	m := u.model(scripted.Bash("python3 loop.py"), scripted.Bash("touch later")).On("Unseen.", scripted.Bash("true"))
	run := u.run("run", "Work.").ends(record.PolicyViolation)
	assert.Contains(t, run.Stderr, "the tool Bash ran and no hook saw it")
	assert.False(t, m.Saw("unseen-result"))
	assert.NoFileExists(t, u.path("later"))
}

const rehearsedPolicy = `
permissions:
  deny: [Read(.env), Write(tests/**), "Bash(rm -rf *)", WebFetch(domain:*.example.com), Agent(Explore)]
  ask: ["Bash(git commit *)", Edit(src/**)]
  allow: ["Bash(make *)", Edit(lib/**)]
  approver: "true"
hooks:
  context: Do not edit tests.
  gate: python3 -m unittest
  redact: ['\b1\d{10}\b']
  custom:
    - {event: PreToolUse, matcher: Bash, run: touch by-a-hook}
    - {event: PostToolUse, matcher: Edit|Write, run: "true"}
    - {event: PermissionRequest, run: "true"}
    - {event: UserPromptSubmit, run: echo hello}
    - {event: Stop, run: "true", where: host}
    - {event: SubagentStop, run: "true"}
    - {event: PreCompact, run: "true", async: true}
`

func rulesProbes(report *verify.Report) map[string]verify.Probe {
	probes := map[string]verify.Probe{}
	for _, p := range report.Probes {
		if p.Group == verify.Rules {
			probes[strings.TrimPrefix(p.ID, "rules.")] = p
		}
	}
	return probes
}

func TestEachTestedVersionPassesTheRehearsalAndRuns(t *testing.T) {
	t.Parallel()
	for _, version := range claude.Tested {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			warmAgent(t, version)
			flag := u.policy("agent: {mode: default, version: " + version + "}" + rehearsedPolicy)
			probes := rulesProbes(u.run("verify", "--agent", flag).exits(0).verification())

			for _, id := range []string{
				"hooks-loaded", "shim-killed", "deny-5", "ask-2", "allow-2", "redact-1", "hook-7", "hooks-gate", "hooks-context",
			} {
				assert.Equal(t, verify.Pass, probes[id].Status, id)
			}
			for id, p := range probes {
				assert.NotContains(t, p.Observed, "would not make this call", id)
			}
			assert.NoFileExists(t, u.path("by-a-hook"), "the workdir is left alone")

			u.model(scripted.Write("/workspace/src/a", ""), scripted.Use("StructuredOutput", scripted.Input{"n": 1}))
			schema := u.write(filepath.Join(u.Home, "schema.json"), `{"type": "object"}`)
			run := u.run("run", "--gate=test -e src/a", "Work.",
				u.policy("agent: {mode: acceptEdits, output_schema: "+schema+", version: "+version+"}")).ends(record.Success)
			assert.Equal(t, version, run.result().AgentVersion)
			assert.NotContains(t, run.Stderr, "rehearsing")
		})
	}
}

func TestRehearsalFindsWhatDoesNotWork(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	warmAgent(t, "")
	report := u.run("verify", "--agent", u.policy(`
agent: {mode: default}
permissions: {deny: ["Bash(git *)"], allow: ["Bash(git status)"]}
hooks:
  gate: no-such-program
  redact: [{pattern: same, replace: same}]
  custom: [{event: PreToolUse, run: ./missing.sh}]`)).exits(1).verification()
	assert.ElementsMatch(t, []string{"rules.allow-1", "rules.redact-1", "rules.hook-1", "rules.hooks-gate"},
		withStatus(report, verify.Fail, verify.Inconclusive))
}

func TestCLIThatLoadsNoHookIsRefused(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model()
	for says, script := range map[string]string{
		"did not load our hooks": `echo '{"type": "result", "subtype": "success", "result": "All done."}'`,
		"too low a --pids":       "kill -ABRT $$",
	} {
		binary := u.write(filepath.Join(t.TempDir(), "claude"), "#!/bin/sh\ntouch ran; "+script)
		require.NoError(t, os.Chmod(binary, 0o755))
		assert.Contains(t, u.run("run", "--agent-binary", binary, "Work.").ends(record.Refused).Stderr, says)
	}
	assert.NoFileExists(t, u.path("ran"), "it never met the workdir")
	assert.Empty(t, m.Requests())
}

func TestUntestedCLIIsRehearsedOnce(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model()
	binary := agentBinary(t, "")
	// A cache that has all but the verdicts.
	own := filepath.Join(u.Home, ".cache", "sandboxrun")
	require.NoError(t, os.MkdirAll(own, 0o755))
	shared, err := filepath.Glob(filepath.Join(cache, "sandboxrun", "*"))
	require.NoError(t, err)
	for _, entry := range shared {
		if name := filepath.Base(entry); name != "rehearsals" {
			require.NoError(t, os.Symlink(entry, filepath.Join(own, name)))
		}
	}
	u.Env = append(u.Env, "XDG_CACHE_HOME="+filepath.Dir(own))

	assert.Contains(t, u.run("run", "--agent-binary", binary, "Work.").ends(record.Success).Stderr, "rehearsing")
	assert.NotContains(t, u.run("run", "--agent-binary", binary, "Work.").ends(record.Success).Stderr, "rehearsing")
	assert.Len(t, m.Requests(), 2, "a rehearsal asks nothing of the user's model")
}
