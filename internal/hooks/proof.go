package hooks

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

// NotLoaded is why a run is refused whose CLI calls no hook.
const NotLoaded = "the CLI did not load our hooks, so no rule would hold: " +
	"use the pinned CLI, and check that the image has nothing of its own in /etc/claude-code"

// Outcome is what the CLI did with a call.
type Outcome int

// The outcomes of a call. The CLI applies path rules itself too, and names no rule when it denies by one.
const (
	Ran           Outcome = iota
	NotRun                // it was invalid, or denied
	FileDenied            // by a path rule, before any hook
	CommandDenied         // by a path rule, after the hooks
)

// Result is the end of a call.
type Result struct {
	ID      string
	Outcome Outcome
	// Failed says that the model is given an error, and Failure is its text.
	Failed  bool
	Failure string
}

// RequireLoaded ends the run if the CLI has called no hook yet.
func (h *Hooks) RequireLoaded() error {
	if h.Loaded() {
		return nil
	}
	h.End(record.Refused, NotLoaded)
	return errors.New(NotLoaded)
}

// Issued notes a tool call in the model's answer, before the CLI gets it.
func (h *Hooks) Issued(id, tool string) { h.calls.issue(id, tool) }

// Describe gives the input of an issued call, in case no hook gets to see it.
func (h *Hooks) Describe(call Call) {
	h.calls.update(call.ID, func(known *entry) {
		if !known.seen && !known.finished {
			known.Subject = call.Subject
			known.unseen = h.Judge(call)
		}
	})
}

// Finished checks a result against what the hooks ruled. After an error the run is ending.
func (h *Hooks) Finished(result Result) error {
	failure := record.Event{Reason: result.Failure}.Redacted(h.Redactor.Text).Reason

	// The gateway and the CLI's output report the same result at about the same
	// time, and the request must wait for any amendment that the first one makes.
	h.finishing.Lock()
	defer h.finishing.Unlock()
	c, ok := h.calls.finish(result.ID, failure)
	if !ok {
		return nil
	}
	if !c.seen {
		h.Audit(c.auditLine(record.KindToolCall))
	}
	switch {
	case result.Outcome == Ran && !c.seen:
		return h.violation("the tool %s ran and no hook saw it, so the rules did not hold", c.Tool)
	case result.Outcome == Ran && c.forbidden:
		return h.violation("the tool %s ran although a hook had denied it", c.Tool)
	case !c.seen && c.unseen.denies():
		// The CLI has refused this before any hook, and told the model nothing of use.
		h.calls.amend(c.ID, c.unseen.Reason)
		h.note(c.Call, c.unseen)
	case result.Outcome == CommandDenied:
		r := h.explainDenial(c.Subject, result.Failure)
		h.calls.amend(c.ID, r.Reason)
		h.note(c.Call, r)
	case result.Outcome == FileDenied:
		h.note(c.Call, deny(byCLI, result.Failure))
	case !c.denied:
		line := c.auditLine(record.KindToolResult)
		line.Failed = result.Failed
		line.Reason = failure
		h.Audit(line)
	}
	return nil
}

func (h *Hooks) violation(format, tool string) error {
	err := fmt.Errorf(format, tool)
	h.End(record.PolicyViolation, err.Error())
	return err
}

// DeniedByCLI notes that the CLI itself denied a call, as some modes do. With no
// Failure, the call's earlier result is taken as the reason.
func (h *Hooks) DeniedByCLI(denial Result) {
	h.finishing.Lock()
	defer h.finishing.Unlock()
	c, ok := h.calls.get(denial.ID)
	switch {
	case !ok:
	case denial.Outcome == CommandDenied:
		h.note(c.Call, h.explainDenial(c.Subject, denial.Failure))
	default:
		h.note(c.Call, deny(byCLI, cmp.Or(denial.Failure, c.failure, "The CLI denied this call.")))
	}
}

// Amends reports whether any call has an Amendment.
func (h *Hooks) Amends() bool {
	h.calls.mu.Lock()
	defer h.calls.mu.Unlock()
	return h.calls.amended
}

// Amendment returns what the model is to get in place of a call's result, or "".
func (h *Hooks) Amendment(id string) string {
	c, _ := h.calls.get(id)
	return c.amendment
}
