package e2e

import (
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/policy"
)

// BenchmarkBatch compares 100 tasks with the same CLI runs in hardened
// containers that are started by hand, at the same parallelism. The goals are a
// ratio of at most 1.25, and a runner under 150 MB.
func BenchmarkBatch(b *testing.B) {
	const tasks = 100
	for _, engine := range engines {
		b.Run(engine, func(b *testing.B) {
			u := newBatchUser(b, engine)
			u.run("verify", "--engine=docker").exits(0) // so that the daemon has the image
			u.timeByHand(1)
			var ours, theirs time.Duration
			var peak float64
			for b.Loop() {
				// Half of the baseline comes before and half after, so that a drift in the machine's speed cancels out.
				theirs += u.timeByHand(tasks / 2)
				took, megabytes := u.timeBatch(tasks)
				ours, peak = ours+took, max(peak, megabytes)
				theirs += u.timeByHand(tasks / 2)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ours.Seconds()/float64(b.N), "batch-s")
			b.ReportMetric(theirs.Seconds()/float64(b.N), "by-hand-s")
			b.ReportMetric(ours.Seconds()/theirs.Seconds(), "ratio")
			b.ReportMetric(peak, "runner-MB")
		})
	}
}

// BenchmarkThousandTasks measures the runner's memory, which is to stay under 150 MB.
func BenchmarkThousandTasks(b *testing.B) {
	u := newBatchUser(b, engines[0])
	for b.Loop() {
		_, megabytes := u.timeBatch(1000)
		b.ReportMetric(megabytes, "runner-MB")
	}
}

const batchPrompt = "Change the greeting."

// batchUser has a small repository, and a model that reads one of its files and edits it.
type batchUser struct {
	*user
	modelURL string
}

func (u *user) smallRepository() {
	for i := range 50 {
		u.write(fmt.Sprintf("src/%d.py", i), "print('hello')\n")
	}
	u.host("sh", "-c", "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm first")
}

func newBatchUser(b *testing.B, engine string) batchUser {
	u := newUser(b)
	u.Engine = engine
	warmAgent(b, "")
	u.smallRepository()
	m := scripted.New(scripted.Read("/workspace/src/0.py"), scripted.Edit("/workspace/src/0.py", "hello", "goodbye"))
	m.Forget = true
	server := httptest.NewServer(m)
	b.Cleanup(server.Close)
	u.Env = append(u.Env, "ANTHROPIC_BASE_URL="+server.URL, "ANTHROPIC_API_KEY="+modelKey)
	bench := batchUser{u, server.URL}
	bench.timeBatch(1)
	return bench
}

// peakMegabytes waits for the end, and returns the peak resident size. That in its rusage would count its children's.
func (i *invocation) peakMegabytes() (megabytes float64) {
	for highWater := regexp.MustCompile(`VmHWM:\s*(\d+) kB`); ; time.Sleep(50 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", i.Cmd.Process.Pid))
		match := highWater.FindSubmatch(status)
		if match == nil { // it has exited
			return megabytes
		}
		kilobytes, _ := strconv.ParseFloat(string(match[1]), 64)
		megabytes = kilobytes * 1024 / 1e6
	}
}

func (u batchUser) timeBatch(n int) (took time.Duration, megabytes float64) {
	tasks := make([]string, n)
	for i := range tasks {
		tasks[i] = fmt.Sprintf("id: t%d, prompt: %s", i, batchPrompt)
	}
	out := u.t.TempDir()
	defer func(usual time.Duration) { deadline = usual }(deadline)
	deadline += time.Duration(n) * 10 * time.Second
	began := time.Now()
	run := u.start("batch", "--out", out, "--jobs", strconv.Itoa(runtime.NumCPU()), u.tasks(tasks...))
	megabytes = run.peakMegabytes()
	run.wait().exits(0)
	took = time.Since(began)
	require.Contains(u.t, u.read(filepath.Join(out, fmt.Sprint("t", n-1), "changes.patch")), "goodbye")
	return took, megabytes
}

// timeByHand gives the baseline every advantage: its copies are made beforehand,
// it shares the host's network, and it has no hooks, no probes and no patch.
func (u batchUser) timeByHand(n int) time.Duration {
	copies, binary, p := u.t.TempDir(), agentBinary(u.t, ""), &policy.Policy{}
	for i := range n {
		u.host("cp", "-a", ".", filepath.Join(copies, strconv.Itoa(i)))
	}
	owner := fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid())
	if os.Getuid() == 0 {
		owner = "65532:65532"
		u.host("chown", "-R", owner, copies)
	}
	args := []string{
		"run", "--rm", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--user=" + owner,
		"--memory=1g", "--pids-limit=256", "--cpus=" + strconv.Itoa(min(2, runtime.NumCPU())), "--network=host",
		"--tmpfs=/tmp", "--env=HOME=/tmp", "--workdir=/workspace", "--volume=" + binary + ":/claude:ro",
		"--env=ANTHROPIC_BASE_URL=" + u.modelURL, "--env=ANTHROPIC_API_KEY=" + modelKey,
	}
	for _, variable := range append(claude.Env(p), claude.UnattendedEnv(p, false)...) {
		args = append(args, "--env="+variable)
	}
	var runs errgroup.Group
	runs.SetLimit(runtime.NumCPU())
	began := time.Now()
	for i := range n {
		runs.Go(func() error {
			cmd := exec.Command("docker", args...)
			cmd.Args = append(cmd.Args, fmt.Sprintf("--volume=%s/%d:/workspace", copies, i), images.Default,
				"timeout", "120", "/claude", "--print", "--output-format=stream-json", "--verbose")
			cmd.Args = append(append(cmd.Args, claude.Args(p, policy.ModeAcceptEdits)...), batchPrompt)
			cmd.Env = u.Env
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, output)
			}
			return nil
		})
	}
	require.NoError(u.t, runs.Wait())
	took := time.Since(began)
	require.Contains(u.t, u.read(fmt.Sprintf("%s/%d/src/0.py", copies, n-1)), "goodbye")
	return took
}
