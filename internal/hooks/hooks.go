// Package hooks decides, on the host, what the agent may do. It works on its own
// types, and package claude translates between those and the CLI's JSON.
//
// The CLI runs a shim at each event, which relays it to [Hooks.Handle]. The
// gateway shows [Hooks] each tool call that the model makes and each result that
// goes back. Comparing the two proves that the hooks fire:
//
//	model ── call ───────► gateway ─► Issued
//	CLI ──── PreToolUse ─► shim ────► Handle: rules, custom hooks, approval, gate
//	CLI ──── result ─────► gateway ─► Finished: did it run, and did we allow that?
//
// Any process in the sandbox can send an event, so no event is trusted to loosen
// anything, and what events can make us hold in memory is bounded.
package hooks

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/policy"
)

// Config sets up the hooks of one run.
type Config struct {
	Policy *policy.Policy
	// Workdir is the absolute path of the workdir on the host.
	Workdir string
	// Mode is the mode in which the CLI must take its first prompt, or "" for any.
	Mode     policy.Mode
	Redactor *redact.Redactor
	Format   Format
	// CheckOutput, if set, validates structured output.
	CheckOutput func(output []byte) error
	// Approver, if set, is asked in place of the policy's.
	Approver Approver
	// Attended says that the CLI has someone of its own to ask, a person or an
	// SDK callback. It is left to do so if there is no approver.
	Attended bool

	// Sandbox runs a command in the sandbox.
	Sandbox Runner
	// BeforeGate, if set, comes before each run of the gate there. Its error fails the gate.
	BeforeGate func(context.Context) error
	Audit      func(record.Event)
	// End ends the run. It must not wait for that.
	End func(status record.Status, reason string)
}

// Hooks is safe for concurrent use.
type Hooks struct {
	Config
	rules *rules.Set
	// protected holds the built-in protected paths, and lifted the exceptions.
	protected, lifted pathrule.List

	custom  []*custom
	scripts []Script
	host    hostShell

	calls     ledger
	finishing sync.Mutex

	approvals approvals
	stop      stopState
	async     asyncHooks

	mu       sync.Mutex
	loaded   bool
	prompted bool
	blocked  string
}

// New checks the policy's hooks and starts nothing. Its errors are the user's.
func New(config Config) (*Hooks, error) {
	h := &Hooks{Config: config, calls: ledger{byID: map[string]*entry{}}}
	h.approvals = approvals{turn: make(chan struct{}, 1), remembered: map[string]bool{}}
	h.async.kill = map[chan struct{}]context.CancelCauseFunc{}
	var err error
	if h.rules, err = ruleSet(config.Policy, config.Workdir); err != nil {
		return nil, err
	}
	if h.protected, err = patterns(pathrule.Protected(), config.Workdir); err != nil {
		return nil, err
	}
	if h.lifted, err = patterns(config.Policy.Workdir.Unprotect, config.Workdir); err != nil {
		return nil, err
	}
	if err := h.locateCommands(); err != nil {
		return nil, err
	}
	return h, nil
}

// Events lists the events that the CLI must relay. Each costs it a process.
func (h *Hooks) Events() []policy.Event {
	events := []policy.Event{policy.SessionStart, policy.UserPromptSubmit, policy.PreToolUse, policy.PermissionRequest}
	if h.Policy.Hooks.Gate.Run != "" || h.CheckOutput != nil {
		events = append(events, policy.Stop)
	}
	for _, c := range h.custom {
		events = append(events, c.Event)
	}
	slices.Sort(events)
	return slices.Compact(events)
}

// Handle rules on an event.
func (h *Hooks) Handle(ctx context.Context, e Event) Ruling {
	var r Ruling
	switch e.Name {
	case policy.SessionStart:
		h.sessionStart()
		r = h.runCustom(ctx, e)
	case policy.SessionEnd, policy.Notification:
		r = h.runCustom(ctx, e)
	case policy.UserPromptSubmit:
		r = h.promptSubmit(ctx, e)
	case policy.PreToolUse:
		r = h.preToolUse(ctx, e)
	case policy.PermissionRequest:
		r = h.permissionRequest(ctx, e)
	case policy.PostToolUse, policy.PostToolUseFailure:
		r = h.postToolUse(ctx, e)
	case policy.Stop:
		r = h.agentStops(ctx, e)
	case policy.SubagentStop, policy.PreCompact:
		r = h.runCustom(ctx, e)
	}
	if r.Halt && e.Name != policy.Stop && e.Name != policy.SubagentStop {
		h.setBlocked("a hook stopped the run: " + r.Reason)
	}
	return r
}

func (h *Hooks) sessionStart() {
	h.mu.Lock()
	first := !h.loaded
	h.loaded = true
	h.mu.Unlock()
	if first {
		h.Audit(record.Event{Kind: record.KindNote, Text: "the CLI has loaded our hooks"})
	}
}

func (h *Hooks) promptSubmit(ctx context.Context, e Event) Ruling {
	h.mu.Lock()
	first := !h.prompted
	h.prompted = true
	h.mu.Unlock()
	// Some settings and variables make the CLI fall back to another mode, with exit code 0.
	if first && h.Mode != "" && e.Mode != h.Mode {
		reason := fmt.Sprintf("the CLI started in mode %q, not in %s as asked: "+
			"check the model and the CLAUDE_CODE_* variables in the policy's env", e.Mode, h.Mode)
		h.End(record.PolicyViolation, reason)
		return deny(bySandboxrun, reason)
	}
	h.stop.change(func() { h.stop.promptState = promptState{} })
	r := h.runCustom(ctx, e)
	if r.denies() {
		h.setBlocked("a hook blocked the prompt: " + r.Reason)
	}
	if text := h.Policy.Hooks.Context; text != "" {
		r.Context = slices.Insert(r.Context, 0, text)
	}
	return r
}

func (h *Hooks) setBlocked(reason string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.blocked = reason
}

// Loaded reports whether the CLI has called a hook.
func (h *Hooks) Loaded() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.loaded
}

// Objection says why a run that the CLI calls a success is none: a hook stopped
// it, or still objected to its end. The status is "" if neither happened.
func (h *Hooks) Objection() (status record.Status, reason string) {
	h.mu.Lock()
	blocked := h.blocked
	h.mu.Unlock()
	if blocked != "" {
		return record.PolicyViolation, blocked
	}
	if objection := h.stop.get().objection; objection != "" {
		return record.GateFailed, "a Stop hook still objects: " + objection
	}
	return "", ""
}
