package scripted

import (
	"context"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

// Step is one answer of the model.
type Step struct {
	Thinking string
	Text     string
	Calls    []Call
	// Usage is what the answer claims to have cost. Zero means DefaultUsage.
	Usage record.Usage

	// Status, if set, is an HTTP error that is sent in place of the answer:
	// always, or only the first Times times that a request reaches this step.
	Status     int
	Times      int
	RetryAfter time.Duration

	// Before runs before the answer is sent, and may block. Its context ends
	// when the client goes away.
	Before func(context.Context, Request)
	// Midway runs when half of the text has been streamed, and may block too.
	Midway func(context.Context)
}

// DefaultUsage is the usage of a step that states none.
var DefaultUsage = record.Usage{InputTokens: 100, OutputTokens: 20}

// Call is one tool_use block.
type Call struct {
	Tool  string
	Input Input
}

// Input holds the arguments of a tool, whose shape only that tool knows.
type Input map[string]any

// Say answers with text, which ends the agent's turn.
func Say(text string) Step { return Step{Text: text} }

// Use calls any tool.
func Use(tool string, input Input) Step { return Step{Calls: []Call{{tool, input}}} }

// Bash runs a command.
func Bash(command string) Step { return Use("Bash", Input{"command": command}) }

// Read reads a file.
func Read(path string) Step { return Use("Read", Input{"file_path": path}) }

// Write writes a file. The CLI overwrites only a file that the agent has read.
func Write(path, content string) Step {
	return Use("Write", Input{"file_path": path, "content": content})
}

// Edit replaces text in a file that the agent has read.
func Edit(path, from, to string) Step {
	return Use("Edit", Input{"file_path": path, "old_string": from, "new_string": to})
}

// Subagent starts a subagent. Give it a script with Model.On(prompt, ...).
func Subagent(prompt string) Step {
	return Use("Agent", Input{"description": "A subtask", "subagent_type": "general-purpose", "prompt": prompt})
}

// Fail answers every request with an HTTP error.
func Fail(status int) Step { return Step{Status: status} }

// Hang never answers. It calls reached, if given, when a request arrives.
func Hang(reached func()) Step {
	return Step{Before: func(ctx context.Context, _ Request) {
		if reached != nil {
			reached()
		}
		<-ctx.Done()
	}}
}

// Saying returns s with text in front of its calls.
func (s Step) Saying(text string) Step {
	s.Text = text
	return s
}
