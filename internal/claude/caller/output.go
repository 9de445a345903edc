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

// maxHeld bounds the bytes of the results that wait. Beyond it the oldest are dropped.
const maxHeld = 64 << 20

// Output prints the CLI's messages in the caller's format. A result waits for
// our status: the CLI knows nothing of the last gate, and takes every ending of
// ours for the user's interrupt.
type Output struct {
	// CheckTurn is set for a caller that needs a result before it sends its next
	// prompt or ends its input. With no status, the result waits for a later one.
	CheckTurn func() (status record.Status, reason string)

	format  string
	abandon func()

	// held is used by Message, and then by End.
	held      [][]byte
	heldBytes int

	mu sync.Mutex
	to io.Writer
}

// NewOutput prints to the caller. abandon must end the run as a signal would.
func (r *Request) NewOutput(to io.Writer, abandon func()) *Output {
	return &Output{to: to, format: r.output, abandon: abandon}
}

// Message takes one of the CLI's messages, redacted.
func (o *Output) Message(line []byte) {
	if jsonedit.String(jsonedit.Get(line, "type")) != "result" {
		if o.format == formatStream {
			o.Line(line)
		}
		return
	}
	o.hold(slices.Clone(line))
	if o.CheckTurn == nil {
		return
	}
	status, reason := o.CheckTurn()
	if status == "" {
		return
	}
	for _, result := range o.held {
		if parse(result).text("subtype") == "success" && string(jsonedit.Get(result, "is_error")) != "true" {
			result = withStatus(result, status, reason)
		}
		o.Line(result)
	}
	o.held = nil
	o.heldBytes = 0
}

func (o *Output) hold(result []byte) {
	o.heldBytes += len(result)
	for len(o.held) > 0 && o.heldBytes > maxHeld {
		o.heldBytes -= len(o.held[0])
		o.held = slices.Delete(o.held, 0, 1)
	}
	o.held = append(o.held, result)
}

// Line prints one line of JSON at once.
func (o *Output) Line(line []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, err := o.to.Write(text.JSONLine(line)); err != nil {
		o.abandon() // the caller has gone, and the agent must not work on unwatched
	}
}

// End prints the results that were held.
func (o *Output) End(r *record.Result) (err error) {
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
