package caller

import (
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// output prints the CLI's messages in the caller's format. A result waits for
// our status: the CLI knows nothing of the last gate, and takes every ending of
// ours for the user's interrupt.
type output struct {
	to     io.Writer
	format string
	// abandon ends the run as a signal would.
	abandon func()
	// verdict is set for a caller that needs a result before it sends its next
	// prompt or ends its input. With no status, the result waits for a later one.
	verdict func(succeeded bool) (record.Status, string)

	// held is used by one goroutine at a time, and mu guards to.
	held [][]byte
	mu   sync.Mutex
}

// maxHeld bounds the results that wait. Each ends a turn that a task in the background follows.
const maxHeld = 8

// message takes one of the CLI's messages, redacted.
func (o *output) message(line []byte) {
	if jsonedit.String(jsonedit.Get(line, "type")) != "result" {
		if o.format == formatStream {
			o.line(line)
		}
		return
	}
	o.held = append(o.held[max(0, len(o.held)+1-maxHeld):], slices.Clone(line))
	if o.verdict == nil {
		return
	}
	m := parse(line)
	succeeded := m.text("subtype") == "success" && string(m["is_error"]) != "true"
	status, reason := o.verdict(succeeded)
	if status == "" {
		return
	}
	if !succeeded {
		o.held = o.held[len(o.held)-1:] // the work that the others announced has failed
	}
	for _, result := range o.held {
		o.line(withStatus(result, status, reason))
	}
	o.held = nil
}

func (o *output) line(line []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, err := o.to.Write(text.JSONLine(line)); err != nil {
		o.abandon() // the caller has gone, and the agent must not work on unwatched
	}
}

// end prints the results that were held.
func (o *output) end(r *record.Result) (err error) {
	switch {
	case len(o.held) == 0:
	case o.format == formatStream:
		for _, result := range o.held {
			_, err = o.to.Write(text.JSONLine(withStatus(result, r.Status, r.Reason)))
		}
	case o.format == formatJSON:
		_, err = o.to.Write(text.JSONLine(withStatus(o.held[len(o.held)-1], r.Status, r.Reason)))
	case len(r.StructuredOutput) > 0:
		_, err = o.to.Write(text.JSONLine(r.StructuredOutput))
	case r.Result != "":
		_, err = fmt.Fprintln(o.to, text.Block(r.Result))
	}
	return err
}

// withStatus makes the CLI's result an error if the run is no success. An SDK puts its errors in the exception.
func withStatus(result []byte, status record.Status, reason string) []byte {
	m := parse(result)
	if status == record.Success || m == nil {
		return result
	}
	if m.text("subtype") == "success" {
		m["subtype"] = jsonedit.Quote("error_during_execution")
	}
	m["is_error"] = []byte("true")
	m["errors"] = fmt.Appendf(nil, "[%s]", jsonedit.Quote(fmt.Sprintf("sandboxrun: %s: %s", status, reason)))
	return m.encode()
}
