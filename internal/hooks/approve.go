package hooks

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
)

// goOn ends a denial that has no better advice.
const goOn = "Do not try this again: do the task without it, or say what is left to do."

// NoApprover is the reason for a denial if there is nobody to ask.
const NoApprover = "This call needs approval, and nobody is here to give it. " + goOn

// Approver answers requests for approval, one at a time. ctx ends when the
// policy's time for an answer is up, and the call is then denied.
type Approver func(ctx context.Context, request Request) Answer

// Request is a tool call that needs approval, and the JSON that the policy's
// approver gets. All but Rule comes from the sandbox, and is not redacted.
type Request struct {
	Tool      string          `json:"tool_name"`
	Input     json.RawMessage `json:"tool_input"`
	ToolUseID string          `json:"tool_use_id"`
	Cwd       string          `json:"cwd"`
	Mode      string          `json:"permission_mode"`
	Subagent  string          `json:"agent_type,omitempty"`
	// Rule is the ask rule that matched, or "" if the mode or a hook asks.
	Rule   string `json:"rule,omitempty"`
	Reason string `json:"reason"`
	// Subject is that of the Call.
	Subject string `json:"-"`
}

// Answer settles a Request. The zero Answer denies.
type Answer struct {
	Allow bool
	// Remember also allows the same command, or the same tool on the same file,
	// for the rest of this run.
	Remember bool
	// Reason is told to the model after a denial.
	Reason string
}

type approvals struct {
	// turn is held while someone is asked, and guards remembered.
	turn       chan struct{}
	remembered map[string]bool
}

func (h *Hooks) approver() Approver {
	if h.Approver == nil && h.Policy.Permissions.Approver.Run != "" {
		return h.runApprover
	}
	return h.Approver
}

// approve answers the question in asked: by a PermissionRequest hook if one
// decides, else by the approver. It has no opinion if the CLI is to ask.
func (h *Hooks) approve(ctx context.Context, e Event, asked Ruling) Ruling {
	r := h.runCustom(ctx, e)
	e = h.judgeRewritten(&r, e)
	if r.Rewritten != nil {
		r.Add(h.askFloors(ctx, e))
	}
	if r.Decision == record.Allow || r.denies() {
		return r
	}
	r.Decision = ""
	approver := h.approver()
	if approver == nil && h.Attended {
		return r
	}
	answer := deny(bySandboxrun, NoApprover)
	if approver != nil {
		answer = h.ask(ctx, approver, Request{
			Tool: e.Tool, Input: e.Input, ToolUseID: e.ID, Cwd: e.Cwd, Mode: string(e.Mode), Subagent: e.Subagent,
			Rule: asked.rule, Reason: asked.Reason, Subject: e.Subject,
		})
	}
	answer.rule = asked.rule
	r.Add(answer)
	return r
}

func (h *Hooks) ask(ctx context.Context, approver Approver, request Request) Ruling {
	silence := deny(byApprover, "This call needs approval, and no answer came in time. "+goOn)
	select {
	case h.approvals.turn <- struct{}{}:
		defer func() { <-h.approvals.turn }()
	case <-ctx.Done():
		return silence
	}
	key := request.Tool + "\x00" + memoryKey(request)
	if h.approvals.remembered[key] {
		return allow(byApprover, "Approved earlier in this run.")
	}

	ctx, cancel := context.WithTimeout(ctx, h.Policy.Permissions.Approver.Wait())
	defer cancel()
	answered := make(chan Answer, 1)
	go func() { answered <- approver(ctx, request) }()
	var answer Answer
	select {
	case answer = <-answered:
	case <-ctx.Done():
	}
	switch {
	case ctx.Err() != nil:
		return silence
	case !answer.Allow:
		return deny(byApprover, "The approver denied this call. "+cmp.Or(answer.Reason, goOn))
	case answer.Remember:
		h.approvals.remembered[key] = true
	}
	return allow(byApprover, answer.Reason)
}

// memoryKey leaves out what differs between calls that a person takes as the same.
func memoryKey(request Request) string {
	switch request.Tool {
	case "Bash", "Read", "Edit", "Write", "NotebookEdit", "WebFetch":
		return request.Cwd + "\x00" + request.Subject
	}
	return string(request.Input)
}

func (h *Hooks) runApprover(ctx context.Context, request Request) Answer {
	var input bytes.Buffer
	encoder := json.NewEncoder(&input)
	encoder.SetEscapeHTML(false) // a script may grep for "&&" or ">"
	if err := encoder.Encode(request); err != nil {
		return Answer{Reason: err.Error()}
	}
	var stdout, stderr text.Tail
	code, err := h.host.run(ctx, h.Policy.Permissions.Approver.Run, Command{Stdin: &input, Stdout: &stdout, Stderr: &stderr})
	if err != nil {
		return Answer{Reason: fmt.Sprintf("It could not be run: %v.", err)}
	}
	return Answer{Allow: code == 0, Reason: cmp.Or(stdout.Text(h.Redactor.Text), stderr.Text(h.Redactor.Text))}
}
