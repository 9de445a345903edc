package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
)

// stage is one run of a rehearsal: the real CLI against the scripted model, on a
// copy that is thrown away.
type stage struct {
	policy *policy.Policy
	// workdir is copied. If it is "", the workdir holds only files.
	workdir string
	files   map[string]string
	model   *scripted.Model
	prompt  string
	// after runs in the same sandbox when the CLI has ended.
	after func(context.Context, *hooks.Hooks, *record.Result)

	result *record.Result
	mu     sync.Mutex
	events []record.Event
}

// basePolicy keeps what decides whether the CLI can run at all.
func basePolicy(p *policy.Policy) *policy.Policy {
	return &policy.Policy{
		Image: p.Image, Limits: p.Limits, Env: p.Env,
		Agent: policy.Agent{Mode: policy.ModeBypass, Version: p.Agent.Version},
	}
}

// perform runs the stage. If it cannot, its result says why.
func (st *stage) perform(ctx context.Context, run Runner) {
	if err := st.run(ctx, run); err != nil {
		st.result = &record.Result{Status: record.Refused, Reason: err.Error()}
	}
}

func (st *stage) run(ctx context.Context, run Runner) error {
	temp, remove, err := disk.TempDir()
	if err != nil {
		return err
	}
	defer remove()
	if st.workdir == "" {
		st.workdir = filepath.Join(temp, "workdir")
		if err := writeFiles(st.workdir, st.files); err != nil {
			return err
		}
	}
	server, err := st.model.Serve()
	if err != nil {
		return err
	}
	defer server.Close()
	st.policy.Workdir.Copy = true
	st.result, err = run(ctx, Run{
		Policy: st.policy, Workdir: st.workdir, Out: filepath.Join(temp, "out"), Prompt: st.prompt,
		ModelEnv: server.Getenv, OnEvent: st.note, After: st.after,
	})
	return err
}

func (st *stage) note(e record.Event) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.events = append(st.events, e)
}

func writeFiles(dir string, files map[string]string) error {
	err := os.Mkdir(dir, 0o755)
	for name, content := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644))
	}
	return err
}

// find returns the events that match.
func (st *stage) find(match func(record.Event) bool) []record.Event {
	st.mu.Lock()
	defer st.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(st.events), func(e record.Event) bool { return !match(e) })
}

// answer returns the result of the call in the main script's step, as the model got it.
func (st *stage) answer(step int) (result scripted.ToolResult, ok bool) {
	for _, request := range st.model.Requests() {
		if request.Turn == step+1 && len(request.Results) > 0 && strings.Contains(request.Prompt, rehearsalPrompt) {
			return request.Results[len(request.Results)-1], true
		}
	}
	return result, false
}

// check makes the probe of one step from what the model was answered.
func (st *stage) check(id, expected string, step int, passes func(scripted.ToolResult) bool) verify.Probe {
	result, ok := st.answer(step)
	if !ok {
		return st.unreached(id, expected)
	}
	return probe(id, expected, passes(result), fmt.Sprintf("the model got: %.200q", result.Text), useTestedCLI)
}

func (st *stage) unreached(id, expected string) verify.Probe {
	p := probe(id, expected, false, "the rehearsal ended first, as "+withDetail(string(st.result.Status), st.result.Reason),
		"remove the cause of that ending")
	p.Status = verify.Inconclusive
	return p
}

const useTestedCLI = "use the pinned CLI, and no CLAUDE_CODE_* variable in the policy's env"

func probe(id, expected string, passed bool, observed, fix string) verify.Probe {
	p := verify.Probe{ID: "rules." + id, Group: verify.Rules, Status: verify.Pass, Expected: expected, Observed: observed}
	if !passed {
		p.Status = verify.Fail
		p.Fix = fix
	}
	return p
}

func withDetail(text, detail string) string {
	if detail == "" {
		return text
	}
	return text + ": " + detail
}
