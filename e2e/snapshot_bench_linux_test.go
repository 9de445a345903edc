package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkCachedStart times "true" with a snapshot of 50,000 files and with one of one. The goal is many/one at most 2.
func BenchmarkCachedStart(b *testing.B) {
	r := newRace(b)
	for name, setup := range map[string]string{
		"one":  "mkdir deps; touch deps/1",
		"many": "for d in $(seq 1000); do mkdir -p deps/$d; for f in $(seq 50); do echo $f >deps/$d/$f.js; done; done",
	} {
		u := newUser(b)
		u.Engine = "oci"
		policy := u.cachedProject(setup, "")
		r.add(name, func() { u.run("exec", policy, "--", "true").exits(0) })
		require.True(b, u.run("exec", policy, "--", "true").exits(0).result().Setup.Cached)
	}
	r.run(20)
	r.ratio("many", "one")
}

// BenchmarkOneMoreTask times a task of a batch on a workdir with 20,000 ignored files and on a tiny one, from
// the end of one task to the end of the next. The goals are many/tiny at most 1.3, and no more disk than on the tiny one.
func BenchmarkOneMoreTask(b *testing.B) {
	const tasks = 12
	users := map[string]batchUser{"tiny": newBatchUser(b, "oci"), "many": newBatchUser(b, "oci")}
	users["many"].write(".gitignore", "deps\n")
	for i := range 20_000 {
		users["many"].write(fmt.Sprintf("deps/%d/%d.js", i/20, i), strings.Repeat("x", 1000))
	}
	var list []string
	for i := range tasks {
		list = append(list, fmt.Sprintf("id: t%d, prompt: %s", i, batchPrompt))
	}
	r := newRace(b)
	for b.Loop() {
		for _, name := range []string{"tiny", "many", "many", "tiny"} {
			u := users[name]
			out := b.TempDir()
			run := u.start("batch", "--out", out, "--jobs=1", u.tasks(list...))
			b.ReportMetric(u.diskOfATask(), name+"-kB")
			run.wait().exits(0)
			var last time.Time
			for i := range tasks {
				info, err := os.Stat(filepath.Join(out, fmt.Sprint("t", i), "result.json"))
				require.NoError(b, err)
				if i > 0 {
					r.times[name] = append(r.times[name], info.ModTime().Sub(last))
				}
				last = info.ModTime()
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(r.median("tiny"), "tiny-ms")
	b.ReportMetric(r.median("many"), "many-ms")
	r.ratio("many", "tiny")
}

// diskOfATask waits for a task's files, and returns the kilobytes that they take.
func (u batchUser) diskOfATask() (kilobytes float64) {
	const script = `du -sk "$HOME"/.local/state/sandboxrun/workspaces/*/git-0/.. 2>/dev/null | cut -f 1`
	require.Eventually(u.t, func() bool {
		kilobytes, _ = strconv.ParseFloat(strings.TrimSpace(u.host("sh", "-c", script)), 64)
		return kilobytes > 0
	}, deadline, 50*time.Millisecond)
	return kilobytes
}
