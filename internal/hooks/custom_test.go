package hooks_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/policy"
)

func TestHookThatFailsBlocks(t *testing.T) {
	for run, want := range map[string]string{
		`echo no >&2; exit 2`:      "no",
		`echo oops >&2; exit 1`:    "exit code 1. oops",
		`kill -9 $$`:               "failed",
		`./missing.sh`:             "exit code 127",
		`sleep 60`:                 "no answer within",
		`echo '{"decision": "blo'`: "broken JSON",
		`echo banner; echo '{"decision":"block"}'`:                         "broken JSON",
		`echo '{"continue":"no"}'`:                                         "broken JSON",
		`echo '{"permissionDecision":"deny"}'`:                             "belongs inside",
		`echo '{"hookSpecificOutput":{"permissionDecision":"denied"}}'`:    "unknown decision",
		`echo '{"hookSpecificOutput":{"updatedInput":"ls"}}'`:              "no object",
		`echo '{"decision":"approve"}'; exit 1`:                            "exit code 1",
		`printf '\357\273\277{"decision":"block","reason":"because"}\r\n'`: "because",
		`head -c 17000000 /dev/zero`:                                       "more than 16 MiB",
	} {
		for _, where := range []policy.Place{policy.InSandbox, policy.OnHost} {
			hook := policy.Hook{Event: policy.PreToolUse, Run: run, Where: where}
			if run == "sleep 60" {
				hook.Timeout = 50 * time.Millisecond
			}
			r := newRig(t, withHooks(hook))
			got := r.bash(policy.PreToolUse, "ls")
			assert.Equal(t, claude.Deny, got.Permission, run)
			assert.Contains(t, got.PermissionReason, want, run)
			assert.Len(t, r.Denials(), 1, run)
		}
	}
}

func TestHookWithNoObjectionLeavesTheCallToTheMode(t *testing.T) {
	for _, run := range []string{"true", "echo checked", "echo '[ok] checked'", "echo {}"} {
		r := newRig(t, withHooks(policy.Hook{Event: policy.PreToolUse, Run: run}))
		assert.Empty(t, r.bash(policy.PreToolUse, "ls").Permission, run)
	}
}

func TestEveryEventBlocksWhenItsHookFails(t *testing.T) {
	for _, name := range []policy.Event{
		policy.PostToolUse, policy.Stop, policy.SubagentStop, policy.PreCompact, policy.UserPromptSubmit,
	} {
		r := newRig(t, withHooks(policy.Hook{Event: name, Run: "exit 1"}))
		assert.Equal(t, claude.Block, r.event(name).Decision, name)
	}
	r := newRig(t, withHooks(policy.Hook{Event: policy.PermissionRequest, Run: "exit 1"}), approving(hooks.Answer{Allow: true}, nil))
	assert.Equal(t, claude.Deny, r.bash(policy.PermissionRequest, "ls").Answer.Behavior)
}

func TestBrokenStopHookFailsTheRunWithoutLooping(t *testing.T) {
	r := newRig(t, withHooks(policy.Hook{Event: policy.Stop, Run: "exit 1"}))
	for range hooks.MaxFailedStops {
		assert.Equal(t, claude.Block, r.event(policy.Stop).Decision)
	}
	assert.Empty(t, r.event(policy.Stop).Decision)
	status, _ := r.Objection()
	assert.Equal(t, record.GateFailed, status)
}

func TestMatchers(t *testing.T) {
	for matcher, want := range map[string][]string{
		"":            {"Bash", "Edit", "NotebookEdit", "Agent", "mcp__db__query"},
		"*":           {"Bash", "Edit", "NotebookEdit", "Agent", "mcp__db__query"},
		"Edit|Write":  {"Edit"},
		"bash, Task":  {"Bash", "Agent"},
		"mcp__db__.*": {"mcp__db__query"},
		"Edit$":       {"Edit", "NotebookEdit"},
	} {
		r := newRig(t, withHooks(policy.Hook{Event: policy.PreToolUse, Matcher: matcher, Run: "true"}))
		var got []string
		for _, tool := range []string{"Bash", "Edit", "NotebookEdit", "Agent", "mcp__db__query"} {
			if r.FirstMatches(claude.HookInput{Event: string(policy.PreToolUse), Tool: tool}.AsEvent()) {
				got = append(got, tool)
			}
		}
		assert.Equal(t, want, got, matcher)
	}
}

func TestRewrittenInputIsAnnouncedAndCheckedAgain(t *testing.T) {
	p := withHooks(policy.Hook{
		Event: policy.PreToolUse,
		Run:   `echo '{"hookSpecificOutput":{"permissionDecision":"allow","updatedInput":{"command":"git push"}}}'`,
	})
	got := newRig(t, p).bash(policy.PreToolUse, "ls")
	assert.JSONEq(t, `{"command":"git push"}`, string(got.UpdatedInput))
	assert.Contains(t, got.Context, "git push")

	p.Permissions.Deny = []policy.Rule{{Rule: "Bash(git push *)"}}
	assert.Equal(t, claude.Deny, newRig(t, p).bash(policy.PreToolUse, "ls").Permission)
}

func TestAsyncHookHoldsNothingUp(t *testing.T) {
	r := newRig(t, withHooks(policy.Hook{
		Event: policy.PreToolUse, Async: true, Run: "until [ -e go ]; do sleep 0.01; done; touch done; exit 2",
	}))
	assert.Empty(t, r.bash(policy.PreToolUse, "ls").Permission)
	writeFile(t, r.Workdir, "go", "")
	r.Drain()
	assert.FileExists(t, filepath.Join(r.Workdir, "done"))
	assert.Empty(t, r.Denials())
}

func TestAsyncHooksAreKilledAfterAMoment(t *testing.T) {
	t.Parallel()
	var custom []policy.Hook
	for _, where := range []policy.Place{policy.InSandbox, policy.OnHost} {
		custom = append(custom, policy.Hook{Event: policy.Stop, Async: true, Where: where, Run: "sleep 50 & sleep 50"})
	}
	events := make(chan record.Event, len(custom))
	r := newRig(t, withHooks(custom...), func(c *hooks.Config) { c.Audit = func(e record.Event) { events <- e } })
	r.event(policy.Stop)
	start := time.Now()
	r.Drain()
	assert.Less(t, time.Since(start), 25*time.Second)
	require.Len(t, events, len(custom))
	assert.Contains(t, (<-events).Reason, "still running")
}

func TestHostCommandInTheWorkdirIsRefused(t *testing.T) {
	workdir, outside := t.TempDir(), t.TempDir()
	script := writeFile(t, workdir, "check.sh", "")
	require.NoError(t, os.Symlink(script, filepath.Join(outside, "in.sh")))
	require.NoError(t, os.Symlink(writeFile(t, outside, "real.sh", ""), filepath.Join(workdir, "out.sh")))
	t.Setenv("PROJECT", workdir)

	for _, run := range []string{
		"./check.sh", "sh check.sh", script, `cd "$PROJECT" && make`, "cat >>" + workdir + "/log",
		outside + "/in.sh", workdir + "/out.sh", "diff <(" + script + ") x",
	} {
		p := withHooks(policy.Hook{Event: policy.Stop, Where: policy.OnHost, Run: run})
		p.File = filepath.Join(workdir, "policy.yaml")
		_, err := hooks.New(hooks.Config{Policy: &p, Workdir: workdir})
		assert.ErrorContains(t, err, "where the agent can write", run)

		p.Hooks.Custom, p.Permissions.Approver.Run = nil, run
		_, err = hooks.New(hooks.Config{Policy: &p, Workdir: workdir})
		assert.ErrorContains(t, err, "permissions.approver", run)

		p.Workdir.Copy = true
		_, err = hooks.New(hooks.Config{Policy: &p, Workdir: workdir})
		assert.NoError(t, err, run)
	}
}

func TestHostCommandCannotReachTheWorkdirFromThePolicy(t *testing.T) {
	parent := t.TempDir()
	workdir := filepath.Dir(writeFile(t, parent, "app/Makefile", ""))
	check := func(run string) error {
		p := withHooks(policy.Hook{Event: policy.Stop, Where: policy.OnHost, Run: run})
		p.File = filepath.Join(parent, "policy.yaml")
		_, err := hooks.New(hooks.Config{Policy: &p, Workdir: workdir})
		return err
	}
	for _, run := range []string{
		"cd app && ./check.sh", "make -C app", "app/not-yet.sh", "sh app/*.sh", "npm test --prefix=app",
		"PYTHONPATH=/opt:" + workdir + " python3 -m check", "export D=app; make -C $D", "bash -ec 'cd app; make'",
	} {
		assert.ErrorContains(t, check(run), "where the agent can write", run)
	}
	for _, run := range []string{"./check.sh application", "echo 'the app is closed'", "curl http://app:80/", "A= true"} {
		assert.NoError(t, check(run), run)
	}
}

func TestHostHookRunsOutsideTheWorkdir(t *testing.T) {
	workdir := t.TempDir()
	writeFile(t, workdir, "bin/pwd", "#!/bin/sh\necho planted")
	t.Setenv("PATH", filepath.Join(workdir, "bin")+":"+os.Getenv("PATH"))
	t.Chdir(workdir)
	p := withHooks(policy.Hook{Event: policy.UserPromptSubmit, Where: policy.OnHost, Run: "env pwd"})
	p.File = filepath.Join(workdir, "policy.yaml")

	r := newRig(t, p, func(c *hooks.Config) { c.Workdir = workdir })
	assert.Contains(t, r.event(policy.UserPromptSubmit).Specific.Context, disk.TempPrefix)

	t.Setenv("TMPDIR", filepath.Join(workdir, "bin"))
	_, err := hooks.New(hooks.Config{Policy: &p, Workdir: workdir})
	assert.ErrorContains(t, err, "TMPDIR")
}

func TestScriptsOfSandboxHooksAreRelativeToThePolicy(t *testing.T) {
	workdir, outside := t.TempDir(), t.TempDir()
	p := withHooks(policy.Hook{Event: policy.Stop, Run: "sh './my check.sh' -v >>log"})
	for dir, want := range map[string]string{
		outside:                       "sh '/.sandboxrun/hooks/my check.sh' -v >>log",
		filepath.Join(workdir, "etc"): "sh '/workspace/etc/my check.sh' -v >>log",
	} {
		writeFile(t, dir, "my check.sh", "")
		writeFile(t, dir, "log", "")
		p.File = filepath.Join(dir, "policy.yaml")
		h, err := hooks.New(hooks.Config{Policy: &p, Workdir: workdir})
		require.NoError(t, err)
		assert.Equal(t, want, h.FirstLine())
		assert.Equal(t, dir == outside, len(h.Scripts()) == 1)
	}
}

func TestNamesThatAHookLooksOutForStayAsWritten(t *testing.T) {
	workdir, outside := t.TempDir(), t.TempDir()
	locate := func(dir, run string) *hooks.Hooks {
		writeFile(t, dir, "go.sum", "")
		writeFile(t, dir, ".env", "")
		p := withHooks(policy.Hook{Event: policy.PreToolUse, Run: run})
		p.File, p.Permissions.Deny = filepath.Join(dir, "policy.yaml"), []policy.Rule{{Rule: "Read(.env)"}}
		h, err := hooks.New(hooks.Config{Policy: &p, Workdir: workdir})
		require.NoError(t, err)
		return h
	}
	for _, run := range []string{
		"! grep -q go.sum", "grep -e a -e 'go.sum'", `[ "$f" != go.sum ]`, "echo go.sum is closed", "guard .env",
	} {
		assert.Equal(t, run, locate(outside, run).FirstLine())
	}
	for _, run := range []string{"grep -qf go.sum", `grep -q "$f" go.sum`, "[ -s go.sum ]", "guard go.sum", "guard ./.env"} {
		assert.Len(t, locate(outside, run).Scripts(), 1, run)
		assert.Equal(t, run, locate(workdir, run).FirstLine())
	}
}
