package hooks

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
)

// custom is one of the policy's hooks.
type custom struct {
	policy.Hook
	// key names it in the policy, as in "hooks.custom[0]".
	key string
	// line is Run, with the files that it names at their places in the sandbox.
	line    string
	matcher *regexp.Regexp
	host    hostShell
}

func (c *custom) matches(e Event) bool {
	if c.Event != e.Name {
		return false
	}
	switch c.Event {
	case policy.Stop, policy.UserPromptSubmit:
		return true
	case policy.SubagentStop:
		return c.matcher.MatchString(e.Subagent)
	case policy.PreCompact, policy.SessionStart, policy.SessionEnd, policy.Notification:
		return c.matcher.MatchString(e.Trigger)
	default:
		// The CLI counts each tool that runs commands as Bash.
		return slices.ContainsFunc(rules.ToolNames(e.Tool), c.matcher.MatchString) || e.IsCommand() && c.matcher.MatchString("Bash")
	}
}

// canBlock is false where the CLI only tells of something.
func (c *custom) canBlock() bool {
	return c.Event != policy.SessionStart && c.Event != policy.SessionEnd && c.Event != policy.Notification
}

// runCustom runs the event's hooks in the policy's order, until one denies. Each
// sees the input or the result as the one before it left it.
func (h *Hooks) runCustom(ctx context.Context, e Event) (r Ruling) {
	for _, c := range h.custom {
		switch {
		case !c.matches(e):
		case c.Async:
			h.startAsync(c, e)
		case !c.canBlock():
			next := h.runOne(ctx, c, e)
			r.Add(Ruling{Context: next.Context, Messages: next.Messages})
		case !r.denies():
			next := h.runOne(ctx, c, e)
			if next.Rewritten != nil {
				e.Call = *next.Rewritten
			}
			if next.Replacement != nil && next.Replacement.Result != nil {
				e.Result = next.Replacement.Result
			}
			r.Add(next)
		}
	}
	return r
}

// askFloors puts a call that was rewritten after PreToolUse before the floors' hooks again. They can only deny it now.
func (h *Hooks) askFloors(ctx context.Context, e Event) Ruling {
	e.Name = policy.PreToolUse
	for _, c := range h.custom {
		if c.Floor() == "" || c.Async || !c.matches(e) {
			continue
		}
		if r := h.runOne(ctx, c, e); r.denies() {
			return r
		}
	}
	return Ruling{}
}

// Try runs one of the policy's custom hooks on a made-up event, for a rehearsal
// that cannot bring the CLI there. The outcome is in the audit.
func (h *Hooks) Try(ctx context.Context, index int, e Event) { h.runOne(ctx, h.custom[index], e) }

func (h *Hooks) runOne(ctx context.Context, c *custom, e Event) Ruling {
	start := time.Now()
	r, err := h.execute(ctx, c, e)
	if !c.canBlock() && err == nil && r.denies() {
		err = fmt.Errorf("it objected, which stops nothing at this event. %s", r.Reason)
	}
	if err != nil {
		r = deny(byHook, fmt.Sprintf("The %s hook %s failed, and a hook that fails blocks: %v", c.Event, c.key, err))
		if c.Async {
			r.Reason = fmt.Sprintf("The async %s hook %s failed: %v", c.Event, c.key, err)
		} else if !c.canBlock() {
			r.Reason = fmt.Sprintf("The %s hook %s failed: %v", c.Event, c.key, err)
		}
		r.failed = true
	}
	r.by = byHook
	if r.denies() {
		r.rule = c.key
		r.Reason = cmp.Or(r.Reason, fmt.Sprintf("The %s hook %s blocked this.", c.Event, c.key))
	}
	h.Audit(record.Event{
		Kind: record.KindHook, Rule: c.key, Text: string(c.Event), Input: c.Run, Tool: e.Tool, ToolUseID: e.ID,
		Decision: r.Decision, Reason: r.Reason, Failed: r.failed, DurationMS: time.Since(start).Milliseconds(),
	})
	return r
}

func (h *Hooks) execute(ctx context.Context, c *custom, e Event) (Ruling, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Wait())
	defer cancel()
	stdout := text.NewHead(MaxEvent + 1)
	var stderr text.Tail
	command := Command{Stdin: bytes.NewReader(h.Format.WriteEvent(e)), Stdout: stdout, Stderr: &stderr}
	run := c.host.run
	if c.Where != policy.OnHost {
		run = h.inSandbox
		command.Env = []string{"CLAUDE_PROJECT_DIR=" + pathrule.Workdir}
	}
	code, err := run(ctx, c.line, command)
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return Ruling{}, fmt.Errorf("no answer within %s", c.Wait())
	case err != nil:
		return Ruling{}, cmp.Or(context.Cause(ctx), err)
	case len(stdout.Bytes()) > MaxEvent:
		return Ruling{}, fmt.Errorf("it printed more than %d MiB", MaxEvent>>20)
	}

	r, err := h.Format.ReadAnswer(e, stdout.Bytes())
	switch {
	case code == 0:
		return r, err
	case r.denies():
		return r, nil
	case code == 2:
		return deny(byHook, stderr.Text(h.Redactor.Text)), nil
	}
	return Ruling{}, errors.New(strings.TrimSpace(fmt.Sprintf("exit code %d. %s", code, stderr.Text(h.Redactor.Text))))
}
