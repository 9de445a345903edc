package agent

import (
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// textStream passes the agent's text to OnText as it arrives.
type textStream struct {
	// held is the end of the text, which what follows may make part of a match.
	held strings.Builder
	open bool
}

// streamText reads one event of the API's stream.
func (s *Session) streamText(event []byte) {
	t := &s.text
	if piece := jsonedit.String(jsonedit.Get(jsonedit.Get(event, "delta"), "text")); piece != "" {
		t.open = true
		t.held.WriteString(piece)
		if ready, rest := s.Redactor.Settled(t.held.String(), len(piece)); ready != "" {
			t.held.Reset()
			t.held.WriteString(rest)
			s.config.OnText(ready)
		}
	} else if t.open && jsonedit.String(jsonedit.Get(event, "type")) != "ping" {
		s.config.OnText(s.Redactor.Text(t.held.String()) + "\n")
		s.text = textStream{}
	}
}
