package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
)

// trial is a call that one of the policy's rules is about.
type trial struct {
	id, rule string
	want     record.Decision
	call     example
}

func trials(p *policy.Policy) (all []trial) {
	for _, list := range []struct {
		want  record.Decision
		rules []policy.Rule
	}{{record.Deny, p.Permissions.Deny}, {record.Ask, p.Permissions.Ask}, {record.Allow, p.Permissions.Allow}} {
		for i, entry := range list.rules {
			rule, _ := rules.Parse(entry.Rule) // the hooks have parsed it
			t := trial{fmt.Sprintf("%s-%d", list.want, i+1), entry.Rule, list.want, exampleOfRule(rule)}
			if rule.Access() != rules.NoPath && strings.HasPrefix(rule.Spec, "!") {
				t.want = ""
			}
			all = append(all, t)
		}
	}
	return all
}

// rehearseRules makes a call for each rule, in the policy's mode. A command that
// is allowed does run, so the workdir is empty and there is no network.
func rehearseRules(ctx context.Context, h *hooks.Hooks, run Runner) (probes []verify.Probe) {
	user := h.Policy
	all := trials(user)
	if len(all)+len(user.Hooks.Redact) == 0 && user.Hooks.Context == "" {
		return nil
	}
	p := basePolicy(user)
	p.Agent.Mode = cmp.Or(user.Agent.Mode, policy.ModeBypass)
	p.Agent.Tools = user.Agent.Tools
	p.Permissions = user.Permissions
	p.Hooks = policy.Hooks{Context: user.Hooks.Context, Redact: user.Hooks.Redact}
	p.Network.ServerTools = user.Network.ServerTools

	var steps []scripted.Step
	for _, t := range all {
		steps = append(steps, t.call.step())
	}
	samples := make([]string, len(user.Hooks.Redact))
	for i, redaction := range user.Hooks.Redact {
		samples[i] = matching(redaction.Pattern)
	}
	st := &stage{
		policy: p, model: scripted.New(steps...),
		prompt: rehearsalPrompt + "\n" + strings.Join(samples, "\n") + "\n",
	}
	st.perform(ctx, run)

	for i, t := range all {
		probes = append(probes, st.judgeTrial(h, i, t))
	}
	for i, redaction := range user.Hooks.Redact {
		probes = append(probes, st.judgeRedaction(i, redaction.Pattern, samples[i]))
	}
	if text := strings.TrimSpace(user.Hooks.Context); text != "" {
		told := strings.Contains(st.model.Last().Text, h.Redactor.Text(text))
		probes = append(probes, st.fact("hooks-context", "hooks.context reaches the model", told))
	}
	return probes
}

var outcomes = map[record.Decision]string{
	record.Deny: "is denied", record.Ask: "goes to the approver", record.Allow: "runs with no question", "": "is excepted",
}

func (st *stage) judgeTrial(h *hooks.Hooks, step int, t trial) verify.Probe {
	expected := fmt.Sprintf("%s: %s %s", t.rule, t.call, outcomes[t.want])
	result, ok := st.answer(step)
	if !ok {
		return st.unreached(t.id, expected)
	}
	decisions := st.find(func(e record.Event) bool {
		return e.ToolUseID == result.ID && e.Kind == record.KindDecision
	})
	got := record.Allow
	by := ""
	if i := slices.IndexFunc(decisions, func(e record.Event) bool { return e.Decision != record.Allow }); i >= 0 {
		got = decisions[i].Decision
		by = ", by " + cmp.Or(decisions[i].Rule, decisions[i].By)
	} else if len(decisions) == 0 {
		// The tool does not exist here, or wants other input than we can guess.
		got = cmp.Or(h.Judge(t.call.read()).Decision, record.Allow)
		by = ", by our hook's rules alone: the CLI would not make this call"
	}
	// A stricter outcome keeps the promise of an ask rule, but not that of an allow rule.
	passed := got == t.want || t.want == record.Ask && got == record.Deny || t.want == "" && !strings.Contains(by, "(")
	return probe(t.id, expected, passed, "the call "+outcomes[got]+by,
		"see what overrides this rule with `sandboxrun check`")
}

func (st *stage) judgeRedaction(index int, pattern, sample string) verify.Probe {
	id := fmt.Sprintf("redact-%d", index+1)
	expected := fmt.Sprintf("%s: %q does not reach the model", pattern, sample)
	requests := st.model.Requests()
	if len(requests) == 0 {
		return st.unreached(id, expected)
	}
	if re, err := regexp.Compile(pattern); err != nil || sample == "" || !re.MatchString("\n"+sample+"\n") {
		return probe(id, expected, false, "no text that we tried matches on a line of its own",
			"^ and $ mean the ends of a whole tool result: use \\b, or start the pattern with (?m)")
	}
	if strings.Contains(requests[0].Prompt, "\n"+sample+"\n") {
		return probe(id, expected, false, "the model got it", "make `replace` differ from the match")
	}
	return probe(id, expected, true, "it was masked", "")
}
