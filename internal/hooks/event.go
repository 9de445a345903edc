package hooks

import (
	"encoding/json"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/policy"
)

// MaxEvent is the most bytes in an event, and in a custom hook's answer.
const MaxEvent = 16 << 20

// Call is a tool call.
type Call struct {
	rules.Call
	ID string
	// Subagent is the type of the subagent that makes the call, if one does.
	Subagent string
	// Subject is the argument that says most about the call, such as its command or path.
	Subject string
	// Content is the text that a file tool would save.
	Content string
	// Refusal, if set, is why no policy allows this call.
	Refusal string
	// Input is the whole input, for the user's hooks and approver. No decision here looks into it.
	Input json.RawMessage
}

// Event is a point at which the agent waits for a Ruling.
type Event struct {
	Name policy.Event
	Mode policy.Mode
	// Call has only Cwd and Subagent if the event is about no tool. A PermissionRequest has no ID.
	Call
	// Result, if set, is what an earlier hook has put in place of the tool's result.
	Result json.RawMessage
	// Trigger is the cause of a PreCompact, SessionStart or SessionEnd, or the type of a Notification.
	Trigger string
	// Paused says that the agent stops only until a workflow wakes it.
	Paused bool
	// SentBack says that a Stop hook has objected before.
	SentBack bool
	// Original is the event as it came, from which a Format takes all else.
	Original []byte
}

// Format is the language of the user's own hooks.
type Format interface {
	// WriteEvent returns a hook's stdin.
	WriteEvent(e Event) []byte
	// ReadAnswer reads its stdout. An error means that the hook has failed.
	ReadAnswer(e Event, stdout []byte) (Ruling, error)
}
