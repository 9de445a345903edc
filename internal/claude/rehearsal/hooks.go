package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
)

// rehearseHooks runs the policy's own commands, which need its workdir, set-up
// and hosts. So the model makes only calls that do nothing.
func rehearseHooks(ctx context.Context, own *hooks.Hooks, run Runner) (probes []verify.Probe) {
	user := own.Policy
	if len(user.Hooks.Custom) == 0 && user.Hooks.Gate.Run == "" {
		return nil
	}
	p := *user
	p.Agent = policy.Agent{Mode: policy.ModeBypass, Version: user.Agent.Version}
	p.Permissions.Ask = []policy.Rule{{Rule: "Bash(true ask)"}}
	if p.Hooks.Gate.Run != "" {
		p.Hooks.Gate.Retries = new(0)
	}
	p.Hooks.Custom = slices.Clone(user.Hooks.Custom)

	var steps []scripted.Step
	for i, hook := range p.Hooks.Custom {
		p.Hooks.Custom[i].Async = false // so that we learn how it ends
		switch hook.Event {
		case policy.PreToolUse, policy.PostToolUse:
			steps = append(steps, exampleOfMatcher(hook.Matcher).step())
		case policy.PostToolUseFailure:
			steps = append(steps, scripted.Bash("exit 3"))
		case policy.PermissionRequest:
			steps = append(steps, scripted.Bash("true ask"))
		case policy.SubagentStop:
			steps = append(steps, scripted.Subagent(subtask))
		default:
		}
	}
	st := &stage{
		policy: &p, workdir: own.Workdir, prompt: rehearsalPrompt,
		model: scripted.New(steps...).On(subtask),
	}
	direct := map[int]bool{}
	st.after = func(ctx context.Context, h *hooks.Hooks, result *record.Result) {
		for i, hook := range p.Hooks.Custom {
			if len(st.runsOf(i)) == 0 {
				direct[i] = true
				h.Try(ctx, i, sampleEvent(hook))
			}
		}
		if p.Hooks.Gate.Run != "" && result.Gate == nil {
			result.Gate = new(h.RunGate(ctx))
		}
	}
	st.perform(ctx, run)

	for i, hook := range user.Hooks.Custom {
		probes = append(probes, st.judgeHook(own, i, hook, direct[i]))
	}
	if user.Hooks.Gate.Run != "" {
		probes = append(probes, st.judgeGate(user.Hooks.Gate.Run))
	}
	return probes
}

// sampleEvent makes up an event that the hook is for.
func sampleEvent(hook policy.Hook) hooks.Event {
	in := claude.HookInput{Event: string(hook.Event), SessionID: filler, Cwd: pathrule.Workdir, Mode: string(policy.ModeBypass)}
	switch hook.Event {
	case policy.UserPromptSubmit:
		in.Prompt = rehearsalPrompt
	case policy.Stop, policy.SubagentStop:
	case policy.PreCompact:
		in.Trigger = "auto"
	case policy.SessionStart:
		in.Source = "startup"
	case policy.SessionEnd:
		in.Reason = "other"
	case policy.Notification:
		in.Notification = "idle_prompt"
		in.Message = rehearsalPrompt
	default:
		call := exampleOfMatcher(hook.Matcher).read()
		in.Tool = call.Tool
		in.Input = call.Input
		in.ToolUseID = filler
	}
	if hook.Event == policy.PostToolUse {
		in.Response = []byte("{}")
	}
	if hook.Event == policy.PostToolUseFailure {
		in.Error = rehearsalPrompt
	}
	return in.AsEvent()
}

func (st *stage) runsOf(index int) []record.Event {
	key := fmt.Sprintf("hooks.custom[%d]", index)
	return st.find(func(e record.Event) bool { return e.Kind == record.KindHook && e.Rule == key })
}

func (st *stage) judgeHook(user *hooks.Hooks, index int, hook policy.Hook, direct bool) verify.Probe {
	id := fmt.Sprintf("hook-%d", index+1)
	expected := fmt.Sprintf("the %s hook `%s` runs and answers", hook.Event, hook.Run)
	runs := st.runsOf(index)
	if len(runs) == 0 {
		return st.unreached(id, expected)
	}
	if i := slices.IndexFunc(runs, func(e record.Event) bool { return e.Failed }); i >= 0 {
		const mend = "mend the hook: it must exit with 0 or 2 in time, and any JSON must be valid"
		return probe(id, expected, false, runs[i].Reason, cmp.Or(user.ProtectedHint(runs[i].Rule, runs[i].Reason), mend))
	}
	observed := "it answered: " + withDetail(cmp.Or(string(runs[0].Decision), "no objection"), runs[0].Reason)
	if direct {
		observed += " (to a sample event: the rehearsal did not bring the CLI to this one)"
	}
	return probe(id, expected, true, observed, "")
}

// judgeGate passes a gate that fails, as it will before the agent has worked,
// but not one that the shell cannot find or start.
func (st *stage) judgeGate(command string) verify.Probe {
	const id = "hooks-gate"
	expected := fmt.Sprintf("the gate `%s` can be run", command)
	gate := st.result.Gate
	if gate == nil {
		return st.unreached(id, expected)
	}
	observed := withDetail(fmt.Sprintf("exit code %d", gate.ExitCode), gate.Output[strings.LastIndexByte(gate.Output, '\n')+1:])
	return probe(id, expected, !slices.Contains([]int{-1, 126, 127}, gate.ExitCode), observed,
		"use an image that has the gate's programs, or install them in setup.run")
}
