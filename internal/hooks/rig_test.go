package hooks_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
	"github.com/sandboxrun/sandboxrun/policy"
)

// rig is Hooks with a temporary directory for a sandbox, and this test for a CLI.
type rig struct {
	*hooks.Hooks
	t       *testing.T
	handler http.Handler

	mu    sync.Mutex
	ended record.Status
}

func newRig(t *testing.T, p policy.Policy, change ...func(*hooks.Config)) *rig {
	t.Helper()
	redactor, err := redact.New(p.Hooks.Redact, nil)
	require.NoError(t, err)
	r, workdir := &rig{t: t}, t.TempDir()
	config := hooks.Config{
		Policy: &p, Workdir: workdir, Redactor: redactor, Format: claude.HookFormat{},
		Audit: func(record.Event) {},
		End: func(status record.Status, _ string) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.ended = status
		},
		Sandbox: func(ctx context.Context, c hooks.Command) (int, error) {
			line := ""
			for _, arg := range c.Args {
				line += " '" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
			}
			return hooks.RunOnHost(ctx, workdir, append(c.Env, "PATH="+os.Getenv("PATH")), "exec"+line, c)
		},
	}
	for _, f := range change {
		f(&config)
	}
	r.Hooks, err = hooks.New(config)
	require.NoError(t, err)
	r.handler = claude.HookHandler(t.Context(), r.Hooks)
	return r
}

func withHooks(custom ...policy.Hook) policy.Policy {
	return policy.Policy{Hooks: policy.Hooks{Custom: custom}}
}

func (r *rig) send(in claude.HookInput) (out claude.HookOutput) {
	r.t.Helper()
	in.Cwd = r.Workdir
	body, err := json.Marshal(in)
	require.NoError(r.t, err)
	w := httptest.NewRecorder()
	r.handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(string(body))))
	require.Equal(r.t, http.StatusOK, w.Code, w.Body)
	require.NoError(r.t, json.Unmarshal(w.Body.Bytes(), &out))
	return out
}

func (r *rig) event(name policy.Event) claude.HookOutput {
	return r.send(claude.HookInput{Event: string(name), Mode: "default"})
}

// bash sends a tool event for a command, which also serves as the call's id.
func (r *rig) bash(name policy.Event, command string) claude.HookDetail {
	input := fmt.Appendf(nil, `{"command":%s}`, jsonedit.Quote(command))
	return r.send(claude.HookInput{Event: string(name), Mode: "default", Tool: "Bash", Input: input, ToolUseID: command}).Specific
}

// result sends a request that carries one tool result.
func (r *rig) result(id string, isError bool, text string) (string, error) {
	body, err := claude.CheckRequest(r.Hooks, fmt.Appendf(nil,
		`{"messages":[{"role":"user","content":[{"type":"tool_result","tool_use_id":%q,"is_error":%t,"content":%q}]}]}`,
		id, isError, text))
	return string(body), err
}

func writeFile(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o755))
	return path
}
