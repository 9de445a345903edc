package e2e

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/policy"
)

// BenchmarkHookLatency times a turn with one Bash call, from one request to the
// model to the next. It compares `run` under the default policy with the same
// CLI under `exec`, where it has no hooks and reaches the model by the allowlist.
// So the difference also holds the gateway and the audit. The goal is 20 ms.
func BenchmarkHookLatency(b *testing.B) {
	const turns = 40
	onEachEngineBench(b, func(b *testing.B, u *user) {
		var mu sync.Mutex
		var arrivals []time.Time
		step := scripted.Bash("true")
		step.Before = func(context.Context, scripted.Request) {
			mu.Lock()
			defer mu.Unlock()
			arrivals = append(arrivals, time.Now())
		}
		u.model(slices.Repeat([]scripted.Step{step}, turns+1)...).Forget = true
		gaps := func() (ms []float64) {
			mu.Lock()
			defer mu.Unlock()
			require.Len(b, arrivals, turns+1)
			for i := range turns {
				ms = append(ms, arrivals[i+1].Sub(arrivals[i]).Seconds()*1000)
			}
			arrivals = nil
			return ms
		}

		u.host("cp", agentBinary(b, ""), "claude")
		_, port, _ := strings.Cut(u.getenv("ANTHROPIC_BASE_URL"), "127.0.0.1:")
		p := &policy.Policy{}
		noHooks := slices.Concat(
			[]string{"exec", "--allow-host=localhost:" + port, "--", "env"}, claude.Env(p), claude.UnattendedEnv(p, false),
			[]string{fmt.Sprint("ANTHROPIC_BASE_URL=http://localhost:", port), "ANTHROPIC_API_KEY=" + gateway.Placeholder, "./claude"},
			claude.Args(p, policy.ModeBypass), claude.PrintArgs,
		)
		var bare, hooked []float64
		var addedCPU int64
		for b.Loop() {
			for range 3 {
				u.Stdin = bytes.NewReader(claude.Prompt("Work."))
				addedCPU -= u.run(noHooks...).exits(0).result().Resources.CPUTimeMS
				bare = append(bare, gaps()...)
				addedCPU += u.run("run", "Work.").ends(record.Success).result().Resources.CPUTimeMS
				hooked = append(hooked, gaps()...)
			}
		}
		slices.Sort(bare)
		slices.Sort(hooked)
		without, with := bare[len(bare)/2], hooked[len(hooked)/2]
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(without, "no-hooks-ms")
		b.ReportMetric(with, "hooks-ms")
		b.ReportMetric(with-without, "added-ms")
		b.ReportMetric(float64(addedCPU)/float64(len(hooked)), "added-sandbox-cpu-ms")
		b.ReportMetric(with/without, "ratio")
	})
}
