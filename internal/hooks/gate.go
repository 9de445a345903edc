package hooks

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
)

// maxBrokenStops is how often a Stop hook that fails sends the agent back. The
// agent can seldom mend it, and each turn costs money.
const maxBrokenStops = 2

// stopState is what has happened at the agent's attempts to stop.
type stopState struct {
	// checking is held while the gate and the Stop hooks run.
	checking sync.Mutex

	mu               sync.Mutex
	sentBack, broken int
	gateRuns         int
	// handedIn: the checks have just passed for the structured output.
	handedIn  bool
	objection string
	// paused: the agent has only stopped until a workflow wakes it.
	paused bool
}

func (s *stopState) change(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *stopState) newPrompt() {
	s.change(func() { s.sentBack, s.broken, s.handedIn, s.objection, s.paused = 0, 0, false, "", false })
}

func (s *stopState) lastObjection() (objection string) {
	s.change(func() { objection = s.objection })
	return objection
}

// Paused reports whether the agent has only stopped until a workflow wakes it.
func (h *Hooks) Paused() (paused bool) {
	h.stop.change(func() { paused = h.stop.paused })
	return paused
}

func (h *Hooks) agentStops(ctx context.Context, e event) ruling {
	h.stop.change(func() { h.stop.paused = e.awaitsWorkflow() })
	checked := false
	h.stop.change(func() { checked, h.stop.handedIn = h.stop.handedIn, false })
	if checked {
		return ruling{}
	}
	return h.checkStop(ctx, e)
}

// checkOutput lets the agent mend structured output that only the host's check
// would find wrong. The verdict comes from the same check after the run.
func (h *Hooks) checkOutput(in claude.HookInput) ruling {
	if h.Schema == nil {
		return ruling{}
	}
	if err := h.Schema.Check(in.Input); err != nil {
		return ruling{decision: record.Deny, by: bySandboxrun, rule: "agent.output_schema", reason: err.Error()}
	}
	return ruling{}
}

// handsIn runs the checks when the agent hands in structured output. That ends
// its work, and the CLI ignores a Stop hook's objection afterwards.
func (h *Hooks) handsIn(ctx context.Context, e event) ruling {
	if e.AgentType != "" {
		return ruling{}
	}
	if r := h.checkOutput(e.HookInput); r.decision == record.Deny {
		return r
	}
	e = e.as(policy.Stop)
	active := h.stop.lastObjection() != ""
	e.raw = fmt.Appendf(nil, `{"stop_hook_active":%t,%s`, active, e.raw[len("{"):])
	r := h.checkStop(ctx, e)
	if r.decision != record.Deny || r.halt {
		h.stop.change(func() { h.stop.handedIn = true })
		return ruling{}
	}
	return r
}

func (h *Hooks) checkStop(ctx context.Context, e event) ruling {
	h.stop.checking.Lock()
	defer h.stop.checking.Unlock()
	if !e.awaitsWorkflow() {
		if r := h.tryGate(ctx); r.decision == record.Deny {
			return r
		}
	}
	r := h.runCustom(ctx, e)
	h.stop.change(func() {
		h.stop.objection = ""
		if r.decision == record.Deny && !r.halt {
			h.stop.objection = r.reason
		}
		if r.broken {
			if h.stop.broken++; h.stop.broken > maxBrokenStops {
				r = ruling{}
			}
		}
	})
	return r
}

// awaitsWorkflow reports whether the agent only pauses until a workflow wakes it.
// A gate would then spend its retries on work that is half done.
func (e event) awaitsWorkflow() bool {
	for _, task := range e.Background {
		if task.Type == "workflow" && task.Status == "running" {
			return true
		}
	}
	return false
}

// tryGate sends the agent back if the gate fails. With no retry left it is not
// run here, since the verdict comes from a run after the agent has gone.
func (h *Hooks) tryGate(ctx context.Context) ruling {
	gate, left := h.Policy.Hooks.Gate, 0
	h.stop.change(func() { left = gate.MaxRetries() - h.stop.sentBack })
	if gate.Run == "" || left <= 0 {
		return ruling{}
	}
	run := h.RunGate(ctx)
	if run.Passed {
		return ruling{}
	}
	h.stop.change(func() { h.stop.sentBack++ })
	return deny(byGate, fmt.Sprintf(
		"The task is not done until this command passes:\n\n%s\n\nIt exited with code %d. The end of its output:\n\n%s\n\n"+
			"Fix the cause, then finish again.", run.Command, run.ExitCode, run.Output))
}

// RunGate runs the policy's gate command in the sandbox. A gate that cannot be
// run has failed. The result is redacted.
func (h *Hooks) RunGate(ctx context.Context) record.Gate {
	line, start := h.Policy.Hooks.Gate.Run, time.Now()
	var output text.Tail
	code, err := h.inSandbox(ctx, line, Command{Stdout: &output, Stderr: &output})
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
