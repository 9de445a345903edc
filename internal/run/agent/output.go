package agent

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// maxMessage is twice the API's limit for a request, since the CLI's message
// holds a tool's result twice.
const maxMessage = 64 << 20

// Output returns the writer for the CLI's stdout in stream-json. It passes each
// line to each, which is Observe or calls it.
func (s *Session) Output(each func(line []byte)) io.Writer {
	return &lineWriter{session: s, each: each}
}

type lineWriter struct {
	session *Session
	each    func([]byte)
	line    []byte
	tooLong bool
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		if w.tooLong = w.tooLong || len(w.line)+len(piece) > maxMessage; !w.tooLong {
			w.line = append(w.line, piece...)
		}
		if piece[len(piece)-1] != '\n' {
			break
		}
		if w.tooLong {
			w.session.audit(record.Event{
				Kind: record.KindNote, Text: fmt.Sprintf("dropped a message of the CLI of over %d MiB", maxMessage>>20),
			})
		} else {
			w.each(w.line)
		}
		w.line, w.tooLong = nil, false
	}
	return len(p), nil
}

// Observe takes note of one line of the CLI's stream-json output, and passes it
// on, redacted, to the transcript and to OnMessage. It drops what is not JSON.
func (s *Session) Observe(line []byte) {
	line = bytes.TrimSpace(line)
	if !json.Valid(line) {
		return
	}
	// A field of an unexpected type stays zero; the others are still filled in.
	var m claude.Message
	_ = json.Unmarshal(line, &m)

	switch m.Type {
	case "system":
		s.observeSystem(&m)
	case "assistant", "user":
		s.observeTurn(&m)
	case "stream_event":
		if s.config.OnText != nil && m.Parent == "" {
			s.streamText(jsonedit.Get(line, "event"))
		}
	case "result":
		for _, denial := range m.Denials {
			s.Hooks.DeniedByCLI(denial.ToolUseID, "")
		}
		s.locked(func() {
			s.result = &m
			s.turns += m.NumTurns
		})
	}

	redacted := s.Redactor.Message(line)
	// A piece of text may hold half a match. The whole message follows its pieces.
	if m.Type != "stream_event" {
		s.Dir.Transcript(redacted)
	}
	if s.config.OnMessage != nil {
		s.config.OnMessage(redacted)
	}
}

func (s *Session) observeSystem(m *claude.Message) {
	switch m.Subtype {
	case "init":
		s.locked(func() { s.init = m })
		for _, server := range m.Servers {
			if server.Status == "failed" {
				s.hint(fmt.Sprintf("the MCP server %.100q did not start, so the agent lacked its tools: "+
					"its command must work in the sandbox; try it with 'sandboxrun exec'", server.Name))
			}
		}
	case "permission_denied":
		s.Hooks.DeniedByCLI(m.ToolUseID, jsonedit.String(m.Body))
	case "api_retry":
		s.audit(record.Event{
			Kind: record.KindNote, Status: m.ErrorStatus, Failed: true,
			Text: fmt.Sprintf("the request to the model failed; retry %d of %d", m.Attempt, m.MaxRetries),
		})
	}
}

func (s *Session) observeTurn(m *claude.Message) {
	_ = s.Hooks.Witness(m.Body) // it has ended the run if it fails
	if m.Type != "assistant" || m.Parent != "" {
		return
	}
	if text := claude.Text(jsonedit.Get(m.Body, "content")); text != "" {
		s.audit(record.Event{Kind: record.KindText, Text: text})
	}
}
