package e2e

import (
	"fmt"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
)

// crowd is what it cost a runner to have a number of simulated sandboxes at work at once.
type crowd struct {
	megabytes, cpuSeconds float64
	calls                 map[string]int
}

func runCrowd(t testing.TB, size int) crowd {
	u := newTenant(t)
	u.smallRepository()
	warmAgent(t, "")
	m := scripted.New(scripted.Say("Done."))
	m.Forget = true
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	u.Env = append(u.Env, "ANTHROPIC_BASE_URL="+server.URL, "ANTHROPIC_API_KEY="+modelKey)

	var arrived atomic.Int32
	all := make(chan struct{})
	node, template := u.simulateNode(u.playCLI(100<<10, func(gone <-chan struct{}) {
		if int(arrived.Add(1)) == size {
			close(all)
		}
		select {
		case <-all:
		case <-gone:
		}
	}))
	tasks := make([]string, size)
	for i := range tasks {
		tasks[i] = fmt.Sprintf("id: t%d, prompt: Go.", i)
	}
	out, image := t.TempDir(), "--image=rootfs:"+u.tinyRoot("")
	run := u.start("batch", image, template, "--out", out, "--jobs", strconv.Itoa(size), u.tasks(tasks...))
	c := crowd{megabytes: run.peakMegabytes(), calls: node.front.calls}
	run.wait().exits(0)
	c.cpuSeconds = (run.Cmd.ProcessState.UserTime() + run.Cmd.ProcessState.SystemTime()).Seconds()
	require.Contains(t, u.read(fmt.Sprintf("%s/t%d/changes.patch", out, size-1)), "goodbye")
	u.awaitNothingLeft()
	return c
}

func TestEachSandboxCostsFiveCallsAndNoWatch(t *testing.T) {
	t.Parallel()
	calls := runCrowd(t, 8).calls
	for _, watch := range []string{"GET jobs", "GET pods", "GET events"} {
		assert.LessOrEqual(t, calls[watch], 3, "%s: a stream that is refused, a list and a watch", watch)
		delete(calls, watch)
	}
	assert.Equal(t, map[string]int{"POST jobs": 8, "GET exec": 3 * 8, "DELETE jobs": 8, "GET version": 1}, calls)
}

// BenchmarkCluster has one runner drive 200 simulated sandboxes at once, through a real API server.
// The goals are at most 2 MB for each, and as many calls for each as with 20.
func BenchmarkCluster(b *testing.B) {
	defer func(usual time.Duration) { deadline = usual }(deadline)
	deadline = 15 * time.Minute
	runCrowd(b, 1) // It fills the registry.
	for b.Loop() {
		few, many := runCrowd(b, 20), runCrowd(b, 200)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(many.megabytes, "runner-MB")
		b.ReportMetric(many.megabytes/200, "MB/sandbox")
		b.ReportMetric(many.cpuSeconds/200, "CPU-s/sandbox")
		for size, c := range map[int]crowd{20: few, 200: many} {
			total := 0
			for _, n := range c.calls {
				total += n
			}
			b.ReportMetric(float64(total)/float64(size), fmt.Sprint("calls/sandbox-of-", size))
		}
	}
}
