// Package sandboxrun runs the Claude Code CLI in a sandbox whose isolation is
// proved first.
//
//	result, err := sandboxrun.Run(ctx, sandboxrun.Task{
//		Prompt:  "Make the tests pass.",
//		Workdir: "repo",
//		Approver: func(_ context.Context, call sandboxrun.Call) error {
//			if call.Tool != "Edit" {
//				return errors.New("only edits are allowed")
//			}
//			return nil
//		},
//	})
//
// Package policy sets limits and rules. Package sandbox runs any command in the
// same kind of sandbox, with no agent.
package sandboxrun

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/agent"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Task is one unattended run. Only Prompt is required.
type Task struct {
	Prompt string
	// Workdir is the one directory of the host that the agent sees. Empty means
	// the current directory.
	Workdir string
	// Policy may be nil, for the defaults. If it sets no mode, the mode is
	// default with an Approver, and bypassPermissions without one.
	Policy *policy.Policy
	// Engine may be nil, for Docker where a daemon answers and oci elsewhere.
	Engine sandbox.Engine
	// RunDir receives the run's records and its patch. Empty means a new
	// directory under the user's state directory.
	RunDir string
	// NoCache runs the set-up even if setup.cache has a snapshot of it, and replaces that.
	NoCache bool

	// Approver is asked about each call that needs approval, in place of the
	// policy's approver. Nil allows the call. An error denies it, and its text is
	// told to the model. No answer before ctx ends, at the policy's
	// permissions.approver.timeout, denies too. A call that a rule denies never gets here.
	Approver func(ctx context.Context, call Call) error
	// Progress, if set, is told of slow steps, warnings and what to try next, from any goroutine.
	Progress func(string)
}

// Call is a tool call that needs approval. The model wrote it: it is untrusted,
// and not redacted.
type Call struct {
	// Tool is a name such as "Bash" or "Edit".
	Tool string
	// Subject is the main argument: a command, or a path inside the sandbox.
	Subject string
	// Input holds all arguments, as a JSON object.
	Input json.RawMessage
}

// Result is how a run ended. What the agent wrote in it is redacted, but untrusted.
type Result struct {
	// Status is that of result.json, such as "success", "gate_failed" or "refused".
	Status string
	// Text is the agent's final answer, and StructuredOutput its answer under
	// the policy's output schema.
	Text             string
	StructuredOutput json.RawMessage
	// ChangedFiles are relative to the workdir.
	ChangedFiles []string
	CostUSD      float64
	// CostEstimated says that CostUSD comes from counted tokens, since the CLI reported none.
	CostEstimated bool
	// RunDir holds result.json, verification.json, the audit and changes.patch.
	RunDir string
}

// Run starts a sandbox, proves its isolation, gives the agent the task and waits
// for the end. The model's address and key come from ANTHROPIC_BASE_URL and from
// ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN or CLAUDE_CODE_OAUTH_TOKEN, or from the
// CLI's variables for Bedrock, Vertex or Foundry; the credential stays outside the
// sandbox. Run prints nothing, and may be called concurrently.
//
// The error is nil only if the status is "success". After a mistake in the task
// the Result is zero, and nothing was started. After any other ending the Result
// is filled in beside the error. If ctx ends, the agent is interrupted, nothing
// is undone, and the error wraps the cause.
func Run(ctx context.Context, task Task) (Result, error) {
	config, err := task.config(ctx)
	if err != nil {
		return Result{}, err
	}
	j, err := agent.Run(ctx, config, task.Prompt)
	if err != nil {
		return Result{}, err
	}
	r := j.Result
	for _, warning := range r.Warnings {
		task.warn(warning)
	}
	for _, hint := range r.Hints {
		task.tell(hint)
	}
	result := Result{
		Status: string(r.Status), Text: r.Result, StructuredOutput: json.RawMessage(r.StructuredOutput),
		ChangedFiles: r.ChangedFiles, CostUSD: r.TotalCostUSD, CostEstimated: r.CostEstimated, RunDir: j.Dir.Path,
	}
	switch {
	case r.Status == record.Success:
		return result, nil
	case r.Status == record.Interrupted && ctx.Err() != nil:
		return result, fmt.Errorf("%s: %w", r.Status, context.Cause(ctx))
	}
	return result, errors.New(text.Block(string(r.Status) + ": " + r.Reason))
}

func (t Task) config(ctx context.Context) (config agent.Config, err error) {
	config.Mode = policy.ModeBypass
	if t.Approver != nil {
		// Under bypassPermissions the approver would be skipped, to its author's surprise.
		config.Mode = policy.ModeDefault
		config.Approver = t.approve
	}
	config.Config, err = run.Prepare(ctx, run.Request{
		Policy: t.Policy, Engine: t.Engine, Workdir: t.Workdir, Out: t.RunDir,
		Use:      lint.Use{Mode: config.Mode, Approver: t.Approver != nil},
		Progress: t.tell,
	})
	config.NoCache = t.NoCache
	return config, err
}

func (t Task) approve(ctx context.Context, request hooks.Request) hooks.Answer {
	if err := t.Approver(ctx, Call{request.Tool, request.Subject, request.Input}); err != nil {
		return hooks.Answer{Reason: err.Error()}
	}
	return hooks.Answer{Allow: true}
}

func (t Task) warn(text string) { t.tell("warning: " + text) }

func (t Task) tell(message string) {
	if t.Progress != nil {
		t.Progress(text.Block(message))
	}
}
