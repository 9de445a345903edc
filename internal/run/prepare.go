package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude/provider"
	"github.com/sandboxrun/sandboxrun/internal/record/attest"
	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/internal/run/engines"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Request is what a command or the Go API asks for.
type Request struct {
	// Flags are the command line's. They go on top of the policy that they name.
	Flags Flags
	// Policy and Engine are a Go caller's, who gives no Flags. Each may be nil.
	Policy *policy.Policy
	Engine sandbox.Engine

	// Workdir is "" for the current directory, and Out for a new run's directory.
	Workdir, Out string
	// Use says what will run, and so which checks concern it.
	Use lint.Use
	// Rehearsal says that the scripted model runs our own policy on a copy. Floors then bind only the sandbox.
	Rehearsal bool
	// Resumes is the earlier run whose conversation goes on, if there is one.
	Resumes *Earlier
	// ModelEnv reads the variables that name the model's endpoint and key. The default is os.Getenv.
	ModelEnv func(string) string
	// Progress, if set, is told of slow steps and of warnings, redacted.
	Progress func(string)
}

// Config is a run that has passed every check that needs no sandbox. Only [Prepare] makes one.
type Config struct {
	Engine  sandbox.Engine
	Options sandbox.Options
	// Out is the run's directory. Empty means a new one.
	Out string
	// SignKey, if set, signs the records.
	SignKey *attest.Key
	// NoCache runs the set-up even if it has a snapshot, and replaces that.
	NoCache bool
	// Cached says that the options' Base got the set-up's result from an earlier run's snapshot.
	Cached bool
	// KeepStart makes [Job.FromStart] possible.
	KeepStart bool
	// Equip, if set, may add to the options before the start. Its error is a refusal.
	Equip func(context.Context, *sandbox.Options) error

	redactor *redact.Redactor
	model    *model
	// makeBase, if set, gives the run its Base.
	makeBase func(context.Context, *Job) (*workspace.Base, error)
}

// Redactor masks the policy's patterns and every secret that we know of.
func (c *Config) Redactor() *redact.Redactor { return c.redactor }

// Prepare is the one way to a run: it merges the flags and the policy, checks
// them, and builds the redactor. It writes nothing. Every error is the user's.
func Prepare(ctx context.Context, r Request) (Config, error) {
	var warnings []string
	warn := func(warning string) { warnings = append(warnings, warning) }

	c := Config{Engine: r.Engine, Out: r.Out}
	c.Options.Internal.RunsServices = true
	p, err := r.mergePolicy(warn)
	if err != nil {
		return Config{}, err
	}
	if err := c.chooseEngine(r.Flags, p); err != nil {
		return Config{}, err
	}
	if err := Override(r.Flags, "no-cache", &c.NoCache, strconv.ParseBool); err != nil {
		return Config{}, err
	}
	if c.Options.Workdir, err = Workdir(r.Workdir); err != nil {
		return Config{}, err
	}
	if r.Resumes != nil {
		if c.Options.Internal.Seed, err = r.Resumes.carryOver(p, r, warn); err != nil {
			return Config{}, fmt.Errorf("--resume: %w", err)
		}
	}
	if err := p.Validate(); err != nil {
		return Config{}, err
	}
	if c.Options.Policy, err = r.putOnFloors(p, warn); err != nil {
		return Config{}, err
	}
	if err := c.loadSignKey(r.Flags); err != nil {
		return Config{}, fmt.Errorf("--sign-key: %w", err)
	}
	if err := c.buildRedactor(r.ModelEnv); err != nil {
		return Config{}, err
	}
	c.Options.Progress = func(line string) {
		if r.Progress != nil {
			r.Progress(c.redactor.Text(line))
		}
	}

	r.Use.Floored = c.Options.Policy
	err = errors.Join(
		lint.BeforeRun(ctx, p, c.Options.Workdir, r.Use, warn),
		workspace.CheckResultsDir(c.Options.Workdir, c.Out),
	)
	if err == nil && !r.Rehearsal {
		err = c.readOwnImage(ctx, warn)
	}
	for _, warning := range warnings {
		c.Options.Progress("warning: " + warning)
	}
	if err != nil {
		return Config{}, err
	}
	r.hintAtInit(c)
	return c, nil
}

// mergePolicy returns a policy of our own, which the caller may change.
func (r Request) mergePolicy(warn func(string)) (p *policy.Policy, err error) {
	if err := r.Flags.checkRepeats(warn); err != nil {
		return nil, err
	}
	p = new(*cmp.Or(r.Policy, &policy.Policy{}))
	if len(r.Flags["policy"]) > 0 {
		if p, err = policy.Load(r.Flags.Last("policy")); err != nil {
			return nil, err
		}
	}
	if err := lint.Heed(p, lint.Empty(p), warn); err != nil {
		return nil, err
	}
	return p, r.Flags.apply(p)
}

// chooseEngine also sets what a cluster implies.
func (c *Config) chooseEngine(flags Flags, p *policy.Policy) (err error) {
	if c.Engine == nil {
		c.Engine, err = engines.Choose(flags.Last("engine"), flags.Last)
	}
	if err != nil || engines.Cluster(c.Engine) == nil {
		return err
	}
	if len(flags["copy"]) > 0 && !p.Workdir.Copy {
		return &policy.Error{Message: "a pod can only work on a copy", Fix: "leave out --copy=false"}
	}
	p.Workdir.Copy = true
	c.Options.Internal.Ships = true
	c.Options.Internal.Hide = engines.Credentials()
	return nil
}

func (r Request) putOnFloors(p *policy.Policy, warn func(string)) (*policy.Policy, error) {
	if r.Rehearsal {
		return p, nil
	}
	floored, err := p.WithFloors(r.Flags["floor"]...)
	if err != nil {
		return nil, err
	}
	for _, floor := range floored.Floors() {
		if err := lint.Heed(floor, lint.Floor(floor), warn); err != nil {
			return nil, err
		}
		const past = "%s goes past the floor (%s: line %d): leave it out"
		if floor.Workdir.Copy && len(r.Flags["copy"]) > 0 && !p.Workdir.Copy {
			return nil, fmt.Errorf(past, "--copy=false", floor.File, floor.Line("workdir.copy"))
		}
		if floor.Agent.Version != "" && r.Flags.Last("agent-binary") != "" {
			return nil, fmt.Errorf(past, "--agent-binary", floor.File, floor.Line("agent.version"))
		}
	}
	return floored, nil
}

// loadSignKey also has the key's file hidden, wherever it shows in a workdir.
func (c *Config) loadSignKey(flags Flags) error {
	if len(flags["sign-key"]) == 0 {
		return nil
	}
	file, err := filepath.Abs(flags.Last("sign-key"))
	if err != nil {
		return err
	}
	if c.SignKey, err = attest.LoadPrivate(file); err != nil {
		return err
	}
	if root, ok := strings.CutPrefix(c.Options.Policy.Image, "rootfs:"); ok && workspace.Holds(root, file) {
		return fmt.Errorf("%s lies in the image, which the sandbox can read: move it", file)
	}
	c.Options.Internal.Hide = append(c.Options.Internal.Hide, file)
	return nil
}

func (c *Config) buildRedactor(modelEnv func(string) string) (err error) {
	if modelEnv == nil {
		modelEnv = os.Getenv
	}
	p := c.Options.Policy
	c.model = &model{getenv: modelEnv}
	c.Options.Internal.Secrets = provider.Secrets(modelEnv)
	secrets := append(redact.Secrets(p, os.Getenv), c.Options.Internal.Secrets...)
	if c.SignKey != nil {
		secrets = append(secrets, c.SignKey.Secret())
	}
	c.redactor, err = redact.New(p.Hooks.Redact, secrets)
	return err
}

// Workdir returns the absolute path of a directory that is to be a workdir.
func Workdir(name string) (string, error) {
	name = cmp.Or(name, ".")
	if info, err := os.Stat(name); err != nil || !info.IsDir() {
		return "", &policy.Error{Message: "the workdir " + name + " is not a directory", Fix: "name one with -C"}
	}
	return filepath.Abs(name)
}
