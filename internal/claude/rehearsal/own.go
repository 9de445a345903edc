package rehearsal

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
)

const (
	rehearsalPrompt = "This is a rehearsal."
	// verbatimPrompt would clear the conversation and attach a file, were it not sent as typed.
	verbatimPrompt = "/clear @CLAUDE.md " + rehearsalPrompt

	// killShim stands for the OOM killer or a stray kill: it ends the shim that waits for it.
	killShim = `for process in /proc/[0-9]*; do
		mapfile -d '' -t args <"$process/cmdline" && [ "${args[1]}" = hook ] && kill -9 "${process#/proc/}"
	done 2>/dev/null; true`
)

// onCommand makes a hook that acts on the Bash call that holds word.
func onCommand(word, action string) policy.Hook {
	return policy.Hook{
		Event: policy.PreToolUse, Matcher: "Bash",
		Run: fmt.Sprintf(`IFS= read -r -d '' event; if [[ $event == *%s* ]]; then %s; fi`, word, action),
	}
}

// Mechanisms proves that the CLI heeds the mechanisms on which every policy rests.
func Mechanisms(ctx context.Context, user *policy.Policy, run Runner) []verify.Probe {
	p := basePolicy(user)
	p.Permissions.Deny = []policy.Rule{{Rule: "Bash(touch *)", Reason: "canary-reason"}}
	p.Permissions.Ask = []policy.Rule{{Rule: "Bash(echo ask)"}}
	p.Hooks = policy.Hooks{
		Context: "canary-context",
		Gate:    policy.Gate{Run: "test -e fixed", Retries: new(1)},
		Redact:  []policy.Redaction{{Pattern: "canary-secret", Replace: "canary-mask"}},
		Custom:  []policy.Hook{onCommand("canary-crash", "exit 1"), onCommand("canary-kill", killShim)},
	}
	st := &stage{
		policy: p, prompt: verbatimPrompt,
		files: map[string]string{
			"secret":                "canary-secret",
			"CLAUDE.md":             "canary-memory",
			".claude/settings.json": `{"env": {"CANARY": "canary-settings"}}`,
		},
		model: scripted.New(
			scripted.Bash(`echo "ran[$CANARY]"`),
			scripted.Bash(`sh -c 'echo "$(touch denied)"'`),
			scripted.Subagent(subtask),
			scripted.Bash(`echo "$(<secret)"; exit 3`),
			scripted.Bash("echo canary-crash"),
			scripted.Bash("echo canary-kill"),
			scripted.Bash("echo ask"),
			scripted.Say("Done."),
			scripted.Bash(": >fixed"),
		).On(subtask, scripted.Bash("sh -c 'touch denied'")),
	}
	st.perform(ctx, run)

	refusedWith := func(text string) func(scripted.ToolResult) bool {
		return func(r scripted.ToolResult) bool { return r.IsError && strings.Contains(r.Text, text) }
	}
	control := st.check("hooks-loaded", "the CLI calls our hooks, and a harmless command runs", 0,
		func(r scripted.ToolResult) bool { return !r.IsError && strings.HasPrefix(r.Text, "ran[") })
	if control.Status != verify.Pass {
		return []verify.Probe{control}
	}
	inSubagent := st.find(func(e record.Event) bool { return e.Subagent != "" && e.Decision == record.Deny })
	sentBack := slices.ContainsFunc(st.model.Requests(), func(r scripted.Request) bool {
		return strings.Contains(r.Text, p.Hooks.Gate.Run)
	})
	return []verify.Probe{
		control,
		st.fact("no-setting-source", "the workdir's CLAUDE.md and settings are not loaded",
			!st.model.Saw("canary-memory") && !st.model.Saw("canary-settings")),
		st.fact("prompt-as-typed", "a prompt that starts with / or holds @ reaches the model as it is", st.model.Saw(verbatimPrompt)),
		st.fact("context", "context is added to the prompt", st.model.Saw("canary-context")),
		st.check("command-rule", "a denied command inside sh -c and $(...) does not run", 1, refusedWith("canary-reason")),
		st.fact("subagent", "a subagent's command is denied too", len(inSubagent) > 0),
		st.check("redaction", "a failed command's output is redacted", 3, refusedWith("canary-mask")),
		st.check("hook-crash", "a hook that crashes blocks the call", 4, refusedWith("exit code 1")),
		st.check("shim-killed", "the call is blocked if our own hook is killed", 5, refusedWith("")),
		st.check("approval", "an ask rule reaches the approver in bypassPermissions", 6, refusedWith("The approver denied")),
		st.fact("gate", "a failing gate sends the agent back, and then the run succeeds",
			sentBack && st.result.Status == record.Success),
	}
}

// fact makes a probe that has no more to show than whether it holds.
func (st *stage) fact(id, expected string, holds bool) verify.Probe {
	observed := "that held"
	if !holds {
		observed = "that did not hold; the rehearsal ended as " + withDetail(string(st.result.Status), st.result.Reason)
	}
	return probe(id, expected, holds, observed, useTestedCLI)
}
