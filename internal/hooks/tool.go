package hooks

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/rules"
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

// Judge says what the policy's tools and rules make of a call. It never allows.
// The CLI applies the allow rules, since our "allow" would also lift the limits of the mode.
func (h *Hooks) Judge(call Call) Ruling {
	if tools := h.Policy.Agent.Tools; !rules.Offered(tools, call.Tool) {
		return deny(byRule, fmt.Sprintf("The tool %s is not available here. The tools are: %s.", call.Tool, strings.Join(tools, ", ")))
	}
	if call.Refusal != "" {
		return deny(bySandboxrun, call.Refusal)
	}
	var r Ruling
	switch d := h.rules.Decide(call.Call); d.Verdict {
	case rules.Deny:
		r = Ruling{Decision: record.Deny, Reason: d.Reason, by: byRule, rule: d.Rule}
	case rules.Ask:
		r = Ruling{Decision: record.Ask, Reason: d.Reason, by: byRule, rule: d.Rule}
	default:
	}
	r.Add(h.guardProtected(call))
	return r
}

func (h *Hooks) preToolUse(ctx context.Context, e Event) Ruling {
	asked := e.Call
	if again := h.calls.see(asked); !again {
		h.Audit(asked.auditLine(record.KindToolCall))
	}

	r, e := h.examine(ctx, e)
	if !r.denies() && e.Tool == rules.OutputTool {
		r.Add(h.checkOutput(ctx, e))
	} else if !r.denies() {
		h.stop.change(func() { h.stop.outputChecked = false }) // this call may undo what was checked
	}
	if r.Decision == "" && h.isGate(e) {
		r.Add(allow(byGate, "The agent may run its gate command."))
	}
	if r.Rewritten != nil && !r.denies() {
		r.Context = append(r.Context, "A hook changed the input of this call to: "+r.Rewritten.Subject)
	}
	h.calls.ruled(e.Call, r.denies())
	h.note(asked, r)
	return r
}

// Recheck rules on a call whose input an SDK's callback has replaced, which the
// CLI shows to no hook. Ask means that the callback's side is to ask. It never allows.
func (h *Hooks) Recheck(ctx context.Context, e Event) Ruling {
	changed := e.auditLine(record.KindNote)
	changed.Text = "a callback changed the input of this call"
	h.Audit(changed)

	r, final := h.examine(ctx, e)
	if r.Decision == record.Allow {
		r.Decision = "" // the callback and the mode have their say
	}
	if !r.denies() {
		h.calls.update(e.ID, func(known *entry) { known.Subject = final.Subject })
	}
	h.note(e.Call, r)
	return r
}

// examine puts a call before the rules, the custom hooks and the approver. It
// also returns the event with the call as they left it.
func (h *Hooks) examine(ctx context.Context, e Event) (Ruling, Event) {
	asked := e.Call
	r := h.Judge(e.Call)
	// A person can change the mode at the terminal, and approving a plan changes it too.
	if _, err := h.Policy.CapMode(e.Mode); err != nil {
		r.Add(deny(bySandboxrun, err.Error()))
	}
	if !r.denies() {
		r.Add(h.runCustom(ctx, e))
	}
	e = h.judgeRewritten(&r, e)
	if !r.denies() {
		r.Add(h.guardMasks(ctx, e.Call))
	}
	if r.Decision == record.Ask {
		r = h.askNow(ctx, e, asked, r)
	}
	return r, e
}

// judgeRewritten puts a call that a hook has rewritten before the rules again, and returns its event.
func (h *Hooks) judgeRewritten(r *Ruling, e Event) Event {
	if r.Rewritten != nil {
		e.Call = *r.Rewritten
		r.Add(h.Judge(e.Call))
	}
	return e
}

// askNow settles an ask rule. In bypassPermissions the CLI would not pass the
// question on. An approval is no "allow": the mode still has its say, and the
// answer is kept in case the CLI then asks about the same call.
func (h *Hooks) askNow(ctx context.Context, e Event, asked Call, r Ruling) Ruling {
	if e.Mode == policy.ModeDontAsk {
		r.Decision = record.Deny
		r.Reason += " In dontAsk mode nobody is asked. " + goOn
		return r
	}
	if h.Attended && h.approver() == nil {
		return r
	}
	h.note(asked, r)
	e.Name = policy.PermissionRequest
	answer := h.approve(ctx, e, r)
	r.Decision = ""
	r.Add(answer)
	if r.Decision == record.Allow {
		h.calls.update(e.ID, func(known *entry) { known.approved = true })
		h.note(asked, r)
		r.Decision = ""
		r.by = ""
	}
	return r
}

func (h *Hooks) permissionRequest(ctx context.Context, e Event) Ruling {
	id, approved := h.calls.find(e.Call)
	if approved {
		return Ruling{Decision: record.Allow}
	}
	if id != "" {
		e.ID = id
	}
	question := Ruling{Decision: record.Ask, Reason: fmt.Sprintf("The mode %s asks before this call.", e.Mode), by: byCLI}
	h.note(e.Call, question)
	r := h.approve(ctx, e, question)
	if r.Decision != "" {
		h.note(e.Call, r)
	}
	return r
}

// postToolUse also keeps a result from the model if a hook that was to look at
// it has failed, or has replaced it with text: the CLI sends the original then.
func (h *Hooks) postToolUse(ctx context.Context, e Event) Ruling {
	r := h.runCustom(ctx, e)
	if r.failed {
		h.calls.amend(e.ID, "The tool ran, but its result is withheld. "+r.Reason)
	} else if r.Replacement != nil && r.Replacement.Text != "" {
		h.calls.amend(e.ID, r.Replacement.Text)
	}
	return r
}

func (h *Hooks) isGate(e Event) bool {
	gate := strings.TrimSpace(h.Policy.Hooks.Gate.Run)
	return gate != "" && e.Tool == "Bash" && strings.TrimSpace(e.Command) == gate && e.Mode != policy.ModePlan
}

// note puts a ruling in the audit and, if it denies, among the denials.
func (h *Hooks) note(call Call, r Ruling) {
	if r.Decision == "" {
		r.Decision = record.Allow
		r.by = bySandboxrun
		r.Reason = "No rule or hook objects. The mode decides."
	}
	line := call.auditLine(record.KindDecision)
	line.Decision = r.Decision
	line.By = r.by
	line.Rule = r.rule
	line.Reason = r.Reason
	if !r.denies() || h.calls.deny(call.ID, line.Redacted(h.Redactor.Text)) {
		h.Audit(line)
	}
}

func (c Call) auditLine(kind record.Kind) record.Event {
	return record.Event{Kind: kind, Tool: c.Tool, ToolUseID: c.ID, Subagent: c.Subagent, Input: c.Subject}
}
