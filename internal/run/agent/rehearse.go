package agent

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude/example"
	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
)

// Rehearse drives the real CLI with a scripted model, and returns one probe for
// each of our own mechanisms and for each rule and hook of the policy. It needs
// no key, and changes nothing in the workdir. An error is the user's.
func Rehearse(ctx context.Context, config Config) ([]verify.Probe, error) {
	s, err := newSession(config)
	if err != nil {
		return nil, err
	}
	config = s.config
	if _, _, err = findBinary(ctx, config); err != nil {
		missing := probe("hooks-loaded", "the CLI is installed", false, err.Error(), "make npm work, or name a CLI with --agent-binary")
		return []verify.Probe{missing}, nil // the probe reports the error
	}
	return slices.Concat(rehearseOwn(ctx, config), rehearseRules(ctx, s), rehearseHooks(ctx, config)), nil
}

// trial is a call that one of the policy's rules is about.
type trial struct {
	id, rule string
	want     record.Decision
	call     example.Call
}

func trials(p *policy.Policy) (all []trial) {
	for _, list := range []struct {
		want  record.Decision
		rules []policy.Rule
	}{{record.Deny, p.Permissions.Deny}, {record.Ask, p.Permissions.Ask}, {record.Allow, p.Permissions.Allow}} {
		for i, entry := range list.rules {
			rule, _ := rules.Parse(entry.Rule) // newSession has parsed it
			t := trial{fmt.Sprintf("%s-%d", list.want, i+1), entry.Rule, list.want, example.ForRule(rule)}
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
func rehearseRules(ctx context.Context, s *Session) (probes []verify.Probe) {
	user, all := s.policy, trials(s.policy)
	if len(all)+len(user.Hooks.Redact) == 0 && user.Hooks.Context == "" {
		return nil
	}
	p := basePolicy(user)
	p.Agent.Mode, p.Agent.Tools = cmp.Or(user.Agent.Mode, policy.ModeBypass), user.Agent.Tools
	p.Permissions, p.Hooks.Context, p.Hooks.Redact = user.Permissions, user.Hooks.Context, user.Hooks.Redact
	p.Network.ServerTools = user.Network.ServerTools

	var steps []scripted.Step
	for _, t := range all {
		steps = append(steps, scripted.Use(t.call.Tool, t.call.Input))
	}
	samples := make([]string, len(user.Hooks.Redact))
	for i, redaction := range user.Hooks.Redact {
		samples[i] = example.Matching(redaction.Pattern)
	}
	st := &stage{
		policy: p, model: scripted.New(steps...),
		prompt: rehearsalPrompt + "\n" + strings.Join(samples, "\n") + "\n",
	}
	st.perform(ctx, s.config)

	for i, t := range all {
		probes = append(probes, st.judgeTrial(s, i, t))
	}
	for i, redaction := range user.Hooks.Redact {
		probes = append(probes, st.judgeRedaction(i, redaction.Pattern, samples[i]))
	}
	if text := strings.TrimSpace(user.Hooks.Context); text != "" {
		told := strings.Contains(st.model.Last().Text, s.Redactor.Text(text))
		probes = append(probes, st.fact("hooks-context", "hooks.context reaches the model", told))
	}
	return probes
}

var outcomes = map[record.Decision]string{
	record.Deny: "is denied", record.Ask: "goes to the approver", record.Allow: "runs with no question", "": "is excepted",
}

func (st *stage) judgeTrial(s *Session, step int, t trial) verify.Probe {
	expected := fmt.Sprintf("%s: %s %s", t.rule, t.call, outcomes[t.want])
	result, ok := st.answer(step)
	if !ok {
		return st.unreached(t.id, expected)
	}
	decisions := st.find(func(e record.Event) bool {
		return e.ToolUseID == result.ID && e.Kind == record.KindDecision
	})
	got, by := record.Allow, ""
	if i := slices.IndexFunc(decisions, func(e record.Event) bool { return e.Decision != record.Allow }); i >= 0 {
		got, by = decisions[i].Decision, ", by "+cmp.Or(decisions[i].Rule, decisions[i].By)
	} else if len(decisions) == 0 {
		// The tool does not exist here, or wants other input than we can guess.
		decision, _ := s.Hooks.Judge(t.call.Tool, t.call.JSON(), pathrule.Workdir)
		got, by = cmp.Or(decision, record.Allow), ", by our hook's rules alone: the CLI would not make this call"
	}
	// A stricter outcome keeps the promise of an ask rule, but not that of an allow rule.
	passed := got == t.want || t.want == record.Ask && got == record.Deny || t.want == "" && !strings.Contains(by, "(")
	return probe(t.id, expected, passed, "the call "+outcomes[got]+by,
		"see what overrides this rule with `sandboxrun check`")
}

func (st *stage) judgeRedaction(index int, pattern, sample string) verify.Probe {
	id, expected := fmt.Sprintf("redact-%d", index+1), fmt.Sprintf("%s: %q does not reach the model", pattern, sample)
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
