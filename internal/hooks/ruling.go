package hooks

import (
	"encoding/json"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

// Who made a ruling, as the audit names them.
const (
	byRule       = "rule"
	byHook       = "hook"
	byApprover   = "approver"
	byGate       = "gate"
	byRedaction  = "redaction"
	byCLI        = "cli"
	bySandboxrun = "sandboxrun"
)

// Ruling is the answer to an Event. The zero Ruling has no opinion.
type Ruling struct {
	Decision record.Decision
	Reason   string
	// Halt ends the agent's turn.
	Halt bool
	// Rewritten, if set, is the call to make in place of the event's.
	Rewritten *Call
	// Replacement, if set, takes the place of the tool's result.
	Replacement *Replacement
	// Context is for the model, and Messages are for the user.
	Context, Messages []string

	by, rule string
	// failed marks a denial by a hook that failed rather than decided.
	failed bool
}

// Replacement is a result that a hook gives for a tool, or only for an MCP tool.
type Replacement struct {
	Result, MCPResult json.RawMessage
	// Text is Result, if that is plain text.
	Text string
}

func deny(by, reason string) Ruling { return Ruling{Decision: record.Deny, Reason: reason, by: by} }

func allow(by, reason string) Ruling { return Ruling{Decision: record.Allow, Reason: reason, by: by} }

func (r *Ruling) denies() bool { return r.Decision == record.Deny }

var strictness = map[record.Decision]int{record.Allow: 1, record.Ask: 2, record.Deny: 3}

// Add takes the stricter decision, and the changes and texts of both.
func (r *Ruling) Add(next Ruling) {
	if strictness[next.Decision] > strictness[r.Decision] || next.Halt {
		r.Decision = next.Decision
		r.Reason = next.Reason
		r.Halt = next.Halt
		r.by = next.by
		r.rule = next.rule
		r.failed = next.failed
	}
	if next.Rewritten != nil {
		r.Rewritten = next.Rewritten
	}
	if next.Replacement != nil {
		r.Replacement = next.Replacement
	}
	r.Context = append(r.Context, next.Context...)
	r.Messages = append(r.Messages, next.Messages...)
}
