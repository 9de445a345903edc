package hooks

import (
	"context"
	"encoding/json"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/policy"
)

// Try runs one of the policy's custom hooks on a sample of its event, for a
// rehearsal that cannot bring the CLI there. The outcome is in the audit.
func (h *Hooks) Try(ctx context.Context, index int, tool string, input json.RawMessage) {
	c := h.custom[index]
	sample := struct {
		claude.HookInput
		Prompt string `json:"prompt,omitempty"`
		Active *bool  `json:"stop_hook_active,omitempty"`
	}{HookInput: claude.HookInput{
		Event: string(c.Event), SessionID: "rehearsal", Cwd: pathrule.Workdir, Mode: string(policy.ModeBypass),
	}}
	switch c.Event {
	case policy.UserPromptSubmit:
		sample.Prompt = "This is a rehearsal."
	case policy.Stop, policy.SubagentStop:
		sample.Active = new(false)
	case policy.PreCompact:
		sample.Trigger = "auto"
	case policy.PostToolUse:
		sample.Response = json.RawMessage("{}")
		fallthrough
	default:
		sample.Tool, sample.Input, sample.ToolUseID = tool, input, "rehearsal"
	}
	if raw, err := json.Marshal(sample); err == nil {
		h.runOne(ctx, c, event{sample.HookInput, raw})
	}
}
