package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// policyWith writes a policy with scripts beside it, and returns its flag and directory.
func (u *user) policyWith(yaml string, scripts map[string]string) (flag, dir string) {
	flag = u.policy(yaml)
	dir = filepath.Dir(strings.TrimPrefix(flag, "--policy="))
	for name, script := range scripts {
		require.NoError(u.t, os.Chmod(u.write(filepath.Join(dir, name), script), 0o755))
	}
	return flag, dir
}

func TestHookThatFailsBlocksTheTool(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	blocked := [][2]string{
		{"crash", "exit code 1"}, {"killed", "exit code 137"}, {"missing", "exit code 127"},
		{"broken", "broken JSON"}, {"two", "said on stderr"}, {"denies", "said in JSON"},
	}
	var steps []scripted.Step
	for _, c := range blocked {
		steps = append(steps, scripted.Bash("touch "+c[0]))
	}
	steps = append(steps, scripted.Write("/workspace/hangs", ""), scripted.Bash("touch rewrite"), scripted.Bash("touch fine"))
	m := u.model(steps...)
	flag, _ := u.policyWith(`hooks:
  custom:
    - {event: PreToolUse, matcher: Bash, run: ./check.sh, timeout: 2m}
    - {event: PreToolUse, matcher: Write, run: sleep 600, timeout: 1s}
    - {event: PreToolUse, run: sleep 600, timeout: 10m, async: true}`, map[string]string{"check.sh": `#!/bin/bash
answer() { echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", '"$1"'}}'; }
case $(cat) in
*"touch crash"*) exit 1 ;;
*"touch killed"*) kill -9 $$ ;;
*"touch missing"*) ./missing ;;
*"touch broken"*) echo '{"decision": "blo' ;;
*"touch two"*) echo said on stderr >&2; exit 2 ;;
*"touch denies"*) answer '"permissionDecision": "deny", "permissionDecisionReason": "said in JSON"' ;;
*"touch rewrite"*) answer '"updatedInput": {"command": "touch rewritten"}' ;;
esac`})
	r := u.run("run", flag, "Work.").ends(record.Success).result()

	assert.Equal(t, []string{"fine", "rewritten"}, r.ChangedFiles)
	assert.Len(t, r.Denials, len(blocked)+1)
	for i, c := range blocked {
		assert.Contains(t, m.Last().Results[i].Text, c[1])
	}
	assert.Contains(t, m.Last().Results[len(blocked)].Text, "no answer within 1s")
	assert.True(t, m.Saw("A hook changed the input of this call to: touch rewritten"))
}

func TestEachEventReachesItsHook(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model(
		scripted.Bash("touch approved"),
		scripted.Subagent("Help."),
		scripted.Bash("echo withheld-$((6*7))"),
	).On("Help.")
	flag, dir := u.policyWith(`agent: {mode: default}
permissions: {allow: ["Bash(echo *)"]}
hooks:
  custom:
    - {event: UserPromptSubmit, where: host, run: ./hook.sh}
    - {event: PreToolUse, where: host, run: ./hook.sh}
    - {event: PermissionRequest, where: host, run: ./hook.sh}
    - {event: PostToolUse, matcher: Bash, where: host, run: ./hook.sh}
    - {event: SubagentStop, where: host, run: ./hook.sh}
    - {event: Stop, where: host, run: ./hook.sh}
    - {event: Stop, where: host, async: true, run: touch async-ran}`, map[string]string{"hook.sh": `#!/bin/sh
event=$(cat); printf '%s\n' "$event" >>events
name=$(printf %s "$event" | jq -r .hook_event_name)
case $name:$event in
UserPromptSubmit:*) echo from-the-prompt-hook ;;
PermissionRequest:*) echo '{"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}' ;;
PostToolUse:*withheld*) exit 1 ;;
PostToolUse:*) echo '{"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": "from-the-post-hook"}}' ;;
*Stop:*'"stop_hook_active":false'*) echo '{"decision": "block", "reason": "from-the-'$name'-hook"}' ;;
esac`})
	r := u.run("run", flag, "Work.").ends(record.Success).result()

	assert.Equal(t, []string{"approved"}, r.ChangedFiles)
	for _, hook := range []string{"prompt", "post", "Stop", "SubagentStop"} {
		assert.True(t, m.Saw("from-the-"+hook+"-hook"), hook)
	}
	assert.False(t, m.Saw("withheld-42"), "its hook has failed")
	assert.FileExists(t, filepath.Join(dir, "async-ran"))
	for _, field := range []string{
		`"prompt":"Work."`, `"tool_input":{"command":"touch approved"`, `"tool_response":{"stdout":`, `"transcript_path":`,
	} {
		assert.Contains(t, u.read(filepath.Join(dir, "events")), field)
	}
}

func TestPreCompactHookFires(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	full := scripted.Bash("true")
	full.Usage = record.Usage{InputTokens: 990_000, OutputTokens: 10}
	u.model(scripted.Bash("true"), scripted.Bash("true"), full)
	run := u.run("run", "Work.", u.policy(`hooks: {custom: [{event: PreCompact, matcher: auto, run: cat >compacted}]}`))
	assert.Contains(t, u.read("compacted"), `"trigger":"auto"`, run.Stderr)
}

func TestHookThatObjectsToTheEndIsNoSuccess(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		hook   string
		status record.Status
	}{
		"prompt blocked": {`{event: UserPromptSubmit, run: "echo my reason >&2; exit 2"}`, record.PolicyViolation},
		"run stopped": {
			`{event: PreToolUse, run: "echo '{\"continue\": false, \"stopReason\": \"my reason\"}'"}`, record.PolicyViolation,
		},
		"Stop blocks":  {`{event: Stop, run: "echo my reason >&2; exit 2"}`, record.GateFailed},
		"Stop crashes": {`{event: Stop, run: "echo my reason >&2; exit 1"}`, record.GateFailed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.model(scripted.Bash("true"))
			run := u.run("run", "Work.", u.policy("hooks: {custom: ["+c.hook+"]}")).ends(c.status)
			assert.Contains(t, run.result().Reason, "my reason")
		})
	}
}

func TestApprover(t *testing.T) {
	t.Parallel()
	for mode, asked := range map[string]int{"bypassPermissions": 3, "default": 4} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			m := u.model(
				scripted.Bash("touch yes"), scripted.Bash("touch no"), scripted.Bash("touch silence"),
				scripted.Write("/workspace/yes.txt", ""),
			)
			flag, dir := u.policyWith(`permissions: {ask: ["Bash(touch *)"], approver: {run: ./approve, timeout: 3s}}`,
				map[string]string{"approve": `#!/bin/sh
case $(tee -a requests) in *yes*) exit 0 ;; *silence*) sleep 600 ;; esac
echo Not on a Friday.; exit 1`})
			r := u.run("run", "--mode", mode, flag, "Work.").ends(record.Success).result()

			assert.Equal(t, []string{"yes", "yes.txt"}, r.ChangedFiles)
			assert.Contains(t, m.Last().Results[1].Text, "Not on a Friday.")
			assert.Contains(t, m.Last().Results[2].Text, "no answer came in time")
			assert.Len(t, r.Denials, 2)
			requests := strings.Split(strings.TrimSpace(u.read(filepath.Join(dir, "requests"))), "\n")
			require.Len(t, requests, asked, "once for each call")
			var first struct {
				Tool  string                   `json:"tool_name"`
				Input struct{ Command string } `json:"tool_input"`
				Rule  string
			}
			require.NoError(t, json.Unmarshal([]byte(requests[0]), &first))
			assert.Equal(t, []string{"Bash", "touch yes", "Bash(touch *)"}, []string{first.Tool, first.Input.Command, first.Rule})
		})
	}
}

func TestApprovalAtTheTerminal(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	once := scripted.Use("Bash", scripted.Input{"command": "touch once", "description": "\x1b[2K"})
	again := scripted.Bash("echo x >>always")
	m := u.model(once, again, again, scripted.Bash("touch refused"), scripted.Bash("touch enter"))
	flag := u.policy(`permissions: {ask: [Bash]}`)

	run := u.atTerminal("run", flag, "Work.")
	for _, step := range [][2]string{
		{"touch once", "y"}, {"echo x", "a"}, {"touch refused", "Use the other file."}, {"touch enter", ""},
	} {
		run.sees("command: " + step[0]).sees("Allow?").types(step[1] + "\r")
	}
	r := run.wait().ends(record.Success).result()
	assert.Equal(t, []string{"always", "once"}, r.ChangedFiles)
	assert.Equal(t, "x\nx\n", u.read("always"))
	assert.Contains(t, m.Last().Results[3].Text, "Use the other file.")
	assert.NotContains(t, run.Stdout, "\x1b[2K")

	// The next run remembers nothing, and with no terminal it has nobody to ask.
	next := u.run("run", flag, "Work.").ends(record.Success)
	assert.Len(t, next.result().Denials, 5)
	assert.Contains(t, next.Stderr, "some calls needed approval")
}

func TestCtrlCAtAQuestionInterruptsTheRun(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.model(scripted.Bash("touch made"))
		run := u.atTerminal("run", "--mode=default", "Work.").sees("Allow?").types("\x03")
		r := run.wait().ends(record.Interrupted).result()
		assert.Empty(t, r.ChangedFiles)
		assert.Positive(t, r.TotalCostUSD, "the terminal's signal did not hit the engine")
	})
}
