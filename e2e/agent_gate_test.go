package e2e

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

const (
	startServer = `setsid nohup sleep 100 >/dev/null 2>&1 & echo $! >/tmp/server`
	// needsServer passes only while that process lives, or once the agent has done the work.
	needsServer = `--gate=test -e done || kill -0 "$(cat /tmp/server)"`
)

func TestAnSDKThatStopsAtTheResultSeesTheLastGate(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	shim, _ := u.shim("--mode=bypassPermissions", needsServer)
	u.model(scripted.Bash(startServer), scripted.Say("Done."))
	seen := u.sdk("untilResult", shim, "{}")
	require.Len(t, seen.Results, 1)
	assert.Equal(t, "error_during_execution", seen.Results[0].Subtype)
}

func TestAnSDKGoesOnAfterAFailedGate(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("server.py", localServer)
	shim, run := u.shim(u.policy(localServerPolicy), "--mode=bypassPermissions", needsServer)
	m := u.model(
		scripted.Bash(startServer), scripted.Say("First."),
		scripted.Use("mcp__local__where", nil), scripted.Bash("touch done"), scripted.Say("Second."),
	)
	seen := u.sdk("twoTurns", shim, "{}")
	require.Empty(t, seen.Errors)
	require.Len(t, seen.Results, 2)
	assert.Equal(t, "error_during_execution", seen.Results[0].Subtype)
	assert.Equal(t, "success", seen.Results[1].Subtype)
	assert.True(t, m.Saw("/workspace inside"), "the MCP server outlives the gate")
	assert.Equal(t, record.Success, run.result().Status)
	assert.Equal(t, 4, run.result().Gate.Runs, "each turn has one at its stop and one before its result")
	assert.Empty(t, run.result().Warnings)
}

func TestTheLastGateDoesNotWaitForAsyncHooks(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.model(scripted.Bash("true"), scripted.Say("Done."))
	const hook = "{event: %s, where: %s, async: true, timeout: 100s, run: 'sleep 100 & sleep 100'}"
	policy := u.policy("limits: {memory: 1GiB, pids: 256, timeout: 2m}\nhooks:\n  gate: 'true'\n  custom: [" +
		fmt.Sprintf(hook, "PreToolUse", "sandbox") + ", " + fmt.Sprintf(hook, "Stop", "host") + "]\n")
	run := u.run("run", policy, "Work.").ends(record.Success)
	assert.Equal(t, 1, strings.Count(run.Stderr, "passed: true"), "a gate that passes twice gets one line")
	hooks := run.events(record.KindHook)
	require.Len(t, hooks, 2)
	for _, e := range hooks {
		assert.Contains(t, e.Reason, "still running")
		assert.Less(t, e.DurationMS, time.Minute.Milliseconds())
	}
}

func TestAQueuedPromptStartsNoWorkUnderTheLastGate(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	asked := make(chan struct{})
	first := scripted.Say("First.")
	first.Before = func(context.Context, scripted.Request) { close(asked) }
	u.model(first, scripted.Bash("! test -e /tmp/gate && touch alone"), scripted.Say("Second."))
	const prompt = `{"type": "user", "message": {"role": "user", "content": "Go."}}` + "\n"
	stdin, prompts := io.Pipe()
	go func() {
		defer prompts.Close()
		_, _ = io.WriteString(prompts, prompt)
		select {
		case <-asked:
			_, _ = io.WriteString(prompts, prompt)
		case <-t.Context().Done():
		}
	}()
	u.Stdin = stdin
	run := u.run("claude", "--mode=bypassPermissions", "--gate=touch /tmp/gate; sleep 1; rm /tmp/gate", "--",
		"--input-format=stream-json", "--output-format=stream-json").ends(record.Success)
	assert.Equal(t, 2, strings.Count(run.Stdout, `"type":"result"`))
	assert.FileExists(t, u.path("alone"))
}
