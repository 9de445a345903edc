package wall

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

// prove returns nil only if every probe ran and passed.
func (b *box) prove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	began := time.Now()
	found, err := b.gather(ctx)
	if err != nil {
		return Refuse(b.identity, "kernel.engine", "the probes run in the sandbox", err)
	}
	b.identity.ImageDigest = found.Facts.ImageDigest
	b.identity.Kernel = strings.TrimSpace(found.Seen.Files["/proc/sys/kernel/osrelease"])
	b.plan.WorkdirID = found.Seen.Paths[evidence.Workdir].ID
	if b.onGVisor() {
		b.identity.Kernel = "gVisor " + b.host.Version
		b.plan.WorkdirID = found.Seen.Sentry.IDs[evidence.Workdir]
	}

	report := newReport(b.identity)
	report.Hosts = b.request.Hosts
	report.Notes = append(report.Notes, b.notes()...)
	report.Add(verify.Judge(found)...)
	report.DurationMS = float64(time.Since(began).Microseconds()) / 1000
	b.report.Store(report)
	if report.Verdict != verify.Pass {
		return &RefusedError{Report: report}
	}
	return nil
}

func (b *box) notes() []string {
	notes := slices.Clone(b.workdir.Notes)
	if !b.plan.Shares.Has(evidence.Local) {
		notes = append(notes, remoteNote)
	}
	if b.onGVisor() {
		notes = append(notes, evidence.GVisorNote)
	}
	if b.plan.Pod {
		notes = append(notes, evidence.PodNote)
	}
	return notes
}

// gather collects what was asked for, what the engine says and what was seen.
func (b *box) gather(ctx context.Context) (_ *evidence.Evidence, err error) {
	if err := b.placeCanaries(); err != nil {
		return nil, err
	}
	defer b.removeCanaries()
	if !b.plan.Used {
		if b.facts, err = b.container.Inspect(ctx); err != nil {
			return nil, err
		}
		if b.facts.Shipped {
			b.plan.Shares &^= evidence.Files
		}
		if b.plan.Pod {
			b.plan.UID = b.facts.PodUID
		}
		if b.plan.Env, err = b.request.Env(b.facts.ImageEnv); err != nil {
			return nil, err
		}
	}
	if !b.plan.Used && b.request.Withheld != nil {
		if b.plan.Withheld, err = b.request.Withheld(); err != nil {
			return nil, err
		}
	}
	seen, err := b.observe(ctx)
	if err != nil {
		return nil, err
	}
	plan := b.plan
	// The probe's view of them has been through JSON, which mends bad UTF-8.
	plan.Env = slices.Clone(plan.Env)
	for i, variable := range plan.Env {
		plan.Env[i] = string([]rune(variable))
	}
	return &evidence.Evidence{Plan: plan, Facts: b.facts, Seen: seen}, nil
}

// observe runs the probe, and adds what only PID 1 and the host's kernel can tell.
func (b *box) observe(ctx context.Context) (seen evidence.Observation, err error) {
	var pid1 wire.Self
	var inside errgroup.Group
	inside.Go(func() (err error) {
		seen, err = b.runProbe(ctx)
		return err
	})
	inside.Go(func() (err error) {
		pid1, err = wire.Hello.Call(ctx, b.session, wire.None{})
		return err
	})
	limits, limitsErr := b.cgroupFromOutside()
	if err := inside.Wait(); err != nil {
		return seen, err
	}
	seen.GuestEnv = pid1.Env
	seen.GuestTimeout = pid1.Timeout
	if limitsErr == nil {
		seen.Cgroup = &limits
	} else {
		seen.CgroupError = limitsErr.Error()
	}
	if b.onGVisor() {
		seen.Sentry, err = sentry.Observe(b.facts.PID, b.probedPaths())
	}
	return seen, err
}

func (b *box) cgroupFromOutside() (evidence.Cgroup, error) {
	if !b.plan.Shares.Has(evidence.Processes) {
		return evidence.Cgroup{}, errors.New("the engine is not local")
	}
	return cgroup.Read(b.facts.PID)
}

// onGVisor is settled before the start. The probes then demand that it is true.
func (b *box) onGVisor() bool {
	return b.host.Runtime == evidence.GVisor && b.plan.Shares.Has(evidence.Processes)
}

func (b *box) probedPaths() []string {
	paths := slices.AppendSeq([]string{evidence.Workdir}, maps.Keys(b.plan.Settings))
	for _, bind := range b.plan.Binds {
		paths = append(paths, bind.Target)
	}
	return paths
}

// runProbe starts the one process that may run with no verdict: the guest's own probe.
func (b *box) runProbe(ctx context.Context) (seen evidence.Observation, err error) {
	input, err := json.Marshal(evidence.Request{
		Canaries: b.plan.Canaries, Paths: b.probedPaths(), GVisor: b.onGVisor(), NameServer: b.hasNameServer,
		Spellings: b.plan.Spellings, Pod: b.plan.Pod,
	})
	if err != nil {
		return seen, err
	}
	stdout := text.NewHead(evidence.MaxObservation + 1)
	stderr := text.NewHead(1000)
	command := Command{Args: []string{evidence.Guest, "probe"}, Stdin: bytes.NewReader(input), Stdout: stdout, Stderr: stderr}
	// From the root, so that it also starts where the workdir is out of reach.
	probe, err := b.spawn(ctx, command, "/")
	if err != nil {
		return seen, fmt.Errorf("the probe did not start: %w", err)
	}
	code, err := probe.waitOrKill(ctx)
	if err != nil {
		return seen, fmt.Errorf("the probe did not finish: %w", err)
	}
	if code != 0 {
		return seen, fmt.Errorf("the probe exited with code %d (are --memory and --pids high enough?): %s", code, stderr)
	}
	return evidence.DecodeObservation(stdout.Bytes())
}

// placeCanaries makes the things on the host that the probe aims at, unless they are there.
func (b *box) placeCanaries() (err error) {
	if b.canaries != nil {
		return nil
	}
	if b.canaries, err = canary.New(); err != nil {
		return err
	}
	made := b.canaries.Plan()
	b.plan.Canaries = made.Canaries
	b.plan.Secrets = made.Secrets
	b.plan.Root = made.Root
	b.plan.Namespaces = made.Namespaces
	b.plan.Filesystems = made.Filesystems
	b.plan.BootID = made.BootID
	if b.plan.Used {
		return nil
	}
	if err := b.canaries.Mark(b.workdir.Root); err != nil {
		return fmt.Errorf("%w: make the workdir writable, or use --copy", err)
	}
	return nil
}

func (b *box) removeCanaries() {
	if b.canaries != nil {
		b.canaries.Close()
		b.canaries = nil
	}
}
