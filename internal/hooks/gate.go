package hooks

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
)

// maxFailedStops is how often a Stop hook that fails sends the agent back. The
// agent can seldom mend it, and each turn costs money.
const maxFailedStops = 2

// stopState is what has happened at the agent's attempts to stop.
type stopState struct {
	// checking is held while the gate and the Stop hooks run.
	checking sync.Mutex

	mu       sync.Mutex
	gateRuns int
	promptState
}

// promptState starts anew with each prompt.
type promptState struct {
	retries     int
	failedStops int
	// outputChecked says that the checks have just passed for the structured output.
	outputChecked bool
	objection     string
	// gatePassed is the verdict at the latest stop, and false if there was none.
	gatePassed bool
	paused     bool
}

func (s *stopState) change(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *stopState) get() promptState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.promptState
}

// Paused reports whether the agent has only stopped until a workflow wakes it.
func (h *Hooks) Paused() bool { return h.stop.get().paused }

func (h *Hooks) agentStops(ctx context.Context, e Event) Ruling {
	checked := false
	h.stop.change(func() {
		checked = h.stop.outputChecked
		h.stop.outputChecked = false
		h.stop.paused = e.Paused
	})
	if checked {
		return Ruling{}
	}
	return h.checkStop(ctx, e)
}

// checkOutput runs the checks when the agent hands in structured output. That
// ends its work, and the CLI ignores a Stop hook's objection afterwards.
func (h *Hooks) checkOutput(ctx context.Context, e Event) Ruling {
	if e.Subagent != "" {
		return Ruling{}
	}
	// This lets the agent mend its output. The verdict comes from the same check after the run.
	if h.CheckOutput != nil {
		if err := h.CheckOutput(e.Input); err != nil {
			return Ruling{Decision: record.Deny, Reason: err.Error(), by: bySandboxrun, rule: "agent.output_schema"}
		}
	}
	e.Name = policy.Stop
	e.SentBack = h.stop.get().objection != ""
	if r := h.checkStop(ctx, e); r.denies() && !r.Halt {
		return r
	}
	h.stop.change(func() { h.stop.outputChecked = true })
	return Ruling{}
}

func (h *Hooks) checkStop(ctx context.Context, e Event) Ruling {
	h.stop.checking.Lock()
	defer h.stop.checking.Unlock()
	// During a pause the gate would spend its retries on work that is half done.
	if !e.Paused {
		if r := h.tryGate(ctx); r.denies() {
			return r
		}
	}
	r := h.runCustom(ctx, e)
	h.stop.change(func() {
		h.stop.objection = ""
		if r.denies() && !r.Halt {
			h.stop.objection = r.Reason
		}
		if r.failed {
			h.stop.failedStops++
		}
	})
	if r.failed && h.stop.get().failedStops > maxFailedStops {
		return Ruling{}
	}
	return r
}

// tryGate sends the agent back if the gate fails. With no retry left it is not
// run here, since the verdict comes from a run after the agent has gone.
func (h *Hooks) tryGate(ctx context.Context) Ruling {
	gate := h.Policy.Hooks.Gate
	h.stop.change(func() { h.stop.gatePassed = false })
	if gate.Run == "" || h.stop.get().retries >= gate.MaxRetries() {
		return Ruling{}
	}
	run := h.RunGate(ctx)
	if run.Passed {
		h.stop.change(func() { h.stop.gatePassed = true })
		return Ruling{}
	}
	h.stop.change(func() { h.stop.retries++ })
	return deny(byGate, fmt.Sprintf(
		"The task is not done until this command passes:\n\n%s\n\nIt exited with code %d. The end of its output:\n\n%s\n\n"+
			"Fix the cause, then finish again.", run.Command, run.ExitCode, run.Output))
}

// RunGate runs the policy's gate command in the sandbox. A gate that cannot be
// run has failed. The result is redacted.
func (h *Hooks) RunGate(ctx context.Context) record.Gate { return h.RunGateWith(ctx, h.gateHere) }

// GatePassesHere reports whether the gate passes in the agent's sandbox. It runs the gate, off the record,
// unless that passed when the agent stopped.
func (h *Hooks) GatePassesHere(ctx context.Context) bool {
	if h.stop.get().gatePassed {
		return true
	}
	code, err := h.gateHere(ctx, Command{Args: Bash(h.Policy.Hooks.Gate.Run)})
	return err == nil && code == 0
}

// gateHere is the Runner of a gate in the agent's sandbox.
func (h *Hooks) gateHere(ctx context.Context, command Command) (int, error) {
	if h.BeforeGate != nil {
		if err := h.BeforeGate(ctx); err != nil {
			return 0, err
		}
	}
	return h.Sandbox(ctx, command)
}

// RunGateWith is RunGate wherever runner runs commands.
func (h *Hooks) RunGateWith(ctx context.Context, runner Runner) record.Gate {
	line := h.Policy.Hooks.Gate.Run
	start := time.Now()
	var output text.Tail
	code, err := runner(ctx, Command{Args: Bash(line), Stdout: &output, Stderr: &output})
	if err != nil {
		code = -1
		fmt.Fprintf(&output, "\nthe gate did not run to its end: %v", err)
	}
	run := record.Gate{Command: h.Redactor.Text(line), Passed: code == 0, ExitCode: code, Output: output.Text(h.Redactor.Text)}
	h.stop.change(func() {
		h.stop.gateRuns++
		run.Runs = h.stop.gateRuns
	})
	h.Audit(record.Event{
		Kind: record.KindGate, Input: line, Failed: !run.Passed, Status: code, Text: run.Output,
		DurationMS: time.Since(start).Milliseconds(),
	})
	return run
}
