package record

import (
	"strings"
	"time"
)

// Kind says what an Event is about.
type Kind string

// The kinds of line in audit.jsonl.
const (
	KindToolCall     Kind = "tool_call"     // the agent asks to run a tool
	KindDecision     Kind = "decision"      // a rule, hook or approver has ruled on that call
	KindToolResult   Kind = "tool_result"   // the call has ended
	KindConnection   Kind = "connection"    // a process asked for a host
	KindHTTP         Kind = "http"          // one request to a host under network.http or setup.http
	KindModelRequest Kind = "model_request" // one exchange through the gateway
	KindHook         Kind = "hook"          // a custom hook ran
	KindGate         Kind = "gate"          // the gate command ran
	KindSetup        Kind = "setup"         // the set-up command ran
	KindService      Kind = "service"       // the service named by Rule got ready, did not, or exited
	KindChange       Kind = "change"        // the run changed the file named by Input
	KindText         Kind = "text"          // the agent said something
	KindNote         Kind = "note"          // anything else worth keeping
)

// Decision is a ruling on a tool call, a connection or a request.
type Decision string

// The rulings.
const (
	Allow Decision = "allow"
	Deny  Decision = "deny"
	Ask   Decision = "ask"
)

// Event is one line of audit.jsonl. Each kind fills the fields that apply to it.
type Event struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Kind    Kind      `json:"kind"`

	Tool      string `json:"tool,omitempty"`
	ToolUseID string `json:"tool_use_id,omitempty"`
	// Subagent is the type of the subagent that made the call, if one did.
	Subagent string `json:"subagent,omitempty"`
	// Input is the main argument: a command, a path or a request's endpoint.
	Input string `json:"input,omitempty"`
	// Host is the name and port of a connection or a request. Path lacks the query.
	Host   string `json:"host,omitempty"`
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	Model  string `json:"model,omitempty"`

	Decision Decision `json:"decision,omitempty"`
	// By names who decided: a rule, a hook, the approver or the CLI.
	By     string `json:"by,omitempty"`
	Rule   string `json:"rule,omitempty"`
	Reason string `json:"reason,omitempty"`
	Text   string `json:"text,omitempty"`

	Failed bool `json:"failed,omitempty"`
	// Status is an HTTP status or an exit code.
	Status        int   `json:"status,omitempty"`
	Usage         Usage `json:"usage,omitzero"`
	BytesSent     int64 `json:"bytes_sent,omitempty"`
	BytesReceived int64 `json:"bytes_received,omitempty"`
	DurationMS    int64 `json:"duration_ms,omitempty"`
}

// maxField is the most bytes of one text that an Event keeps.
const maxField = 8 << 10

// Redacted returns e with each text passed through redact and cut to 8 KiB.
// The cut comes second, or it could leave half a secret that no longer matches.
func (e Event) Redacted(redact func(string) string) Event {
	for _, field := range []*string{
		&e.Tool, &e.ToolUseID, &e.Subagent, &e.Input, &e.Host, &e.Method, &e.Path, &e.Model, &e.Rule, &e.Reason, &e.Text,
	} {
		*field = redact(*field)
		if len(*field) > maxField {
			*field = strings.ToValidUTF8((*field)[:maxField], "") + "…"
		}
	}
	return e
}
