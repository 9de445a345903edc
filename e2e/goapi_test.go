package e2e

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun"
	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox/docker"
)

// TestGoAPI calls the library in this process, which takes on a user's scrubbed
// environment meanwhile. So it is not parallel, though its runs are.
func TestGoAPI(t *testing.T) {
	u := newUser(t)
	m := u.model()
	u.adopt()
	for name, test := range map[string]func(*testing.T, *scripted.Model, sandboxrun.Task){
		"approver": goAPIApprover, "gate": goAPIGate, "cancel": goAPICancel, "refusal": goAPIRefusal, "mistakes": goAPIMistakes,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			limits := policy.Limits{Memory: 1 << 30, Pids: 256, Timeout: 2 * time.Minute}
			test(t, m, sandboxrun.Task{Prompt: t.Name(), Workdir: t.TempDir(), Policy: &policy.Policy{Limits: limits}})
		})
	}
}

func goAPIApprover(t *testing.T, m *scripted.Model, task sandboxrun.Task) {
	m.On(task.Prompt,
		scripted.Write("/workspace/allowed", "yes"), scripted.Bash("touch refused"), scripted.Bash("touch denied"),
		scripted.Say("All done."))
	task.Policy.Permissions.Deny = []policy.Rule{{Rule: "Bash(touch denied)"}}
	var mu sync.Mutex
	var asked []sandboxrun.Call
	task.Approver = func(_ context.Context, call sandboxrun.Call) error {
		mu.Lock()
		defer mu.Unlock()
		if asked = append(asked, call); call.Tool == "Bash" {
			return errors.New("no commands today")
		}
		return nil
	}
	before := *task.Policy
	result, err := sandboxrun.Run(t.Context(), task)
	require.NoError(t, err)

	mu.Lock()
	defer mu.Unlock()
	require.Len(t, asked, 2, "a denied call is not asked about")
	assert.JSONEq(t, `{"file_path": "/workspace/allowed", "content": "yes"}`, string(asked[0].Input))
	assert.Equal(t, "touch refused", asked[1].Subject)
	assert.True(t, m.Saw("no commands today"))
	assert.Equal(t, before, *task.Policy)

	assert.Equal(t, "success", result.Status)
	assert.Equal(t, "All done.", result.Text)
	assert.Equal(t, []string{"allowed"}, result.ChangedFiles)
	assert.Positive(t, result.CostUSD)
	assert.FileExists(t, filepath.Join(task.Workdir, "allowed"))
	assert.GreaterOrEqual(t, len((&invocation{t: t, Out: result.RunDir}).verification().Probes), 30)
}

func goAPIGate(t *testing.T, m *scripted.Model, task sandboxrun.Task) {
	m.On(task.Prompt, scripted.Bash("touch unasked; getent hosts denied.invalid"))
	task.Policy.Hooks.Gate = policy.Gate{Run: "false", Retries: new(0)}
	task.Policy.Permissions.Allow = []policy.Rule{{Rule: "Read"}}
	task.Engine, task.RunDir = &docker.Engine{}, t.TempDir()
	told := make(chan string, 100)
	task.Progress = func(text string) { told <- text }

	result, err := sandboxrun.Run(t.Context(), task)
	require.ErrorContains(t, err, "gate_failed: ")
	assert.Equal(t, "gate_failed", result.Status)
	assert.Equal(t, []string{"unasked"}, result.ChangedFiles)
	assert.FileExists(t, filepath.Join(task.RunDir, record.PatchFile))
	var all string
	for len(told) > 0 {
		all += <-told + "\n"
	}
	assert.Contains(t, all, "the allow list narrows nothing")
	assert.Contains(t, all, "denied.invalid was denied")
}

func goAPICancel(t *testing.T, m *scripted.Model, task sandboxrun.Task) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m.On(task.Prompt, scripted.Hang(cancel))
	result, err := sandboxrun.Run(ctx, task)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, "interrupted", result.Status)
	stored, err := os.ReadFile(filepath.Join(result.RunDir, record.ResultFile))
	require.NoError(t, err)
	assert.Contains(t, string(stored), "called off by")
}

func goAPIRefusal(t *testing.T, m *scripted.Model, task sandboxrun.Task) {
	task.Engine = &docker.Engine{Runtime: "absent"}
	result, err := sandboxrun.Run(t.Context(), task)
	assert.ErrorContains(t, err, "absent")
	assert.Equal(t, "refused", result.Status)
	assert.FileExists(t, filepath.Join(result.RunDir, record.VerificationFile))
	assert.False(t, m.Saw(task.Prompt))
}

func goAPIMistakes(t *testing.T, _ *scripted.Model, good sandboxrun.Task) {
	for says, spoil := range map[string]func(*sandboxrun.Task){
		"the prompt is empty": func(task *sandboxrun.Task) { task.Prompt, task.Policy = "", nil },
		"absent":              func(task *sandboxrun.Task) { task.Workdir += "/absent" },
		"Bash(":               func(task *sandboxrun.Task) { task.Policy.Permissions.Deny = []policy.Rule{{Rule: "Bash("}} },
		"Bahs":                func(task *sandboxrun.Task) { task.Policy.Permissions.Deny = []policy.Rule{{Rule: "Bahs"}} },
	} {
		task := good
		task.Policy = new(*good.Policy)
		spoil(&task)
		result, err := sandboxrun.Run(t.Context(), task)
		assert.ErrorContains(t, err, says)
		assert.ErrorAs(t, err, new(*policy.Error), says)
		assert.Zero(t, result, says)
	}
}
