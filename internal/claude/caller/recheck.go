package caller

import (
	"bytes"
	"context"
	"encoding/json"
	"reflect"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
	"github.com/sandboxrun/sandboxrun/policy"
)

// recheck returns a callback's answer as the CLI may get it. The CLI runs an
// input that a callback has rewritten without showing it to our hook.
func (r *Relay) recheck(ctx context.Context, question, answer object) object {
	switch question.text("subtype") {
	case "can_use_tool":
		return r.recheckApproval(ctx, answer, claude.HookInput{
			Tool: question.text("tool_name"), Input: question["input"], ToolUseID: question.text("tool_use_id"), Cwd: r.Cwd,
		})
	case "hook_callback":
		var call claude.HookInput
		_ = json.Unmarshal(question["input"], &call) // a field of another type stays empty
		detail := parse(answer["hookSpecificOutput"])
		if detail == nil {
			break
		}
		if approval := parse(detail["decision"]); approval != nil {
			detail["decision"] = r.recheckApproval(ctx, approval, call).encode()
		}
		if detail.text("permissionDecision") != claude.Deny {
			if decision, reason := r.recheckInput(ctx, detail, call); decision != "" {
				detail["permissionDecision"] = jsonedit.Quote(string(decision))
				detail["permissionDecisionReason"] = jsonedit.Quote(reason)
			}
		}
		answer["hookSpecificOutput"] = detail.encode()
	}
	return answer
}

// recheckApproval takes an ask rule as answered: the callback is whom it would ask.
func (r *Relay) recheckApproval(ctx context.Context, approval object, call claude.HookInput) object {
	if approval.text("behavior") != claude.Allow {
		return approval
	}
	if decision, reason := r.recheckInput(ctx, approval, call); decision == record.Deny {
		return object{"behavior": jsonedit.Quote(claude.Deny), "message": jsonedit.Quote(reason)}
	}
	if approval.has("updatedPermissions") {
		approval["updatedPermissions"] = permittedUpdates(r.Hooks.Policy, approval["updatedPermissions"])
	}
	return approval
}

// recheckInput rules on the answer's updatedInput, if that differs from the call's.
func (r *Relay) recheckInput(ctx context.Context, answer object, call claude.HookInput) (record.Decision, string) {
	if parse(answer["updatedInput"]) == nil || sameJSON(answer["updatedInput"], call.Input) {
		return "", ""
	}
	call.Event = string(policy.PreToolUse)
	call.Input = answer["updatedInput"]
	ruling := r.Hooks.Recheck(ctx, call.AsEvent())
	if ruling.Decision == record.Deny {
		delete(answer, "updatedInput")
	} else if ruling.Rewritten != nil {
		answer["updatedInput"] = ruling.Rewritten.Input
	}
	return ruling.Decision, ruling.Reason
}

func sameJSON(a, b []byte) bool {
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}

// permittedUpdates keeps an approval's changes to the permissions in the session,
// so that none writes a settings file, and leaves out a change of a mode that the policy sets.
func permittedUpdates(p *policy.Policy, list []byte) []byte {
	var updates []object
	_ = json.Unmarshal(list, &updates) // what is not a list of objects is left out
	updates = slices.DeleteFunc(updates, func(update object) bool {
		return update == nil || update.text("type") == "setMode" && checkMode(p, update.text("mode")) != nil
	})
	var kept [][]byte
	for _, update := range updates {
		update["destination"] = jsonedit.Quote("session")
		kept = append(kept, update.encode())
	}
	return slices.Concat([]byte("["), bytes.Join(kept, []byte(",")), []byte("]"))
}
