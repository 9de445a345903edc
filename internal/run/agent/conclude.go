package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Conclude sets the run's status once the CLI has exited with code, and with
// stderr as its last words. Success needs our own checks: the hooks were
// loaded, none objects, the gate passes and the structured output is valid.
func (s *Session) Conclude(ctx context.Context, code int, stderr string) error {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // whoever ended the context knows why
	}
	s.Killed = code == run.ExitKilled
	s.endConversation() // before the gate, which kills every process
	e := s.cliEnding(s.stream.Report().Result, code, stderr)
	if e.status == "" {
		var err error
		if e, err = s.checkWork(ctx, s.Sandbox.KillAll); err != nil {
			return err
		}
	}
	s.Result.Status = cmp.Or(e.status, record.Success)
	s.Result.Reason = s.Redactor.Text(e.reason)
	return nil
}

// cliEnding finds why the CLI's own run was no success, if it was none. Its
// exit code and its result each call some failures a success.
func (s *Session) cliEnding(result *claude.Result, code int, stderr string) ending {
	if !s.Hooks.Loaded() {
		if code == 0 {
			return ending{record.Refused, hooks.NotLoaded}
		}
		if result == nil {
			return diedAtStart(s.binary, code, stderr)
		}
	}
	if status, reason := s.Hooks.Objection(); status != "" && !s.config.Attended {
		if result == nil || result.Status == "" || result.Status == record.InvalidOutput {
			return ending{status, reason}
		}
	}
	if result != nil && result.Status != "" {
		if result.Hint != "" {
			s.hint(result.Hint)
		}
		return ending{result.Status, result.Reason}
	}
	answers := 0
	s.locked(func() { answers = s.answers })
	switch {
	case code != 0:
		return ending{record.AgentError, withDetail(fmt.Sprintf("the CLI exited with code %d", code), stderr)}
	case s.config.Attended:
		return ending{}
	case result == nil:
		return ending{record.AgentError, withDetail("the CLI exited with no result", stderr)}
	case answers == 0:
		return ending{record.AgentError, withDetail("the CLI stopped without asking the model", result.Text)}
	}
	return ending{}
}

// checkWork holds what the CLI calls a success to the last gate and the output schema.
func (s *Session) checkWork(ctx context.Context, kill func(context.Context) error) (ending, error) {
	if e, err := s.lastGate(ctx, kill); err != nil || e.status != "" {
		return e, err
	}
	if result := s.stream.Report().Result; s.schema != nil && result != nil {
		if err := s.schema.Check(s.Redactor.Values(result.Output)); err != nil {
			return ending{record.InvalidOutput, err.Error()}, nil //nolint:nilerr // It is the run's ending.
		}
	}
	return ending{}, nil
}

func withDetail(text, detail string) string {
	if detail == "" {
		return text
	}
	return text + ": " + detail
}

// fillResult records what is known of the run, however it ended. The usage is
// the gateway's, which also counts subagents and a CLI that was killed.
func (s *Session) fillResult() {
	r := s.Result
	redact := s.Redactor.Text
	r.Denials = s.Hooks.Denials()
	if slices.ContainsFunc(r.Denials, func(d record.Denial) bool { return d.Reason == hooks.NoApprover }) {
		s.hint("some calls needed approval: add permissions.allow rules or an approver, or choose another --mode")
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	r.Usage = s.usage
	r.NumTurns = s.answers
	r.Hints = append(r.Hints, s.hints...)
	if s.ending.status != "" {
		r.Status = s.ending.status
		r.Reason = redact(s.ending.reason)
	}
	if r.Status == record.APIError {
		r.APIStatus = s.apiStatus
		r.APIUnavailable = s.api.Unavailable()
	} else if errors.Is(context.Cause(s.Sandbox.Context()), sandbox.ErrTimeout) && s.api.HeldUp() {
		r.APIUnavailable = true
		r.Hints = append(r.Hints, "the time went in waiting for the API's rate limit: try again later")
	}
	report := s.stream.Report()
	r.Model = report.Model
	r.Mode = report.Mode
	r.AgentVersion = report.Version
	r.SessionID = cmp.Or(report.SessionID, r.SessionID)
	if result := report.Result; result != nil {
		r.NumTurns = min(report.Turns, s.answers)
		r.TotalCostUSD = max(0, result.CostUSD-s.spentBefore())
		r.Result = redact(result.Text)
		if r.Status != record.InvalidOutput {
			r.StructuredOutput = s.Redactor.Values(result.Output)
		}
	}
	r.TotalCostUSD, r.CostEstimated = s.api.Cost(r.TotalCostUSD, s.ending.status != "")
}
