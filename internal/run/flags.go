package run

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/policy"
)

// Flags holds each value that the command line gave each flag, in order.
type Flags map[string][]string

// Last returns the value of a flag that counts, or "".
func (f Flags) Last(name string) string {
	if values := f[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// apply puts the flags on top of p.
func (f Flags) apply(p *policy.Policy) error {
	for _, rule := range f["deny"] {
		p.Permissions.Deny = append(p.Permissions.Deny, policy.Rule{Rule: rule})
	}
	p.Network.Allow = append(p.Network.Allow, f["allow-host"]...)
	for _, spec := range f["package"] {
		p.Packages = append(slices.DeleteFunc(p.Packages, func(other string) bool { return samePackage(other, spec) }), spec)
	}
	for _, variable := range f["env"] {
		addVariable(&p.Env, variable)
	}
	return errors.Join(
		Override(f, "copy", &p.Workdir.Copy, strconv.ParseBool),
		Override(f, "cwd", &p.Workdir.Cwd, notEmpty),
		Override(f, "image", &p.Image, notEmpty),
		Override(f, "model", &p.Agent.Model, notEmpty),
		Override(f, "gate", &p.Hooks.Gate.Run, notEmpty),
		Override(f, "mode", &p.Agent.Mode, policy.ParseMode),
		Override(f, "memory", &p.Limits.Memory, policy.ParseSize),
		Override(f, "timeout", &p.Limits.Timeout, policy.ParseDuration),
		Override(f, "cpus", &p.Limits.CPUs, Positive),
		Override(f, "pids", &p.Limits.Pids, Positive),
		Override(f, "max-turns", &p.Agent.MaxTurns, Positive),
		Override(f, "max-budget-usd", &p.Agent.MaxBudgetUSD, Positive),
	)
}

// Override sets a value from a flag, if that was given.
func Override[T any](f Flags, name string, value *T, parse func(string) (T, error)) error {
	for _, given := range f[name] {
		parsed, err := parse(given)
		if err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
		*value = parsed
	}
	return nil
}

func samePackage(a, b string) bool {
	a, _, _ = strings.Cut(a, "=")
	b, _, _ = strings.Cut(b, "=")
	return strings.EqualFold(a, b)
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

// notEmpty catches an unset shell variable, which must not switch off a gate.
func notEmpty(s string) (string, error) {
	if strings.TrimSpace(s) == "" {
		return "", errors.New("it is empty: give a value, or leave the flag out")
	}
	return s, nil
}

// Positive reads a limit. It catches a 0, which some would take to mean "no limit".
func Positive[N int | int64 | float64](s string) (N, error) {
	n, err := strconv.ParseFloat(s, 64)
	switch {
	case err != nil || n > 0 && float64(N(n)) != n:
		return 0, fmt.Errorf("%q is not a number that it takes", s)
	case n > 0:
		return N(n), nil
	}
	return 0, fmt.Errorf("%s is no limit: give a number above 0, or leave the flag out", s)
}

// repeat says when a later value of a flag loses what an earlier one protects.
type repeat struct {
	flag    string
	weakens func(earlier, later string) bool
	// fix is "" for a resource limit: a wrapper's default may be raised, with a warning.
	fix string
}

const giveOne = "give it once"

var repeats = []repeat{
	{"policy", differs, "policies are not merged, so put all rules in one file"},
	{"sign-key", differs, giveOne},
	{"pod-template", differs, "templates are not merged, so put all of it in one file"},
	{"gate", differs, "join the commands with &&"},
	{"mode", rises(modeRank), giveOne},
	{"max-turns", rises(Positive[int]), giveOne},
	{"max-budget-usd", rises(Positive[float64]), giveOne},
	{"batch-budget-usd", rises(Positive[float64]), giveOne},
	{"copy", func(earlier, later string) bool { return isTrue(earlier) && !isTrue(later) }, giveOne},
	{"runtime", func(earlier, later string) bool { return isGVisor(earlier) && !isGVisor(later) }, giveOne},
	{"memory", rises(policy.ParseSize), ""},
	{"timeout", rises(policy.ParseDuration), ""},
	{"cpus", rises(Positive[float64]), ""},
	{"pids", rises(Positive[int64]), ""},
}

// checkRepeats keeps a flag that is given twice from weakening a run in silence.
func (f Flags) checkRepeats(warn func(string)) error {
	for _, r := range repeats {
		last := f.Last(r.flag)
		i := slices.IndexFunc(f[r.flag], func(earlier string) bool { return r.weakens(earlier, last) })
		if i < 0 {
			continue
		}
		message := fmt.Sprintf("--%s is given more than once", r.flag)
		if r.fix != "" {
			return &policy.Error{Message: fmt.Sprintf("%s, and %q would be dropped", message, f[r.flag][i]), Fix: r.fix}
		}
		warn(fmt.Sprintf("%s: the limit is %s, not %s", message, last, f[r.flag][i]))
	}
	return nil
}

func differs(earlier, later string) bool { return earlier != later }

// rises leaves a value that cannot be read to Override.
func rises[N ~int | ~int64 | ~float64](parse func(string) (N, error)) func(earlier, later string) bool {
	return func(earlier, later string) bool {
		before, errBefore := parse(earlier)
		after, errAfter := parse(later)
		return errBefore == nil && errAfter == nil && after > before
	}
}

// modeRank orders the modes by how much they allow without asking.
func modeRank(name string) (int, error) {
	mode, err := policy.ParseMode(name)
	order := []policy.Mode{
		policy.ModePlan, policy.ModeDontAsk, policy.ModeDefault, policy.ModeAcceptEdits, policy.ModeAuto, policy.ModeBypass,
	}
	return slices.Index(order, mode), err
}

func isTrue(s string) bool {
	value, _ := strconv.ParseBool(s)
	return value
}

func isGVisor(runtime string) bool { return strings.Contains(filepath.Base(runtime), "runsc") }
