package run

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/run/engines"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// SetUpOnce copies the workdir, less the directories of exclude, and adds the set-up's result. Runs on that Base skip
// the phase. The Base is nil unless the job is a success, and the caller closes it.
func SetUpOnce(ctx context.Context, config Config, exclude ...string) (*workspace.Base, *Job) {
	var base *workspace.Base
	config.makeBase = func(ctx context.Context, j *Job) (_ *workspace.Base, err error) {
		if base != nil { // its snapshot was another image's
			_ = base.Close()
		}
		o := config.Options
		base, err = workspace.NewBase(ctx, workspace.Options{
			Dir: o.Workdir, Exclude: exclude, Hide: o.Internal.Hide, Policy: o.Policy, Cache: j.cache,
		})
		if err != nil || j.cache.Hit() {
			return base, err
		}
		_, err = j.setUpApart(ctx, base)
		return nil, cmp.Or(err, errSetUp)
	}
	// Only a sandbox can show that a snapshot is of the right image.
	j := Do(ctx, config, func(_ context.Context, j *Job) error {
		j.Result.Status = record.Success
		return nil
	})
	if base != nil && j.Result.Status != record.Success {
		j.fault(base.Close())
		base = nil
	}
	return base, j
}

// FromStart returns a run on a copy of the files that git did not ignore when this job began, with
// what the set-up makes of them. It needs Config.KeepStart, and is good until Do returns.
func (j *Job) FromStart(ctx context.Context) (Config, error) {
	config := j.config
	config.KeepStart = false
	config.Equip = nil // the options have what it added
	config.Options.Internal.Base = j.origin
	config.Options.Internal.Seed = ""
	_, err := j.setUpApart(ctx, j.origin)
	return config, err
}

// keepStart must come before anything runs in the workdir.
func (j *Job) keepStart(ctx context.Context) (err error) {
	o := j.config.Options
	if o.Internal.Base != nil {
		j.origin, err = o.Internal.Base.Clean(ctx)
		return err
	}
	j.origin, err = workspace.NewBase(ctx, workspace.Options{
		Dir: o.Workdir, RunDir: o.RunDir, Hide: o.Internal.Hide, Policy: o.Policy, Clean: true, Cache: j.cache,
	})
	return err
}

// release gives up the snapshot and the copy of the start.
func (j *Job) release() {
	j.cache.Close()
	if j.origin != nil && j.config.Options.Internal.Base == nil {
		j.fault(j.origin.Close())
	}
}

// startSandbox gives the sandbox its snapshot, if the policy asks for one.
func (j *Job) startSandbox(ctx context.Context) (err error) {
	options := j.config.Options
	options.Internal.Prepared = func(w *workspace.Workspace) { j.workspace = w }
	j.cache = j.newCache(ctx)
	options.Internal.Cache = j.cache
	if j.cache != nil || options.Internal.Base != nil || j.config.makeBase != nil {
		options.Internal.Overlay = engines.SeesMounts(ctx, j.config.Engine)
	}
	for {
		if j.config.makeBase != nil {
			if options.Internal.Base, err = j.config.makeBase(ctx, j); err != nil {
				return err
			}
		}
		if j.Sandbox, err = sandbox.Start(ctx, j.config.Engine, options); err != nil {
			return err
		}
		if j.cache.Accept(j.image()) {
			break
		}
		_, err = j.Sandbox.Close()
		j.Sandbox = nil
		if err != nil {
			return err
		}
	}
	if options.Policy.Setup.Run != "" {
		j.Result.Setup = &record.Setup{Cached: j.cache.Hit() || j.config.Cached}
	}
	if j.cache.Hit() {
		options.Progress("using the set-up's snapshot (--no-cache makes a new one)")
	}
	return nil
}

// image identifies the sandbox's image and packages.
func (j *Job) image() string {
	id := j.Sandbox.Report().Sandbox.ImageDigest
	for _, p := range j.Sandbox.Packages() {
		id += " " + p.SHA256
	}
	return id
}

// newCache returns nil unless the run is to look for a snapshot. A Base has done that already.
func (j *Job) newCache(ctx context.Context) *workspace.Cache {
	o := j.config.Options
	if o.Policy.Setup.Cache == nil || o.Internal.Base != nil {
		return nil
	}
	host, _ := j.config.Engine.Host(ctx) // the start reports an engine that does not answer
	settings := []string{host.Engine, host.Arch, setupSettings(o.Policy).Digest()}
	if own := o.Internal.Image; own != nil {
		settings = append(settings, slices.Sorted(slices.Values(own.Env))...)
	}
	return &workspace.Cache{
		Settings: strings.Join(settings, "\x00"),
		Renew:    j.config.NoCache,
		Secrets:  j.config.redactor.Literals(),
		SetUp:    j.setUpApart,
		Progress: o.Progress,
		Warn: func(warning string) {
			o.Progress("warning: " + warning)
			j.Result.Warnings = append(j.Result.Warnings, warning)
		},
	}
}

// setupSettings returns those that can change what the set-up leaves. Of a passed
// variable that is only the name: a token or a job's id is new each time.
func setupSettings(p *policy.Policy) *policy.Policy {
	settings := &policy.Policy{Image: p.Image, Packages: p.Packages, Env: p.Env, Setup: p.Setup, Workdir: p.Workdir}
	settings.Workdir.Copy = false
	for _, deny := range p.Permissions.Deny {
		if rule, _ := rules.Parse(deny.Rule); rule.Access() != rules.NoPath { // Validate has parsed it
			settings.Permissions.Deny = append(settings.Permissions.Deny, policy.Rule{Rule: deny.Rule})
		}
	}
	return settings
}

// errSetUp ends the start of SetUpOnce, whose work is done by then.
var errSetUp = errors.New("the set-up has run")

// A violation's own words do not say which phase it was in.
const rulesHoldForSetup = "it was setup.run that broke a rule, since the rules hold for it too: " +
	"have it write elsewhere, such as in HOME, or narrow the rule"

// A setupError is how a set-up in a sandbox of its own ended, if not well.
type setupError struct{ job *Job }

func (e *setupError) Error() string { return e.job.Result.Reason }

// setUpApart runs the set-up in a sandbox of its own, unless base has its result. Nothing else runs there.
func (j *Job) setUpApart(ctx context.Context, base *workspace.Base) (image string, err error) {
	if j.config.Options.Policy.Setup.Run == "" {
		return "", nil
	}
	err = base.SetUp(func(base *workspace.Base) error {
		apart := &Job{config: j.config, Dir: j.Dir, Result: &record.Result{}, apart: true}
		options := &apart.config.Options
		options.Internal.Base = base
		options.Internal.Seed = ""
		apart.config.makeBase = nil
		if err := apart.startSandbox(ctx); err != nil {
			j.noteDisruption(err)
			return err
		}
		image = apart.image()
		apart.conclude(ctx, apart.work(ctx, saveHome))
		j.noteDisruption(apart.disruption)
		r := apart.Result
		j.Result.Warnings = append(j.Result.Warnings, r.Warnings...)
		j.Result.Hints = append(j.Result.Hints, r.Hints...)
		if r.Status == record.PolicyViolation {
			j.Result.Hints = append(j.Result.Hints, rulesHoldForSetup)
		}
		if r.Status != record.Success {
			err = &setupError{apart}
		}
		if j.Sandbox == nil {
			err = cmp.Or(err, WriteVerification(j.Dir, apart.Sandbox.Report()))
		}
		return err
	})
	return image, err
}

// endInSetup reports whether a start got no further than a set-up, and then ends the job as that did.
func (j *Job) endInSetup(err error) bool {
	failed, ok := errors.AsType[*setupError](err)
	switch {
	case ok:
		r := failed.job.Result
		j.end(r.Status, r.Reason)
		j.Result.Resources = r.Resources
		j.Refusal = failed.job.Refusal
		j.Fault = failed.job.Fault
	case errors.Is(err, errSetUp):
		j.Result.Status = record.Success
	case errors.Is(err, workspace.ErrSecret):
		if refused, ok := errors.AsType[*sandbox.RefusedError](err); ok {
			err = refused.Unwrap()
		}
		j.end(record.SetupFailed, err.Error())
	default:
		return false
	}
	j.Result.Setup = &record.Setup{}
	return true
}
