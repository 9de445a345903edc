package claude

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// maxMessage is twice the API's limit for a request, since the CLI's message
// holds a tool's result twice.
const maxMessage = 64 << 20

// Stream reads the CLI's stream-json output. What it passes on is redacted.
type Stream struct {
	// Hooks learns of calls and results, and has the audit and the redactor.
	Hooks      *hooks.Hooks
	Hint       func(text string)
	Transcript func(message []byte)
	// OnMessage, if set, gets each message, and OnText the agent's text in pieces.
	OnMessage func(message []byte)
	OnText    func(piece string)

	// heldText is the end of the text, which what follows may make part of a match.
	heldText strings.Builder
	inText   bool

	mu     sync.Mutex
	report Report
}

// Report is what the CLI has said of its run.
type Report struct {
	Model, Mode, Version, SessionID string
	// Turns also counts a request that failed, and the CLI's own note of an interruption.
	Turns int
	// Result is the latest, or nil.
	Result *Result
}

// Report may be called while the CLI runs.
func (s *Stream) Report() Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.report
}

// Writer returns the writer for the CLI's stdout. It passes each line to each, which is Observe or calls it.
func (s *Stream) Writer(each func(line []byte)) io.Writer {
	return &lineWriter{audit: s.Hooks.Audit, each: each}
}

type lineWriter struct {
	audit   func(record.Event)
	each    func([]byte)
	line    []byte
	tooLong bool
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		w.tooLong = w.tooLong || len(w.line)+len(piece) > maxMessage
		if !w.tooLong {
			w.line = append(w.line, piece...)
		}
		if piece[len(piece)-1] != '\n' {
			break
		}
		if w.tooLong {
			w.audit(record.Event{Kind: record.KindNote, Text: fmt.Sprintf("dropped a message of the CLI of over %d MiB", maxMessage>>20)})
		} else {
			w.each(w.line)
		}
		w.line = nil
		w.tooLong = false
	}
	return len(p), nil
}

// Observe takes note of one line, and passes it on. It drops what is not JSON.
func (s *Stream) Observe(line []byte) {
	line = bytes.TrimSpace(line)
	if !json.Valid(line) {
		return
	}
	// A field of an unexpected type stays zero; the others are still filled in.
	var m message
	_ = json.Unmarshal(line, &m)

	switch m.Type {
	case "system":
		s.observeSystem(&m)
	case "assistant", "user":
		s.observeTurn(&m)
	case "stream_event":
		if s.OnText != nil && m.Parent == "" {
			s.observePiece(jsonedit.Get(line, "event"))
		}
	case "result":
		s.observeResult(&m)
	}

	redacted := redactMessage(s.Hooks.Redactor, line)
	// A piece of text may hold half a match. The whole message follows its pieces.
	if m.Type != "stream_event" {
		s.Transcript(redacted)
	}
	if s.OnMessage != nil {
		s.OnMessage(redacted)
	}
}

func (s *Stream) observeSystem(m *message) {
	switch m.Subtype {
	case "init":
		for _, server := range m.Servers {
			if server.Status == "failed" {
				s.Hint(fmt.Sprintf("the MCP server %.100q did not start, so the agent lacked its tools: "+
					"its command must work in the sandbox; try it with 'sandboxrun exec'", server.Name))
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.report.Model = m.Model
		s.report.Mode = m.Mode
		s.report.Version = m.Version
		s.report.SessionID = m.SessionID
	case "permission_denied":
		s.Hooks.DeniedByCLI(readFailure(m.ToolUseID, jsonedit.String(m.Body)))
	case "api_retry":
		s.Hooks.Audit(record.Event{
			Kind: record.KindNote, Status: m.ErrorStatus, Failed: true,
			Text: fmt.Sprintf("the request to the model failed; retry %d of %d", m.Attempt, m.MaxRetries),
		})
	}
}

// observeTurn also sees the results that no later request carries.
func (s *Stream) observeTurn(m *message) {
	_ = showCalls(s.Hooks, m.Body) // the hooks have ended the run if it fails
	if m.Type != "assistant" || m.Parent != "" {
		return
	}
	if text := contentText(m.Body); text != "" {
		s.Hooks.Audit(record.Event{Kind: record.KindText, Text: text})
	}
}

// observePiece reads one event of the API's stream.
func (s *Stream) observePiece(event []byte) {
	redactor := s.Hooks.Redactor
	if piece := member(jsonedit.Get(event, "delta"), "text"); piece != "" {
		s.inText = true
		s.heldText.WriteString(piece)
		if ready, rest := redactor.Settled(s.heldText.String(), len(piece)); ready != "" {
			s.heldText.Reset()
			s.heldText.WriteString(rest)
			s.OnText(ready)
		}
	} else if s.inText && member(event, "type") != "ping" {
		s.OnText(redactor.Text(s.heldText.String()) + "\n")
		s.heldText.Reset()
		s.inText = false
	}
}

func (s *Stream) observeResult(m *message) {
	for _, denial := range m.Denials {
		s.Hooks.DeniedByCLI(hooks.Result{ID: denial.ToolUseID, Outcome: hooks.NotRun})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.report.Result = m.result()
	s.report.Turns += m.NumTurns
}
