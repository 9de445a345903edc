package claude

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
	"github.com/sandboxrun/sandboxrun/policy"
)

// HookOutput is what a hook prints. The zero value has no opinion.
type HookOutput struct {
	// Continue, if false, ends the agent's turn with StopReason.
	Continue      *bool  `json:"continue,omitempty"`
	StopReason    string `json:"stopReason,omitempty"`
	SystemMessage string `json:"systemMessage,omitempty"`
	// Decision is Block or Approve.
	Decision string     `json:"decision,omitempty"`
	Reason   string     `json:"reason,omitempty"`
	Specific HookDetail `json:"hookSpecificOutput,omitzero"`
}

// HookDetail holds the fields that only some events take. The CLI needs Event
// with any of them.
type HookDetail struct {
	Event string `json:"hookEventName"`
	// Permission is Allow, Deny or Ask, for PreToolUse.
	Permission       string          `json:"permissionDecision,omitempty"`
	PermissionReason string          `json:"permissionDecisionReason,omitempty"`
	UpdatedInput     json.RawMessage `json:"updatedInput,omitempty"`
	Context          string          `json:"additionalContext,omitempty"`
	UpdatedOutput    json.RawMessage `json:"updatedToolOutput,omitempty"`
	UpdatedMCPOutput json.RawMessage `json:"updatedMCPToolOutput,omitempty"`
	// Answer is for PermissionRequest.
	Answer PermissionAnswer `json:"decision,omitzero"`
}

// PermissionAnswer settles a PermissionRequest.
type PermissionAnswer struct {
	// Behavior is Allow or Deny.
	Behavior     string          `json:"behavior"`
	Message      string          `json:"message,omitempty"`
	UpdatedInput json.RawMessage `json:"updatedInput,omitempty"`
	Interrupt    bool            `json:"interrupt,omitempty"`
}

// The words with which hooks decide.
const (
	Allow   = "allow"
	Deny    = "deny"
	Ask     = "ask"
	Block   = "block"
	Approve = "approve"
)

var decisions = map[string]record.Decision{
	"": "", Allow: record.Allow, Approve: record.Allow, Ask: record.Ask, Deny: record.Deny, Block: record.Deny,
}

// writeRuling spells a ruling as the CLI takes it at that event.
func writeRuling(event policy.Event, r hooks.Ruling) HookOutput {
	out := HookOutput{SystemMessage: strings.Join(r.Messages, "\n")}
	if r.Halt {
		out.Continue = new(false)
		out.StopReason = r.Reason
	}
	var input json.RawMessage
	if r.Rewritten != nil {
		input = r.Rewritten.Input
	}
	context := strings.Join(r.Context, "\n\n")
	switch event {
	case policy.PreToolUse:
		out.Specific = HookDetail{
			Event: string(event), Context: context,
			Permission: string(r.Decision), PermissionReason: r.Reason, UpdatedInput: input,
		}
		return out
	case policy.PermissionRequest:
		if r.Decision == record.Allow || r.Decision == record.Deny {
			answer := PermissionAnswer{Behavior: string(r.Decision), Message: r.Reason, UpdatedInput: input, Interrupt: r.Halt}
			out.Specific = HookDetail{Event: string(event), Answer: answer}
		}
		return out
	case policy.PostToolUse, policy.PostToolUseFailure, policy.UserPromptSubmit, policy.SessionStart:
		out.Specific = HookDetail{Event: string(event), Context: context}
		if r.Replacement != nil {
			out.Specific.UpdatedOutput = r.Replacement.Result
			out.Specific.UpdatedMCPOutput = r.Replacement.MCPResult
		}
	default:
	}
	if r.Decision == record.Deny && !r.Halt {
		out.Decision = Block
		out.Reason = r.Reason
	}
	return out
}

// looksLikeJSON finds an object at the start of a line, or a decision anywhere.
var looksLikeJSON = regexp.MustCompile(`(?m)^\s*\{|"(decision|permissionDecision|hookSpecificOutput)"`)

// ReadAnswer takes plain text as the CLI does. But the CLI also takes broken
// JSON as plain text, and so loses a denial that was cut short.
func (HookFormat) ReadAnswer(e hooks.Event, stdout []byte) (hooks.Ruling, error) {
	stdout = bytes.TrimSpace(bytes.TrimPrefix(stdout, []byte("\uFEFF")))
	takesText := e.Name == policy.UserPromptSubmit || e.Name == policy.SessionStart
	if takesText && !bytes.HasPrefix(stdout, []byte("{")) {
		return hooks.Ruling{Context: nonEmpty(string(stdout))}, nil
	}
	if !looksLikeJSON.Match(stdout) {
		return hooks.Ruling{}, nil
	}
	var out struct {
		HookOutput
		Misplaced string `json:"permissionDecision"`
	}
	if err := json.Unmarshal(stdout, &out); err != nil {
		return hooks.Ruling{}, fmt.Errorf("it printed broken JSON: %w", err)
	}
	if out.Misplaced != "" {
		return hooks.Ruling{}, errors.New("permissionDecision belongs inside hookSpecificOutput")
	}
	return readRuling(e.Call, out.HookOutput)
}

// readRuling refuses what the CLI does not know, and would take as no objection.
func readRuling(call hooks.Call, out HookOutput) (hooks.Ruling, error) {
	detail := out.Specific
	r := hooks.Ruling{Context: nonEmpty(detail.Context), Messages: nonEmpty(out.SystemMessage)}
	for _, said := range []struct{ word, reason string }{
		{out.Decision, out.Reason},
		{detail.Permission, detail.PermissionReason},
		{detail.Answer.Behavior, detail.Answer.Message},
	} {
		decision, known := decisions[said.word]
		if !known {
			return hooks.Ruling{}, errors.New("its JSON holds an unknown decision")
		}
		r.Add(hooks.Ruling{Decision: decision, Reason: cmp.Or(said.reason, out.Reason)})
	}
	if out.Continue != nil && !*out.Continue || detail.Answer.Interrupt {
		r.Add(hooks.Ruling{Decision: record.Deny, Reason: cmp.Or(out.StopReason, r.Reason), Halt: true})
	}
	for _, input := range []json.RawMessage{given(detail.UpdatedInput), given(detail.Answer.UpdatedInput)} {
		if input == nil {
			continue
		}
		if input[0] != '{' {
			return hooks.Ruling{}, errors.New("its JSON holds an updatedInput that is no object")
		}
		r.Rewritten = new(withInput(call, input))
	}
	result := given(detail.UpdatedOutput)
	mcpResult := given(detail.UpdatedMCPOutput)
	if result != nil || mcpResult != nil {
		r.Replacement = &hooks.Replacement{Result: result, MCPResult: mcpResult, Text: jsonedit.String(result)}
	}
	return r, nil
}

func given(value json.RawMessage) json.RawMessage {
	if string(value) == "null" {
		return nil
	}
	return value
}

func nonEmpty(text string) []string {
	if text == "" {
		return nil
	}
	return []string{text}
}
