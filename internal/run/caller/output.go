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

// output prints the CLI's messages in the caller's format. The last result waits
// for the run's status: the CLI knows nothing of the gate, and takes every
// ending of ours for the user's interrupt.
type output struct {
	to     io.Writer
	format string
	// abandon ends the run as a signal would.
	abandon func()
	// goesOn, if set, reports whether the caller may send another prompt. It then needs each result at once.
	goesOn func() bool

	mu     sync.Mutex
	result []byte
}

// message takes one of the CLI's messages, redacted.
func (o *output) message(line []byte) {
	if jsonedit.String(jsonedit.Get(line, "type")) == "result" && (o.goesOn == nil || !o.goesOn()) {
		line = o.hold(slices.Clone(line))
	}
	if line != nil && o.format == formatStream {
		o.line(line)
	}
}

func (o *output) hold(result []byte) (earlier []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	earlier, o.result = o.result, result
	return earlier
}

func (o *output) line(line []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, err := o.to.Write(text.JSONLine(line)); err != nil {
		o.abandon() // the caller has gone, and the agent must not work on unwatched
	}
}

// end prints the result that was held.
func (o *output) end(r *record.Result) (err error) {
	switch result := o.hold(nil); {
	case result == nil:
	case o.format != formatText:
		_, err = o.to.Write(text.JSONLine(withStatus(result, r)))
	case len(r.StructuredOutput) > 0:
		_, err = o.to.Write(text.JSONLine(r.StructuredOutput))
	case r.Result != "":
		_, err = fmt.Fprintln(o.to, text.Block(r.Result))
	}
	return err
}

// withStatus makes the CLI's result an error if the run is no success. An SDK puts its errors in the exception.
func withStatus(result []byte, r *record.Result) []byte {
	m := parse(result)
	if r.Status == record.Success || m == nil {
		return result
	}
	if m.text("subtype") == "success" {
		m["subtype"] = jsonedit.Quote("error_during_execution")
	}
	m["is_error"] = []byte("true")
	m["errors"] = fmt.Appendf(nil, "[%s]", jsonedit.Quote(fmt.Sprintf("sandboxrun: %s: %s", r.Status, r.Reason)))
	return m.encode()
}
