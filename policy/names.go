package policy

import "github.com/sandboxrun/sandboxrun/internal/text"

// Mode is one of the CLI's permission modes.
type Mode string

// The permission modes.
const (
	ModeDefault     Mode = "default"
	ModeAcceptEdits Mode = "acceptEdits"
	ModePlan        Mode = "plan"
	ModeDontAsk     Mode = "dontAsk"
	ModeAuto        Mode = "auto"
	ModeBypass      Mode = "bypassPermissions"
)

// modes runs from the one that permits least to the one that permits most.
var modes = []Mode{ModePlan, ModeDontAsk, ModeDefault, ModeAcceptEdits, ModeAuto, ModeBypass}

// ParseMode reads a mode in any letter case. "manual" is another name for "default".
func ParseMode(s string) (Mode, error) {
	if text.SameName(s, "manual") {
		return ModeDefault, nil
	}
	return choose("mode", s, modes)
}

// UnmarshalText reads a mode as ParseMode does.
func (m *Mode) UnmarshalText(text []byte) (err error) {
	*m, err = ParseMode(string(text))
	return err
}

// Event is a moment at which custom hooks run.
type Event string

// The events that custom hooks can handle.
const (
	PreToolUse         Event = "PreToolUse"
	PostToolUse        Event = "PostToolUse"
	Stop               Event = "Stop"
	SubagentStop       Event = "SubagentStop"
	PreCompact         Event = "PreCompact"
	UserPromptSubmit   Event = "UserPromptSubmit"
	PermissionRequest  Event = "PermissionRequest"
	PostToolUseFailure Event = "PostToolUseFailure"
	SessionStart       Event = "SessionStart"
	SessionEnd         Event = "SessionEnd"
	Notification       Event = "Notification"
)

var events = []Event{
	PreToolUse, PostToolUse, Stop, SubagentStop, PreCompact, UserPromptSubmit, PermissionRequest,
	PostToolUseFailure, SessionStart, SessionEnd, Notification,
}

// UnmarshalText reads an event in any letter case.
func (e *Event) UnmarshalText(text []byte) (err error) {
	*e, err = choose("event", string(text), events)
	return err
}

// Place is where a custom hook runs.
type Place string

// The places where a custom hook can run.
const (
	InSandbox Place = "sandbox"
	OnHost    Place = "host"
)

var places = []Place{InSandbox, OnHost}

// UnmarshalText reads a place in any letter case.
func (p *Place) UnmarshalText(text []byte) (err error) {
	*p, err = choose("place", string(text), places)
	return err
}

func choose[S ~string](what, s string, valid []S) (S, error) {
	if name, ok := text.FindName(s, valid); ok {
		return name, nil
	}
	return "", errorf("unknown %s %q", what, s).withFix("%s", text.Suggest(s, valid))
}
