package claude

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

// message is one line of the CLI's stream-json output. Which fields are set
// depends on Type and Subtype.
type message struct {
	Type      string `json:"type"`
	Subtype   string `json:"subtype"`
	SessionID string `json:"session_id"`

	// system/init
	Model   string `json:"model"`
	Mode    string `json:"permissionMode"`
	Version string `json:"claude_code_version"`
	Servers []struct {
		Name   string `json:"name"`
		Status string `json:"status"`
	} `json:"mcp_servers"`

	// Body is a message of the API in "assistant" and "user", and a text in
	// system/permission_denied.
	Body json.RawMessage `json:"message"`
	// Parent is set on the messages of a subagent.
	Parent    string `json:"parent_tool_use_id"`
	ToolUseID string `json:"tool_use_id"`

	// system/api_retry
	Attempt     int `json:"attempt"`
	MaxRetries  int `json:"max_retries"`
	ErrorStatus int `json:"error_status"`

	// result. Its Subtype is "success" after an API error too.
	IsError          bool            `json:"is_error"`
	TerminalReason   string          `json:"terminal_reason"`
	APIStatus        int             `json:"api_error_status"`
	Result           string          `json:"result"`
	Errors           []string        `json:"errors"`
	StructuredOutput json.RawMessage `json:"structured_output"`
	NumTurns         int             `json:"num_turns"`
	TotalCostUSD     float64         `json:"total_cost_usd"`
	Denials          []struct {
		ToolUseID string `json:"tool_use_id"`
	} `json:"permission_denials"`
}

// Result is the CLI's own account of a turn.
type Result struct {
	// Status is "" if the CLI calls the turn a success. Else Reason says why not, and Hint may say what to do.
	Status       record.Status
	Reason, Hint string
	// Text is the agent's last answer.
	Text   string
	Output json.RawMessage
	// CostUSD is that of the whole conversation.
	CostUSD float64
}

func (m *message) result() *Result {
	r := &Result{Output: m.StructuredOutput, CostUSD: m.TotalCostUSD}
	if !m.IsError {
		r.Text = m.Result
	}
	detail := cmp.Or(strings.Join(m.Errors, "; "), m.Result)
	fail := func(status record.Status, reason string) {
		r.Status = status
		r.Reason = reason
		if detail != "" {
			r.Reason += ": " + detail
		}
	}
	switch {
	case m.Subtype == "success" && !m.IsError:
	case m.Subtype == "error_max_turns":
		fail(record.MaxTurns, "the agent ran out of turns")
		r.Hint = "to give the agent more turns, raise --max-turns"
	case m.Subtype == "error_max_budget_usd":
		fail(record.BudgetExceeded, "the agent spent its budget")
		r.Hint = "to let the agent spend more, raise --max-budget-usd"
	case m.Subtype == "error_max_structured_output_retries":
		fail(record.InvalidOutput, "the agent's output never matched the schema")
	case m.TerminalReason == "api_error" || m.APIStatus != 0:
		fail(record.APIError, "the request to the model failed")
	default:
		detail = cmp.Or(detail, m.Subtype)
		fail(record.AgentError, "the CLI reported an error")
	}
	return r
}
