package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/wall/canary"
	"github.com/sandboxrun/sandboxrun/internal/wall/cgroup"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/sentry"
	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
	"github.com/sandboxrun/sandboxrun/verify"
)

const remoteNote = "The engine runs on another kernel, or where the runner cannot see its processes. " +
	"The host's canaries and cgroups say nothing there, so the verdict rests on accounting for everything from inside."

// Reverify kills every process in the sandbox and runs the probes again. If
// one does not pass, the error is a [*RefusedError] and the sandbox is stopped.
func (v *Verified) Reverify(ctx context.Context) error {
	err := v.KillAll(ctx)
	if err == nil {
		v.plan.Used = true
		err = v.verify(ctx)
	}
	if err != nil {
		v.stop(err)
		_ = v.container.Close()
	}
	return err
}

func (v *Verified) verify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	began := time.Now()
	found, err := v.gather(ctx)
	if err != nil {
		return v.refuse("kernel.engine", "the probes run in the sandbox", err)
	}
	v.identity.ImageDigest = found.Facts.ImageDigest
	v.identity.Kernel = strings.TrimSpace(found.Seen.Files["/proc/sys/kernel/osrelease"])
	v.plan.WorkdirID = found.Seen.Paths[Workdir].ID

	report := v.newReport()
	report.Notes = append(report.Notes, v.workspace.Notes()...)
	if !v.host.Local {
		report.Notes = append(report.Notes, remoteNote)
	}
	if v.onGVisor() {
		v.identity.Kernel, v.plan.WorkdirID = "gVisor "+v.host.Version, found.Seen.Sentry.IDs[Workdir]
		report.Sandbox, report.Notes = v.identity, append(report.Notes, evidence.GVisorNote)
	}
	report.Add(verify.Judge(found)...)
	report.DurationMS = float64(time.Since(began).Microseconds()) / 1000
	v.report.Store(report)
	if report.Verdict != verify.Pass {
		return &RefusedError{Report: report}
	}
	return nil
}

// gather asks the engine, the guest and the host's kernel, and runs the probe.
func (v *Verified) gather(ctx context.Context) (_ *evidence.Evidence, err error) {
	if err := v.placeNonce(); err != nil {
		return nil, err
	}
	defer v.removeNonce()
	if !v.plan.Used {
		if v.facts, err = v.container.Inspect(ctx); err != nil {
			return nil, err
		}
		if v.plan.Env, err = v.environment(v.facts.ImageEnv); err != nil {
			return nil, err
		}
	}
	var (
		seen      evidence.Observation
		self      wire.Self
		outside   evidence.Cgroup
		unread    = errors.New("the engine is not local")
		gathering errgroup.Group
	)
	gathering.Go(func() (err error) { seen, err = v.runProbe(ctx); return err })
	gathering.Go(func() (err error) { self, err = wire.Hello.Call(ctx, v.session, wire.None{}); return err })
	if v.host.Local {
		outside, unread = cgroup.Read(v.facts.PID)
	}
	if err := gathering.Wait(); err != nil {
		return nil, err
	}
	seen.GuestEnv, seen.GuestTimeout = self.Env, self.Timeout
	if seen.Cgroup = &outside; unread != nil {
		seen.Cgroup, seen.CgroupError = nil, unread.Error()
	}
	if v.onGVisor() {
		if seen.Sentry, err = sentry.Observe(v.facts.PID, v.probedPaths()); err != nil {
			return nil, err
		}
	}
	plan := v.plan
	// The probe's view of them has been through JSON, which mends bad UTF-8.
	plan.Env = slices.Clone(plan.Env)
	for i, variable := range plan.Env {
		plan.Env[i] = string([]rune(variable))
	}
	return &evidence.Evidence{Plan: plan, Facts: v.facts, Seen: seen}, nil
}

// onGVisor is settled before the start. The probes then demand that it is true.
func (v *Verified) onGVisor() bool { return v.host.Runtime == evidence.GVisor && v.host.Local }

func (v *Verified) probedPaths() []string {
	paths := slices.AppendSeq([]string{Workdir}, maps.Keys(v.plan.Settings))
	for _, b := range v.plan.Binds {
		paths = append(paths, b.Target)
	}
	return paths
}

func (v *Verified) runProbe(ctx context.Context) (evidence.Observation, error) {
	request := evidence.Request{Canaries: v.plan.Canaries, Paths: v.probedPaths(), GVisor: v.onGVisor(), NameServer: v.hasNameServer}
	input, err := json.Marshal(request)
	if err != nil {
		return evidence.Observation{}, err
	}
	stdout, stderr := text.NewHead(evidence.MaxObservation+1), text.NewHead(1000)
	// From the root, so that it also starts where the workdir is out of reach.
	probe := Command{Args: []string{Guest, "probe"}, Stdin: bytes.NewReader(input), Stdout: stdout, Stderr: stderr}
	code, err := v.run(ctx, probe, "/")
	if err != nil {
		return evidence.Observation{}, fmt.Errorf("the probe did not finish: %w", err)
	}
	if code != 0 {
		return evidence.Observation{}, fmt.Errorf("the probe exited with code %d (are --memory and --pids high enough?): %s",
			code, stderr)
	}
	return evidence.DecodeObservation(stdout.Bytes())
}

// placeNonce makes the canaries, unless they are there.
func (v *Verified) placeNonce() (err error) {
	if v.canaries != nil {
		return nil
	}
	if v.canaries, err = canary.New(); err != nil {
		return err
	}
	made := v.canaries.Plan()
	v.plan.Canaries, v.plan.Secrets, v.plan.Root = made.Canaries, made.Secrets, made.Root
	v.plan.Namespaces, v.plan.Filesystems, v.plan.BootID = made.Namespaces, made.Filesystems, made.BootID
	if v.plan.Used {
		return nil
	}
	if err := v.canaries.Mark(v.workspace.Root()); err != nil {
		return fmt.Errorf("%w: make the workdir writable, or use --copy", err)
	}
	return nil
}

func (v *Verified) removeNonce() {
	v.canaries.Close()
	v.canaries = nil
}
