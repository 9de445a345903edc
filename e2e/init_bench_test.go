package e2e

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/policy"
)

// BenchmarkWarmGate times the first gate of a later run of spf13/pflag, under the policy that init
// writes, against the same tests on the host with a warm build cache. The goal is a ratio of 2.
func BenchmarkWarmGate(b *testing.B) {
	u := newUser(b)
	u.Engine = "oci"
	source, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/spf13/pflag").Output()
	require.NoError(b, err)
	require.NoError(b, os.CopyFS(u.Dir, os.DirFS(strings.TrimSpace(string(source)))))
	u.Env = append(u.Env, "GOPROXY="+developersSetting(b, "go", "env", "GOPROXY"), "GOCACHE="+b.TempDir())
	u.project(nil)
	u.run("init").exits(0)
	written, err := policy.Load(u.path("sandboxrun.yaml"))
	require.NoError(b, err)

	// Each run of the gate adds a line with its seconds. On both sides the tests really run.
	timed := "TIMEFORMAT=%R; { time " + written.Hooks.Gate.Run + " -count=1 >/dev/null 2>&1; } 2>>seconds"
	first := func() float64 {
		line, _, _ := strings.Cut(u.read("seconds"), "\n")
		seconds, err := strconv.ParseFloat(line, 64)
		require.NoError(b, err)
		require.NoError(b, os.Remove(u.path("seconds")))
		return seconds * 1000
	}
	u.model()
	var host, gate []float64
	for b.Loop() {
		for round := range 6 {
			u.host("bash", "-c", timed)
			onHost := first()
			run := u.run("run", "--policy=sandboxrun.yaml", "--gate", timed, "Look.").ends(record.Success)
			if inGate := first(); round > 0 {
				require.True(b, run.result().Setup.Cached)
				host = append(host, onHost)
				gate = append(gate, inGate)
			}
		}
	}
	slices.Sort(host)
	slices.Sort(gate)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(host[len(host)/2], "host-ms")
	b.ReportMetric(gate[len(gate)/2], "gate-ms")
	b.ReportMetric(gate[len(gate)/2]/host[len(host)/2], "ratio")
}
