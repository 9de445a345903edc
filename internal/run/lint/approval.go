package lint

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/policy"
)

// hasApprover reports whether anything is sure to be there to approve a call.
func (c *checker) hasApprover() bool {
	return c.Permissions.Approver.Run != "" || c.use.Approver || c.use.Attended ||
		slices.ContainsFunc(c.Hooks.Custom, func(h policy.Hook) bool { return h.Event == policy.PermissionRequest })
}

// broad matches specifiers such as "**" and "python3 *", which leave little to approve.
var broad = regexp.MustCompile(`^([./*]+|[^ ]+[ :]\*)$`)

func (c *checker) approval() {
	const approver = "permissions.approver"
	approves := c.Permissions.Approver.Run != "" || c.use.Approver
	switch c.mode {
	case policy.ModeDontAsk:
		if approves {
			c.warn(approver, "set agent.mode to default, or remove the approver",
				"the approver is never asked: dontAsk denies every call that would need approval")
		} else if len(c.ask) > 0 {
			c.warn(c.ask[0].key, "set agent.mode to default, or move them to deny",
				"ask rules act as deny rules: dontAsk denies every call that would need approval")
		}
		return
	case policy.ModeBypass:
		if len(c.allow) > 0 {
			c.warn(c.allow[0].key, "set agent.mode to dontAsk to allow only these, or remove the list",
				"the allow list narrows nothing: bypassPermissions allows every call that no rule denies or asks about")
		}
		if approves && len(c.ask) == 0 {
			c.warn(approver, "add ask rules, or set agent.mode to default",
				"the approver is never asked: under bypassPermissions only ask rules reach it, and there are none")
		}
	default:
		for _, r := range c.allow {
			if approves && (r.CoversAll() || broad.MatchString(r.Spec)) {
				c.warn(r.key, "narrow the rule, or move it to permissions.ask",
					"allow rule %s hides calls from the approver: they run without it being asked", r)
			}
		}
	}
	if len(c.ask) > 0 && !c.hasApprover() {
		c.warn(c.ask[0].key, "set permissions.approver, or move the rules to deny",
			"ask rules have no approver: unless a person is at the terminal, each such call is denied")
	}
}

func (c *checker) gate() {
	gate := c.Hooks.Gate
	if gate.Run == "" {
		return
	}
	if cause, fix, certain := c.cannotEdit(); cause != "" {
		severity := Warning
		// With no retries the gate is only a check, and a check may well pass on unchanged files.
		if certain && gate.MaxRetries() > 0 {
			severity, fix = Error, fix+"; if the gate should pass with no change, set its retries to 0"
		}
		c.report(severity, "hooks.gate", "the agent has no way to meet the gate: "+cause, fix)
	} else if rule := c.denied(gate.Run); rule != "" && rule != "Bash" {
		c.warn("hooks.gate", "narrow the rule, or change the gate",
			"the agent cannot try the gate's command itself: %s denies it", rule)
	}
}

// cannotEdit says why the agent can change no file. It is not certain if a person could still approve a change.
func (c *checker) cannotEdit() (cause, fix string, certain bool) {
	writers := []string{"Bash", "Edit", "Write", "NotebookEdit"}
	writers = slices.DeleteFunc(writers, func(tool string) bool { return !rules.Offered(c.Agent.Tools, tool) })
	offered := len(writers)
	writers = slices.DeleteFunc(writers, func(tool string) bool {
		return slices.ContainsFunc(c.deny, func(r rule) bool { return r.CoversAll() && r.CoversTool(tool) })
	})
	allowed := slices.ContainsFunc(c.allow, func(r rule) bool { return slices.ContainsFunc(writers, r.CoversTool) })
	readOnly := slices.ContainsFunc(c.deny, func(r rule) bool { return r.Access() == rules.Write && r.Spec == "**" })
	needsApproval := fmt.Sprintf("mode %s needs approval for each change, and no allow rule or approver gives it", c.mode)
	const fixMode = "set agent.mode to acceptEdits"

	switch {
	case len(c.Agent.MCPServers) > 0:
	case offered == 0:
		return "agent.tools has no tool that changes a file", "add Edit or Bash to agent.tools", true
	case len(writers) == 0:
		return "deny rules cover every tool that changes a file", "narrow the deny rules", true
	case readOnly:
		return "a deny rule makes the whole workdir read-only", "narrow the deny rule", false
	case c.mode == policy.ModePlan:
		return "mode plan changes no file", fixMode, !c.hasApprover()
	case c.mode == policy.ModeDontAsk && !allowed:
		return needsApproval, fixMode + ", or allow Edit", true
	case c.mode == policy.ModeDefault && !allowed && !c.hasApprover():
		return needsApproval, fixMode + ", or allow Edit", false
	}
	return "", "", false
}
