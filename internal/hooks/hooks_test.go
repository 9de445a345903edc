package hooks_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/policy"
)

func approving(answer hooks.Answer, asked *int) func(*hooks.Config) {
	return func(c *hooks.Config) {
		c.Approver = func(context.Context, hooks.Request) hooks.Answer {
			if asked != nil {
				*asked++
			}
			return answer
		}
	}
}

func asking(approver policy.Approver) policy.Policy {
	return policy.Policy{Permissions: policy.Permissions{Ask: []policy.Rule{{Rule: "Bash(git commit *)"}}, Approver: approver}}
}

func TestUnreadableEventBlocks(t *testing.T) {
	for _, body := range []string{"", `{"hook_event_name":`, strings.Repeat(" ", hooks.MaxEvent+1)} {
		w := httptest.NewRecorder()
		newRig(t, policy.Policy{}).handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
		assert.Equal(t, http.StatusBadRequest, w.Code)
	}
}

func TestNoToolsReachTheModelBeforeAHookHasFired(t *testing.T) {
	request := []byte(`{"tools":[{"name":"Bash"}],"messages":[]}`)
	r := newRig(t, policy.Policy{})
	_, err := claude.CheckRequest(r.Hooks, request)
	require.Error(t, err)
	assert.Equal(t, record.Refused, r.ended)

	r.event(policy.SessionStart)
	_, err = claude.CheckRequest(r.Hooks, request)
	assert.NoError(t, err)
}

func TestToolThatRanWithoutOurConsentEndsTheRun(t *testing.T) {
	for name, c := range map[string]struct {
		command, result string
		seen, isError   bool
		want            record.Status
	}{
		"seen":            {"ls", "a", true, false, ""},
		"unseen":          {"ls", "a", false, false, record.PolicyViolation},
		"unseen, failed":  {"ls", "Exit code 2", false, true, record.PolicyViolation},
		"never started":   {"ls", "<tool_use_error>InputValidationError</tool_use_error>", false, true, ""},
		"denied":          {"rm x", "denied", true, true, ""},
		"denied, yet run": {"rm x", "", true, false, record.PolicyViolation},
	} {
		r := newRig(t, policy.Policy{Permissions: policy.Permissions{Deny: []policy.Rule{{Rule: "Bash(rm *)"}}}})
		r.Issued(c.command, "Bash")
		if c.seen {
			r.bash(policy.PreToolUse, c.command)
		}
		_, err := r.result(c.command, c.isError, c.result)
		assert.Equal(t, c.want, r.ended, name)
		assert.Equal(t, c.want != "", err != nil, name)
	}
}

func TestForgedEventsAreNotKept(t *testing.T) {
	r := newRig(t, policy.Policy{Agent: policy.Agent{Tools: []string{"Read"}}})
	for range hooks.MaxDenials + 10 {
		require.Equal(t, claude.Deny, r.bash(policy.PreToolUse, "ls").Permission)
	}
	assert.Zero(t, r.KnownCalls())
	assert.Len(t, r.Denials(), hooks.MaxDenials)
}

func TestOtherModeThanAskedEndsTheRun(t *testing.T) {
	r := newRig(t, policy.Policy{}, func(c *hooks.Config) { c.Mode = policy.ModePlan })
	assert.Equal(t, claude.Block, r.event(policy.UserPromptSubmit).Decision)
	assert.Equal(t, record.PolicyViolation, r.ended)
}

func TestResultIsWithheldWhenItsHookFails(t *testing.T) {
	r := newRig(t, withHooks(policy.Hook{Event: policy.PostToolUse, Run: "exit 1"}))
	r.Issued("ls", "Bash")
	r.bash(policy.PreToolUse, "ls")
	r.bash(policy.PostToolUse, "ls")
	body, err := r.result("ls", false, "private")
	require.NoError(t, err)
	assert.NotContains(t, body, "private")
	assert.Contains(t, body, "withheld")
}

func TestApproverCommand(t *testing.T) {
	for run, want := range map[string]string{
		`grep -q 'git commit -m x && ls'`: "",
		`echo not on Fridays; exit 1`:     "not on Fridays",
		`/no/such/approver`:               "not found",
		`sleep 60`:                        "no answer came in time",
		``:                                "nobody is here",
	} {
		approver := policy.Approver{Run: run}
		if run == "sleep 60" {
			approver.Timeout = 50 * time.Millisecond
		}
		got := newRig(t, asking(approver)).bash(policy.PreToolUse, "git commit -m x && ls")
		assert.Equal(t, want != "", got.Permission == claude.Deny, run)
		assert.Contains(t, got.PermissionReason, want, run)
	}
}

func TestApprovalCoversOneCallUnlessRemembered(t *testing.T) {
	for remember, want := range map[bool]int{false: 3, true: 2} {
		asked := 0
		r := newRig(t, asking(policy.Approver{}), approving(hooks.Answer{Allow: true, Remember: remember}, &asked))
		for _, command := range []string{"git commit -a", "git commit -a", "git commit --amend"} {
			r.Issued(command, "Bash")
			assert.Empty(t, r.bash(policy.PreToolUse, command).Permission)
			assert.Equal(t, claude.Allow, r.bash(policy.PermissionRequest, command).Answer.Behavior)
		}
		assert.Equal(t, want, asked)
	}
}

func TestAttendedCLIDoesItsOwnAsking(t *testing.T) {
	r := newRig(t, asking(policy.Approver{}), func(c *hooks.Config) { c.Attended = true })
	assert.Equal(t, claude.Ask, r.bash(policy.PreToolUse, "git commit -a").Permission)
	assert.Zero(t, r.bash(policy.PermissionRequest, "git commit -a"))
}

func TestGateSendsTheAgentBackAsOftenAsAllowed(t *testing.T) {
	const gate = "echo 2 tests failed && false"
	r := newRig(t, policy.Policy{Hooks: policy.Hooks{Gate: policy.Gate{Run: gate, Retries: new(2)}}})
	assert.Contains(t, r.event(policy.Stop).Reason, "output:\n\n2 tests failed")
	handIn := r.send(claude.HookInput{Event: string(policy.PreToolUse), Tool: rules.OutputTool, Input: []byte("{}")})
	assert.Contains(t, handIn.Specific.PermissionReason, gate)
	assert.Empty(t, r.event(policy.Stop).Decision)
	assert.Equal(t, record.Gate{Command: gate, ExitCode: 1, Output: "2 tests failed", Runs: 3}, r.RunGate(t.Context()))

	assert.Equal(t, claude.Allow, r.bash(policy.PreToolUse, gate).Permission)
	assert.Empty(t, r.bash(policy.PreToolUse, gate+"; rm x").Permission)
}

func TestWorkflowCostsNoRetryAndMakesNoWorktree(t *testing.T) {
	r := newRig(t, policy.Policy{Hooks: policy.Hooks{Gate: policy.Gate{Run: "false"}}})
	for kind, want := range map[string]string{"workflow": "", "shell": claude.Block} {
		in := claude.HookInput{Event: string(policy.Stop)}
		require.NoError(t, json.Unmarshal([]byte(`[{"type":"`+kind+`","status":"running"}]`), &in.Background))
		assert.Equal(t, want, r.send(in).Decision, kind)
	}
	for script, want := range map[string]record.Decision{"agent('a', {isolation: 'worktree'})": record.Deny, "worktree": ""} {
		got := r.Judge(claude.ReadCall("Workflow", []byte(`{"script":"`+script+`"}`))).Decision
		assert.Equal(t, want, got, script)
	}
}

func TestStopHookSeesWhatFollowsTheStructuredOutput(t *testing.T) {
	r := newRig(t, withHooks(policy.Hook{Event: policy.Stop, Run: "[ ! -e broken ] || { echo broken >&2; exit 2; }"}))
	r.send(claude.HookInput{Event: string(policy.PreToolUse), Tool: rules.OutputTool, Input: []byte("{}")})
	r.bash(policy.PreToolUse, "touch broken")
	writeFile(t, r.Workdir, "broken", "")
	r.event(policy.Stop)
	status, _ := r.Objection()
	assert.Equal(t, record.GateFailed, status)
}

func TestMaskIsNotSavedOverRealData(t *testing.T) {
	r := newRig(t, policy.Policy{Hooks: policy.Hooks{Redact: []policy.Redaction{{Pattern: `(\d{3})\d{4}`, Replace: "${1}****"}}}})
	writeFile(t, r.Workdir, "phones", "Li 1381234\n")
	writeFile(t, r.Workdir, "data/2024/list", "Li 1381234\n")
	writeFile(t, r.Workdir, "my phones", "Li 1381234\n")
	for _, c := range []struct{ tool, input, want string }{
		{"Bash", `{"command":"cd data && cd '2024'; echo 138**** >list"}`, claude.Deny},
		{"Bash", `{"command":"echo 'Li 138****' >'my phones'"}`, claude.Deny},
		{"Bash", `{"command":"cd data && echo 138**** >report"}`, ""},
		{"Write", `{"file_path":"phones","content":"Li Wei 138****"}`, claude.Deny},
		{"Edit", `{"file_path":"phones","old_string":"Li","new_string":"138****"}`, claude.Deny},
		{"Bash", `{"command":"cat >phones <<E\nLi 138****\nE"}`, claude.Deny},
		{"Bash", `{"command":"python3 -c \"open('phones','w').write('138****')\""}`, claude.Deny},
		{"Write", `{"file_path":"report","content":"Li has 138****"}`, ""},
		{"Edit", `{"file_path":"phones","old_string":"Li","new_string":"Li Wei"}`, ""},
	} {
		got := r.send(claude.HookInput{Event: string(policy.PreToolUse), Tool: c.tool, Input: []byte(c.input)})
		assert.Equal(t, c.want, got.Specific.Permission, c.input)
	}
}

func TestRulesSeeWhatTheInputNames(t *testing.T) {
	for _, c := range []struct{ rule, tool, input string }{
		{"Bash(rm *)", "Bash", `{"command":"rm x","Command":"ls"}`},
		{"Bash(rm *)", "Bash", `{"command":"ls","command":"rm x"}`},
		{"Bash(rm *)", "Bash", `{"command":["rm","x"]}`},
		{"Bash(rm *)", "Bash", `"rm x"`},
		{"Bash(rm *)", "Monitor", `{"command":"rm x"}`},
		{"Edit(tests/**)", "MultiEdit", `{"file_path":"tests/a"}`},
		{"Edit(tests/**)", "NotebookEdit", `{"notebook_path":"tests/a.ipynb"}`},
		{"Read(.env)", "Grep", `{"path":"sub/.env"}`},
		{"WebFetch(domain:example.com)", "WebFetch", `{"url":"https://u@EXAMPLE.com.:8/x"}`},
		{"Agent(general-purpose)", "Task", `{}`},
		{"Skill(deploy)", "Skill", `{"skill":"deploy"}`},
	} {
		r := newRig(t, policy.Policy{Permissions: policy.Permissions{Deny: []policy.Rule{{Rule: c.rule}}}})
		assert.Equal(t, record.Deny, r.Judge(claude.ReadCall(c.tool, []byte(c.input))).Decision, c.input)
	}
}
