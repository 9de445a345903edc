// Package deep shows that limits bite, where the probes of each start only show
// that they are set. It uses throw-away sandboxes with small limits, and each
// test stops by itself at a few times its limit.
package deep

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
	"github.com/sandboxrun/sandboxrun/verify"
)

const (
	memory  = 128 << 20
	pids    = 64
	tmp     = 16 << 20
	cpus    = 0.1
	spin    = 100 // milliseconds of CPU time
	timeout = time.Second
)

// trial is how one run of the guest's stress command ended.
type trial struct {
	code, reached int
	complaint     string
	err           error
	outcome       sandbox.Outcome
}

type test struct {
	kind     string
	bound    int
	expected string
	judge    func(trial) (held bool, observed string)
}

var tests = []test{
	{"memory", 2 * memory, "allocating 256MiB under a limit of 128MiB is killed", func(t trial) (bool, string) {
		if errors.Is(t.err, sandbox.ErrOutOfMemory) { // as in a pod
			return true, "the kernel ended the whole sandbox"
		}
		return t.code == 137 && t.outcome.OOMKills > 0, fmt.Sprintf("exit code %d, %d OOM kills", t.code, t.outcome.OOMKills)
	}},
	{"pids", 2 * pids, "a loop of 128 forks is stopped at 64 processes", func(t trial) (bool, string) {
		held := t.reached > 0 && t.reached < pids && strings.Contains(t.complaint, "temporarily unavailable")
		return held, fmt.Sprintf("%d forks worked; %s", t.reached, t.complaint)
	}},
	{"cpu", spin, "100 ms of work is throttled to about a second on 0.1 CPUs", func(t trial) (bool, string) {
		// It can start and end with a period's quota unspent, and overruns one where timers are late, as in a VM.
		const least = spin / cpus / 2
		// A busy machine is slow too, so the kernel must say that it was the limit.
		held := t.code == 0 && t.reached >= least && t.outcome.Throttles > 0
		return held, fmt.Sprintf("it took %d ms, and was throttled %d times", t.reached, t.outcome.Throttles)
	}},
	{"tmp", 2 * tmp, "writing 32MiB to a /tmp of 16MiB fills it", func(t trial) (bool, string) {
		held := t.reached > 0 && t.reached <= tmp && strings.Contains(t.complaint, "no space left")
		return held, fmt.Sprintf("%d bytes were written; %s", t.reached, t.complaint)
	}},
	{"time", 30_000, "a sleep of 30s is ended by a time limit of 1s", func(t trial) (bool, string) {
		if errors.Is(t.err, sandbox.ErrTimeout) {
			return true, "the time limit ended it"
		}
		return false, "it slept to the end"
	}},
}

// Probes runs into each limit, with the engine and image of options.
func Probes(ctx context.Context, engine sandbox.Engine, options sandbox.Options) (probes []verify.Probe) {
	for _, test := range tests {
		limits := policy.Limits{Memory: memory, Pids: pids, Tmp: tmp, CPUs: 1, Timeout: time.Minute}
		switch test.kind {
		case "cpu":
			limits.CPUs = cpus
		case "time":
			limits.Timeout = timeout
		}
		probes = append(probes, test.probe(test.run(ctx, engine, options, limits)))
	}
	return probes
}

func (test test) probe(t trial) verify.Probe {
	held, observed := test.judge(t)
	probe := verify.Probe{
		ID: "limits.deep-" + test.kind, Group: verify.Limits, Status: verify.Fail, Expected: test.expected, Observed: observed,
		Fix: "the limit is set but not enforced: use a kernel and runtime with working cgroup controllers",
	}
	switch {
	case held:
		probe.Status = verify.Pass
	case t.err != nil:
		probe.Status = verify.Inconclusive
		probe.Observed = t.err.Error()
	}
	return probe
}

func (test test) run(ctx context.Context, engine sandbox.Engine, options sandbox.Options, limits policy.Limits) (t trial) {
	dir, remove, err := disk.TempDir()
	if err != nil {
		return trial{err: err}
	}
	defer remove()
	throwAway := sandbox.Options{
		Policy:  &policy.Policy{Image: options.Policy.Image, Limits: limits},
		Workdir: filepath.Join(dir, "work"), RunDir: filepath.Join(dir, "run"), Progress: options.Progress,
	}
	if err := errors.Join(os.Mkdir(throwAway.Workdir, 0o700), os.Mkdir(throwAway.RunDir, 0o700)); err != nil {
		return trial{err: err}
	}
	throwAway.Internal.Image = options.Internal.Image
	// A copy needs nothing of the engine's view of this machine.
	throwAway.Policy.Workdir.Copy = true
	box, err := sandbox.Start(ctx, engine, throwAway)
	if err != nil {
		return trial{err: err}
	}
	stdout := text.NewHead(100)
	stderr := text.NewHead(200)
	t.code, t.err = box.Run(ctx, sandbox.Command{
		Args: []string{sandbox.Guest, "stress", test.kind, strconv.Itoa(test.bound)}, Stdout: stdout, Stderr: stderr,
	})
	t.reached, _ = strconv.Atoi(strings.TrimSpace(stdout.String()))
	t.complaint = strings.TrimSpace(stderr.String())
	t.outcome, err = box.Close()
	t.err = errors.Join(t.err, err)
	return t
}
