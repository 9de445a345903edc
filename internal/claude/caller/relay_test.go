package caller

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/policy"
)

// rig is a relay with real hooks, and what each side last got from it.
type rig struct {
	*Relay
	t           *testing.T
	caller, cli strings.Builder
}

func newRig(t *testing.T) *rig {
	p := &policy.Policy{Agent: policy.Agent{Mode: policy.ModeDefault}}
	p.Permissions.Deny = []policy.Rule{{Rule: "Bash(rm *)"}, {Rule: "mcp__my_db__drop"}}
	redactor, err := redact.New(nil, nil)
	require.NoError(t, err)
	h, err := hooks.New(
		hooks.Config{Policy: p, Workdir: t.TempDir(), Redactor: redactor, Attended: true, Audit: func(record.Event) {}},
	)
	require.NoError(t, err)
	r := &rig{t: t}
	toCaller := func(line []byte) { r.caller.Write(line) }
	withoutKey := func(line []byte) []byte {
		return bytes.ReplaceAll(line, []byte("the-real-key"), []byte("sandboxrun-placeholder"))
	}
	r.Relay = &Relay{Hooks: h, Observe: toCaller, ToCaller: toCaller, ToCLI: &r.cli, WithoutKey: withoutKey}
	return r
}

func (r *rig) callerSays(line string) error {
	r.caller.Reset()
	r.cli.Reset()
	return r.FromCaller(r.t.Context(), strings.NewReader(line))
}

func (r *rig) cliSays(line string) {
	r.caller.Reset()
	r.cli.Reset()
	r.FromCLI([]byte(line))
}

func requestLine(id, body string) string {
	return fmt.Sprintf(`{"type":"control_request","request_id":%q,"request":%s}`, id, body)
}

func answerLine(id, body string) string {
	return fmt.Sprintf(`{"type":"control_response","response":{"subtype":"success","request_id":%q,"response":%s}}`, id, body)
}

func TestTheCallersRequestsPassAnAllowlist(t *testing.T) {
	r := newRig(t)
	for _, body := range []string{
		`{"subtype":"update_settings"}`, `{"subtype":"reload_plugins"}`, `{"subtype":"set_cwd"}`, `{"subtype":"mcp_call"}`,
		`{"subtype":"set_permission_mode","mode":"bypassPermissions"}`,
		`{"subtype":"apply_flag_settings","settings":{"env":{"A":"1"}}}`,
		`{"subtype":"interrupt","subtype":"update_settings"}`, `{"subtype":"update_settings","Subtype":"interrupt"}`, `null`,
	} {
		require.NoError(t, r.callerSays(requestLine("1", body)))
		assert.Contains(t, r.caller.String(), `"subtype":"error"`, body)
		assert.Empty(t, r.cli.String(), body)
	}
	require.NoError(
		t,
		r.callerSays(
			"\uFEFF"+requestLine("1", `{"subtype":"mcp_set_servers","servers":{"a":{"env":{"K":"the-real-key"}}}}`)+"\r\n\r\n",
		),
	)
	assert.Contains(t, r.cli.String(), `"K":"sandboxrun-placeholder`)

	for _, line := range []string{
		requestLine("1", `{"subtype":"initialize","plugins":[{}]}`), `{"type":"update_environment_variables"}`, "text",
		strings.Repeat(" ", maxLine+1),
	} {
		require.Error(t, r.callerSays(line+"\n"+`{"type":"user"}`))
		assert.Empty(t, r.cli.String(), "no prompt follows a refusal")
	}
}

func TestTheSandboxCannotAskForMore(t *testing.T) {
	r := newRig(t)
	call := `{"subtype":"mcp_message","server_name":"my.db","message":{"method":"tools/call","params":{"name":%q}}}`
	r.cliSays(requestLine("1", fmt.Sprintf(call, "query")))
	assert.Contains(t, r.caller.String(), "query")
	for _, line := range []string{
		requestLine("1", fmt.Sprintf(call, "query")), requestLine("2", fmt.Sprintf(call, "drop")),
		requestLine("3", `{"subtype":"oauth_token_refresh"}`),
	} {
		r.cliSays(line)
		assert.Empty(t, r.caller.String(), line)
		assert.Contains(t, r.cli.String(), `"subtype":"error"`)
	}
	r.cliSays(`{"type":"control_response","response":{"request_id":"1","pending_permission_requests":[{}]}}`)
	assert.JSONEq(t, `{"type":"control_response","response":{"request_id":"1"}}`, r.caller.String())

	for i := range maxOpen {
		r.cliSays(requestLine(fmt.Sprint("open-", i), `{"subtype":"elicitation"}`))
	}
	assert.Contains(t, r.cli.String(), "too many requests")
}

func TestAnswersAreCheckedAgain(t *testing.T) {
	const (
		approval = `{"subtype":"can_use_tool","tool_name":"Bash","input":{"command":"ls"}}`
		hook     = `{"subtype":"hook_callback","input":{"tool_name":"Bash","tool_input":{"command":"ls"},"cwd":"/workspace"}}`
		remove   = `"updatedInput":{"command":"rm x"}`
	)
	r := newRig(t)
	for _, c := range []struct{ question, answer, want string }{
		{approval, `{"behavior":"allow",` + remove + `}`, `"behavior":"deny"`},
		{hook, `{"hookSpecificOutput":{` + remove + `}}`, `"permissionDecision":"deny"`},
		{hook, `{"hookSpecificOutput":{"decision":{"behavior":"allow",` + remove + `}}}`, `"behavior":"deny"`},
		{approval, `{"behavior":"allow","updatedInput":{"command":"pwd"}}`, `{"behavior":"allow","updatedInput":{"command":"pwd"}}`},
		{
			approval, `{"behavior":"allow","updatedPermissions":[{"type":"setMode","mode":"acceptEdits"},` +
				`{"type":"addRules","destination":"userSettings"}]}`,
			`"updatedPermissions":[{"destination":"session","type":"addRules"}]`,
		},
	} {
		r.cliSays(requestLine("1", c.question))
		require.NoError(t, r.callerSays(answerLine("1", c.answer)))
		assert.Contains(t, r.cli.String(), c.want)
		assert.NotContains(t, r.cli.String(), remove)
	}
	require.NoError(t, r.callerSays(answerLine("1", `{"behavior":"allow",`+remove+`}`)))
	assert.Empty(t, r.cli.String(), "an answer to no question")
}
