package claude

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
	"github.com/sandboxrun/sandboxrun/policy"
)

// maxEvents is how many are handled at once. The CLI runs up to ten tools in parallel.
const maxEvents = 12

// HookInput is the part of a hook's stdin that we read or make up.
type HookInput struct {
	Event     string          `json:"hook_event_name"`
	SessionID string          `json:"session_id"`
	Cwd       string          `json:"cwd"`
	Mode      string          `json:"permission_mode"`
	Tool      string          `json:"tool_name,omitempty"`
	Input     json.RawMessage `json:"tool_input,omitempty"`
	// ToolUseID is missing from a PermissionRequest.
	ToolUseID string          `json:"tool_use_id,omitempty"`
	Response  json.RawMessage `json:"tool_response,omitempty"`
	AgentType string          `json:"agent_type,omitempty"`
	Trigger   string          `json:"trigger,omitempty"`
	// Source, Reason and Notification are what a matcher is tried on at a SessionStart, a SessionEnd and a Notification.
	Source       string `json:"source,omitempty"`
	Reason       string `json:"reason,omitempty"`
	Notification string `json:"notification_type,omitempty"`
	Message      string `json:"message,omitempty"`
	Error        string `json:"error,omitempty"`
	Prompt       string `json:"prompt,omitempty"`
	// Background lists the work that goes on after a Stop.
	Background []struct {
		Type   string `json:"type"`
		Status string `json:"status"`
	} `json:"background_tasks,omitempty"`
}

// AsEvent returns the event for an input that did not come through the shim.
func (in HookInput) AsEvent() hooks.Event { return in.event(encode(in)) }

func (in HookInput) event(original []byte) hooks.Event {
	e := hooks.Event{
		Name: policy.Event(in.Event), Mode: policy.Mode(in.Mode), Call: ReadCall(in.Tool, in.Input),
		Trigger: cmp.Or(in.Trigger, in.Source, in.Reason, in.Notification), Original: original,
	}
	e.ID = in.ToolUseID
	e.Subagent = in.AgentType
	e.Cwd = in.Cwd
	for _, task := range in.Background {
		if task.Type == "workflow" && task.Status == "running" {
			e.Paused = true
		}
	}
	return e
}

// HookHandler answers the shim that the CLI runs at each event. Any status but
// 200 makes the shim block. Work that an event waits for ends with ctx.
func HookHandler(ctx context.Context, h *hooks.Hooks) http.Handler {
	slots := make(chan struct{}, maxEvents)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-r.Context().Done():
			return
		}
		var in HookInput
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, hooks.MaxEvent))
		if err == nil {
			err = json.Unmarshal(body, &in)
		}
		if err != nil {
			problem := fmt.Sprintf("sandboxrun cannot read this event (the limit is %d MiB): %v", hooks.MaxEvent>>20, err)
			http.Error(w, problem, http.StatusBadRequest)
			return
		}
		eventCtx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()

		e := in.event(bytes.TrimLeft(body, " \t\r\n"))
		answer := writeRuling(e.Name, h.Handle(eventCtx, e))
		_, _ = w.Write(encode(answer)) // a shim that gets no whole answer blocks
	})
}

// HookFormat lets the user's own hooks read and write the CLI's JSON.
type HookFormat struct{}

// WriteEvent returns the event as the CLI gave it, with what has changed since.
func (HookFormat) WriteEvent(e hooks.Event) []byte {
	out := replace(e.Original, "hook_event_name", jsonedit.Quote(string(e.Name)))
	if e.Input != nil {
		out = replace(out, "tool_input", e.Input)
	}
	if e.Result != nil {
		out = replace(out, "tool_response", e.Result)
	}
	stops := e.Name == policy.Stop || e.Name == policy.SubagentStop
	if stops && jsonedit.Get(out, "stop_hook_active") == nil {
		out = fmt.Appendf(nil, `{"stop_hook_active":%t,%s`, e.SentBack, out[len("{"):])
	}
	return out
}
