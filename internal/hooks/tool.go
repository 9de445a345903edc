package hooks

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
	"github.com/sandboxrun/sandboxrun/policy"
)

func ruleSet(p *policy.Policy, workdir string) (*rules.Set, error) {
	entries := func(list []policy.Rule) (out []rules.Entry) {
		for _, rule := range list {
			out = append(out, rules.Entry(rule))
		}
		return out
	}
	return rules.NewSet(rules.Config{
		Deny: entries(p.Permissions.Deny), Ask: entries(p.Permissions.Ask), Allow: entries(p.Permissions.Allow),
		HostWorkdir: workdir, HostHome: os.Getenv("HOME"),
	})
}

// Judge says what the policy's tools and rules make of a call: Deny, Ask, or ""
// to leave it to the mode. It is for input that has changed since a hook saw it.
func (h *Hooks) Judge(tool string, input json.RawMessage, cwd string) (decision record.Decision, reason string) {
	r := h.judge(claude.HookInput{Tool: tool, Input: input, Cwd: cwd})
	return r.decision, r.reason
}

// judge never allows. The CLI applies the allow rules, since our "allow" would
// also lift the limits of the mode.
func (h *Hooks) judge(in claude.HookInput) ruling {
	if tools := h.Policy.Agent.Tools; !claude.Offered(tools, in.Tool) {
		return deny(byRule, fmt.Sprintf("The tool %s is not available here. The tools are: %s.", in.Tool, strings.Join(tools, ", ")))
	}
	if claude.MakesWorktree(in.Tool, in.Input) {
		return deny(bySandboxrun, "Work in a git worktree would be lost here. Go on without one: this sandbox is isolated already.")
	}
	d := h.rules.Decide(rules.Call{Tool: in.Tool, Input: in.Input, Cwd: in.Cwd})
	var r ruling
	switch d.Verdict {
	case rules.Deny:
		r = ruling{decision: record.Deny, by: byRule, rule: d.Rule, reason: d.Reason}
	case rules.Ask:
		r = ruling{decision: record.Ask, by: byRule, rule: d.Rule, reason: d.Reason}
	default:
	}
	r.add(h.guardProtected(in))
	return r
}

func (h *Hooks) preToolUse(ctx context.Context, e event) ruling {
	c, again := h.calls.seen(e.HookInput)
	if !again {
		h.Audit(c.event(record.KindToolCall))
	}

	r, e := h.examine(ctx, e, c)
	if r.decision != record.Deny && e.Tool == claude.OutputTool {
		r.add(h.handsIn(ctx, e))
	} else if r.decision != record.Deny {
		h.stop.change(func() { h.stop.handedIn = false }) // this call may undo what was checked
	}
	if r.decision == "" && h.isGate(e.HookInput) {
		r.add(ruling{decision: record.Allow, by: byGate, reason: "The agent may run its gate command."})
	}
	if r.input != nil && r.decision != record.Deny {
		r.context = append(r.context, "A hook changed the input of this call to: "+claude.Subject(r.input))
	}
	h.calls.ruled(c, e.Input, r.decision == record.Deny)
	h.note(c, r)
	return r
}

// examine puts a call before the rules, the custom hooks and the approver. It
// also returns the event with the input as they left it.
func (h *Hooks) examine(ctx context.Context, e event, c *call) (ruling, event) {
	r := h.judge(e.HookInput)
	if r.decision != record.Deny {
		r.add(h.runCustom(ctx, e))
		e = h.recheck(&r, e)
	}
	if r.decision != record.Deny {
		r.add(h.guardMasks(ctx, e.HookInput))
	}
	if r.decision == record.Ask {
		r = h.askNow(ctx, e, c, r)
	}
	return r, e
}

// recheck puts an input that a hook has rewritten before the rules again.
func (h *Hooks) recheck(r *ruling, e event) event {
	if r.input != nil {
		e = e.withInput(r.input)
		r.add(h.judge(e.HookInput))
	}
	return e
}

// askNow settles an ask rule. In bypassPermissions the CLI would not pass the
// question on. An approval is no "allow": the mode still has its say, and the
// answer is kept in case the CLI then asks about the same call.
func (h *Hooks) askNow(ctx context.Context, e event, c *call, r ruling) ruling {
	if e.Mode == string(policy.ModeDontAsk) {
		r.decision, r.reason = record.Deny, r.reason+" In dontAsk mode nobody is asked. "+goOn
		return r
	}
	if h.Attended && h.approver() == nil {
		return r
	}
	h.note(c, r)
	answer := h.approve(ctx, e.as(policy.PermissionRequest), r)
	r.decision = ""
	r.add(answer)
	if r.decision == record.Allow {
		h.calls.approve(c)
		h.note(c, r)
		r.decision, r.by = "", ""
	}
	return r
}

func (h *Hooks) permissionRequest(ctx context.Context, e event) ruling {
	c, approved := h.calls.find(e.HookInput)
	if approved {
		return ruling{decision: record.Allow}
	}
	e.ToolUseID = c.id
	asked := ruling{decision: record.Ask, by: byCLI, reason: "The mode " + e.Mode + " asks before this call."}
	h.note(c, asked)
	r := h.approve(ctx, e, asked)
	if r.decision != "" {
		h.note(c, r)
	}
	return r
}

// postToolUse also keeps a result from the model if a hook that was to look at
// it has failed, or has replaced it with text: the CLI sends the original then.
func (h *Hooks) postToolUse(ctx context.Context, e event) ruling {
	r := h.runCustom(ctx, e)
	if r.broken {
		h.calls.amend(e.ToolUseID, "The tool ran, but its result is withheld. "+r.reason)
	} else if jsonedit.IsString(r.toolOutput) {
		h.calls.amend(e.ToolUseID, jsonedit.String(r.toolOutput))
	}
	return r
}

func (h *Hooks) isGate(in claude.HookInput) bool {
	gate := strings.TrimSpace(h.Policy.Hooks.Gate.Run)
	command := strings.TrimSpace(jsonedit.String(jsonedit.Get(in.Input, "command")))
	return gate != "" && in.Tool == "Bash" && command == gate && in.Mode != string(policy.ModePlan)
}

// note puts a ruling in the audit and, if it denies, among the denials.
func (h *Hooks) note(c *call, r ruling) {
	e := c.event(record.KindDecision)
	e.Decision, e.By, e.Rule, e.Reason = r.decision, r.by, r.rule, r.reason
	if r.decision == "" {
		e.Decision, e.By, e.Reason = record.Allow, bySandboxrun, "No rule or hook objects. The mode decides."
	}
	if r.decision != record.Deny || h.calls.deny(c, e.Redacted(h.Redactor.Text)) {
		h.Audit(e)
	}
}

func (e event) withInput(input json.RawMessage) event {
	e.Input = input
	return e.with("tool_input", input)
}

// as returns the event under another name, for the hooks of that name.
func (e event) as(name policy.Event) event {
	e.Event = string(name)
	return e.with("hook_event_name", jsonedit.Quote(e.Event))
}

func (e event) with(key string, value []byte) event {
	e.raw = jsonedit.Edit(e.raw, key, func([]byte) []byte { return value })
	return e
}
