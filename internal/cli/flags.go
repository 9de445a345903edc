package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/engines"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// sandboxFlags are shared by the commands that start a sandbox.
type sandboxFlags struct {
	set *pflag.FlagSet

	policyFile, workdir, out, engine, runtime, image, agentBinary string
	mode, model, gate, memory, timeout                            string
	deny, allowHosts, env                                         []string
	cpus, budget                                                  float64
	pids                                                          int64
	turns                                                         int
	copy                                                          bool
}

func addSandboxFlags(cmd *cobra.Command) *sandboxFlags {
	f := &sandboxFlags{set: cmd.Flags()}
	s := f.set
	s.SortFlags = false
	s.StringVar(&f.policyFile, "policy", "", "the policy `FILE`; none is ever looked for")
	s.StringVarP(&f.workdir, "workdir", "C", ".", "the one `DIR` that the sandbox sees, as /workspace")
	s.BoolVar(&f.copy, "copy", false, "work on a copy and leave the workdir untouched")
	s.StringVar(&f.out, "out", "", "the run's `DIR` (default: a new one in the state directory)")
	s.StringVar(&f.engine, "engine", "", "`docker|oci` (default: docker if a daemon answers)")
	s.StringVar(&f.runtime, "runtime", "", "runc, crun or runsc, by `NAME|PATH`")
	s.StringVar(&f.image, "image", "", "the image's `REF`, or rootfs:PATH for a directory or tar")
	s.StringArrayVar(&f.deny, "deny", nil, "add a deny `RULE`, such as 'Edit(tests/**)'")
	s.StringArrayVar(&f.allowHosts, "allow-host", nil, "let the sandbox reach `HOST[:PORT]`")
	s.StringArrayVar(&f.env, "env", nil, "pass or set a variable, as `NAME[=VALUE]`")
	s.StringVar(&f.memory, "memory", "", "the memory limit, a `SIZE` (default 4GiB)")
	s.Float64Var(&f.cpus, "cpus", 0, "the limit of `N` CPUs (default 2)")
	s.Int64Var(&f.pids, "pids", 0, "the limit of `N` processes and threads (default 1024)")
	s.StringVar(&f.timeout, "timeout", "", "the time limit, a `DURATION` (default 30m)")
	s.StringVar(&f.mode, "mode", "", "the agent's permission `MODE`")
	s.StringVar(&f.model, "model", "", "the model's `NAME`")
	s.IntVar(&f.turns, "max-turns", 0, "stop the agent after `N` turns")
	s.Float64Var(&f.budget, "max-budget-usd", 0, "stop the agent when it has spent `USD`")
	s.StringVar(&f.gate, "gate", "", "the `COMMAND` that must pass for the run to succeed")
	s.StringVar(&f.agentBinary, "agent-binary", "", "use the CLI at `PATH` instead of the pinned one")
	return f
}

// hideAgentFlags keeps the help of a command without an agent short. The flags
// are still taken, so that one list of flags serves every command.
func (f *sandboxFlags) hideAgentFlags() {
	for _, name := range []string{"mode", "model", "max-turns", "max-budget-usd", "gate", "agent-binary"} {
		_ = f.set.MarkHidden(name)
	}
}

// config returns the job that the flags describe. Every error is the user's.
func (f *sandboxFlags) config() (run.Config, error) {
	p, err := f.policy()
	if err != nil {
		return run.Config{}, err
	}
	engine, err := engines.Choose(f.engine, f.runtime)
	if err != nil {
		return run.Config{}, err
	}
	workdir, err := existingDir(f.workdir)
	return run.Config{Engine: engine, Out: f.out, Options: sandbox.Options{Policy: p, Workdir: workdir, Progress: say}}, err
}

// policy loads the policy, if one is named, and puts the flags on top.
func (f *sandboxFlags) policy() (p *policy.Policy, err error) {
	p = &policy.Policy{}
	if f.set.Changed("policy") {
		if p, err = policy.Load(f.policyFile); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(
		override(f, "copy", &p.Workdir.Copy, f.copy, anyValue),
		override(f, "image", &p.Image, f.image, notEmpty),
		override(f, "model", &p.Agent.Model, f.model, notEmpty),
		override(f, "gate", &p.Hooks.Gate.Run, f.gate, notEmpty),
		override(f, "mode", &p.Agent.Mode, f.mode, policy.ParseMode),
		override(f, "memory", &p.Limits.Memory, f.memory, policy.ParseSize),
		override(f, "timeout", &p.Limits.Timeout, f.timeout, policy.ParseDuration),
		override(f, "cpus", &p.Limits.CPUs, f.cpus, positive),
		override(f, "pids", &p.Limits.Pids, f.pids, positive),
		override(f, "max-turns", &p.Agent.MaxTurns, f.turns, positive),
		override(f, "max-budget-usd", &p.Agent.MaxBudgetUSD, f.budget, positive),
	); err != nil {
		return nil, err
	}
	for _, rule := range f.deny {
		p.Permissions.Deny = append(p.Permissions.Deny, policy.Rule{Rule: rule})
	}
	p.Network.Allow = append(p.Network.Allow, f.allowHosts...)
	for _, variable := range f.env {
		addVariable(&p.Env, variable)
	}
	return p, p.Validate()
}

func addVariable(env *policy.Env, variable string) {
	name, value, hasValue := strings.Cut(variable, "=")
	delete(env.Set, name)
	env.Pass = slices.DeleteFunc(env.Pass, func(passed string) bool { return passed == name })
	switch {
	case !hasValue:
		env.Pass = append(env.Pass, name)
	case env.Set == nil:
		env.Set = map[string]string{name: value}
	default:
		env.Set[name] = value
	}
}

// override sets a key of the policy from a flag, if that was given.
func override[In, Out any](f *sandboxFlags, flag string, key *Out, given In, parse func(In) (Out, error)) error {
	if !f.set.Changed(flag) {
		return nil
	}
	value, err := parse(given)
	if err != nil {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	*key = value
	return nil
}

func anyValue(b bool) (bool, error) { return b, nil }

// notEmpty catches an unset shell variable, which must not switch off a gate.
func notEmpty(s string) (string, error) {
	if strings.TrimSpace(s) == "" {
		return "", errors.New("it is empty: give a value, or leave the flag out")
	}
	return s, nil
}

// positive catches a 0, which some would take to mean "no limit".
func positive[N int | int64 | float64](n N) (N, error) {
	if n > 0 {
		return n, nil
	}
	return 0, fmt.Errorf("%v is no limit: give a number above 0, or leave the flag out", n)
}
