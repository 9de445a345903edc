package wall

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
)

// RefusedError means that isolation was not proved. Nothing was started.
type RefusedError struct {
	// Report has at least one probe that did not pass.
	Report *verify.Report
	cause  error
}

func (e *RefusedError) Error() string {
	if e.cause != nil {
		return e.cause.Error()
	}
	var text strings.Builder
	text.WriteString("isolation was not proved")
	lastFix := ""
	for _, p := range e.Report.Failures() {
		fmt.Fprintf(&text, "\n  %s (%s): expected %s; observed %s", p.ID, p.Status, p.Expected, p.Observed)
		if p.Fix != lastFix {
			text.WriteString("\n    fix: " + p.Fix)
		}
		lastFix = p.Fix
	}
	return text.String()
}

// Unwrap returns what kept the probes from running, if anything did.
func (e *RefusedError) Unwrap() error { return e.cause }

// Refuse reports a start that failed outside the probes, as the one probe that
// says why. A mistake in the user's input, a *policy.Error, stays what it is.
func Refuse(sandbox verify.Sandbox, id, expected string, cause error) error {
	if _, usage := errors.AsType[*policy.Error](cause); usage {
		return cause
	}
	group, _, _ := strings.Cut(id, ".")
	report := newReport(sandbox)
	report.Add(verify.Probe{
		ID: id, Group: verify.Group(group), Status: verify.Inconclusive,
		Expected: expected, Observed: cause.Error(),
		Fix: "mend what was observed; 'sandboxrun doctor' checks this machine",
	})
	return &RefusedError{Report: report, cause: cause}
}

func newReport(sandbox verify.Sandbox) *verify.Report {
	return &verify.Report{Version: 1, Time: time.Now().UTC(), Sandbox: sandbox, Notes: []string{evidence.Caveat}}
}
