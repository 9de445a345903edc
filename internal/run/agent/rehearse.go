package agent

import (
	"context"
	"reflect"

	"github.com/sandboxrun/sandboxrun/internal/claude/rehearsal"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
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
	if _, _, err = findBinary(ctx, s.config); err != nil {
		return []verify.Probe{rehearsal.NotInstalled(err)}, nil
	}
	return rehearsal.All(ctx, s.Hooks, s.skills, rehearsalRunner(s.config)), nil
}

// rehearsalRunner runs the CLI that config names, on its engine. Nobody is asked for approval: the answer is no.
func rehearsalRunner(config Config) rehearsal.Runner {
	return func(ctx context.Context, r rehearsal.Run) (*record.Result, error) {
		prepared, err := run.Prepare(ctx, run.Request{
			Rehearsal: true, Policy: withoutMode(r.Policy), Engine: config.Engine, Workdir: r.Workdir, Out: r.Out, ModelEnv: r.ModelEnv,
		})
		if err != nil {
			return nil, err
		}
		prepared.Options.Internal.Image = config.Options.Internal.Image
		j, err := Host(ctx, Config{
			Config: prepared, Binary: config.Binary, Rehearsed: true, Mode: r.Policy.Agent.Mode,
			Approver: func(context.Context, hooks.Request) hooks.Answer { return hooks.Answer{Reason: "This is a rehearsal."} },
			OnEvent:  r.OnEvent,
		}, func(ctx context.Context, s *Session) error {
			err := s.Prompt(ctx, r.Prompt)
			if r.After != nil && err == nil && ctx.Err() == nil {
				r.After(ctx, s.Hooks, s.Result)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		return j.Result, nil
	}
}

// withoutMode keeps the rules and hooks that floors have added, but not their
// highest mode: a rehearsal must get every call as far as the hooks.
func withoutMode(p *policy.Policy) *policy.Policy {
	free := &policy.Policy{}
	for field, value := range reflect.ValueOf(p).Elem().Fields() {
		if field.IsExported() {
			reflect.ValueOf(free).Elem().FieldByIndex(field.Index).Set(value)
		}
	}
	free.Agent.Mode = ""
	return free
}
