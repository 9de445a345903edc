package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/policy"
)

// race runs each contender once in each round, in an order that rotates, so
// that a drift in the machine's speed hits all alike.
type race struct {
	b     *testing.B
	names []string
	runs  map[string]func()
	times map[string][]time.Duration
}

func newRace(b *testing.B) *race {
	return &race{b: b, runs: map[string]func(){}, times: map[string][]time.Duration{}}
}

// add also warms the contender up.
func (r *race) add(name string, run func()) {
	r.names, r.runs[name] = append(r.names, name), run
	run()
}

func (r *race) run(rounds int) {
	for r.b.Loop() {
		for round := range rounds {
			for i := range r.names {
				name := r.names[(round+i)%len(r.names)]
				time.Sleep(100 * time.Millisecond) // The kernel is still freeing the last one's namespaces.
				began := time.Now()
				r.runs[name]()
				r.times[name] = append(r.times[name], time.Since(began))
			}
		}
	}
	r.b.ReportMetric(0, "ns/op")
	for _, name := range r.names {
		r.b.ReportMetric(r.median(name), name+"-ms")
	}
}

func (r *race) median(name string) float64 {
	sorted := slices.Sorted(slices.Values(r.times[name]))
	return sorted[len(sorted)/2].Seconds() * 1000
}

func (r *race) ratio(ours, theirs string) {
	r.b.ReportMetric(r.median(ours)/r.median(theirs), ours+"/"+theirs)
}

// withRepository gives u a small one, of 50 files.
func (u *user) withRepository() *user {
	for i := range 50 {
		u.write(fmt.Sprintf("src/%d.py", i), "print('hello')\n")
	}
	u.host("sh", "-c", "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm first")
	// Git, and so our scan, cannot go by the time of a file that was written just before the index.
	time.Sleep(2 * time.Second)
	u.host("git", "status")
	return u
}

// BenchmarkStart times "true" from start to exit, with all probes. The goals are
// oci/runc at most 2.5, oci/srt at most 0.2 and docker/docker-run at most 1.2.
func BenchmarkStart(b *testing.B) {
	u, r := newUser(b).withRepository(), newRace(b)
	for _, engine := range []string{"oci", "docker"} {
		r.add(engine, func() { u.run("exec", "--engine", engine, "--", "true").exits(0) })
	}

	bundle := u.plainBundle()
	r.add("runc", func() {
		u.host(runtimePath(b), "--root", bundle+"/state", "run", "--bundle", bundle, fmt.Sprint("bench-", os.Getpid()))
	})
	r.add("docker-run", func() {
		u.host("docker", "run", "--rm", "--network=none", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges",
			"--user=65532:65532", "--memory=1g", "--memory-swap=1g", "--pids-limit=256", fmt.Sprint("--cpus=", benchCPUs()),
			"--tmpfs=/tmp", "--volume="+u.Dir+":/workspace", images.Default, "true")
	})

	words, err := exec.Command("../scripts/srt", "--print-command").Output()
	require.NoError(b, err)
	node, script, _ := strings.Cut(strings.TrimSpace(string(words)), "\n")
	settings := u.write(u.Home+"/srt.json", `{"network": {"allowedDomains": [], "deniedDomains": []},
		"filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}`)
	r.add("srt", func() { u.host(node, script, "--settings", settings, "true") })

	r.run(31)
	r.ratio("oci", "runc")
	r.ratio("oci", "srt")
	r.ratio("docker", "docker-run")
}

func benchCPUs() int64 { return int64(min(2, runtime.NumCPU())) }

// plainBundle is what "runc spec" writes, with our image and limits. It has no
// seccomp filter and no workdir.
func (u *user) plainBundle() string {
	dir := u.t.TempDir()
	u.t.Setenv("XDG_CACHE_HOME", cache)
	image, err := images.Open(u.t.Context(), images.Default, nil)
	require.NoError(u.t, err)
	defer image.Close()
	u.host(runtimePath(u.t), "spec", "--bundle", dir)
	var config specs.Spec
	require.NoError(u.t, json.Unmarshal([]byte(u.read(dir+"/config.json")), &config))
	config.Root.Path, config.Process.Args, config.Process.Terminal = image.Dir, []string{"true"}, false
	limits := config.Linux.Resources
	limits.Memory = &specs.LinuxMemory{Limit: new(int64(1 << 30)), Swap: new(int64(1 << 30))}
	limits.CPU = &specs.LinuxCPU{Quota: new(benchCPUs() * 100_000), Period: new(uint64(100_000))}
	limits.Pids = &specs.LinuxPids{Limit: new(int64(256))}
	text, err := json.Marshal(config)
	require.NoError(u.t, err)
	u.write(dir+"/config.json", string(text))
	return dir
}

// twentyCalls reads, searches, edits and runs commands in the repository at dir,
// and leaves it as it was.
func twentyCalls(dir string) (steps []scripted.Step) {
	for i := range 4 {
		file := filepath.Join(dir, "src", fmt.Sprint(i, ".py"))
		steps = append(steps, scripted.Read(file), scripted.Edit(file, "hello", "goodbye"), scripted.Bash("grep -r goodbye src"),
			scripted.Edit(file, "goodbye", "hello"), scripted.Bash("git status --short"))
	}
	return append(steps, scripted.Say("Done."))
}

func requireTwentyResults(t testing.TB, m *scripted.Model) {
	results := m.Last().Results
	require.Len(t, results, 20)
	require.Contains(t, results[17].Text, "src/3.py:print('goodbye')")
}

// BenchmarkAgentRun compares a run of 20 tool calls with the same CLI and script
// in a network namespace with no way out, and no other sandbox. The goal is
// oci/bare at most 1.3.
func BenchmarkAgentRun(b *testing.B) {
	u, r := newUser(b).withRepository(), newRace(b)
	model := u.model(twentyCalls("/workspace")...)
	r.add("oci", func() { u.run("run", "--engine=oci", "Do it.").exits(0) })

	l, p, binary := newLab(b, nil), &policy.Policy{}, agentBinary(b, "")
	bareModel, listener := scripted.New(twentyCalls(u.Dir)...), l.listen("127.0.0.1:0")
	l.serve(listener, bareModel)
	r.add("bare", func() {
		cmd := exec.CommandContext(b.Context(), binary, slices.Concat(claude.PrintArgs, claude.Args(p, policy.ModeBypass))...)
		// IS_SANDBOX lets root use that mode.
		cmd.Env = slices.Concat(claude.Env(p), claude.UnattendedEnv(p, false), []string{"IS_SANDBOX=1", "PATH=/usr/bin:/bin",
			"HOME=" + b.TempDir(), "TMPDIR=" + l.Home,
			"ANTHROPIC_BASE_URL=http://" + listener.Addr().String(), "ANTHROPIC_API_KEY=" + modelKey})
		cmd.Dir, cmd.Stdin = u.Dir, strings.NewReader(string(claude.Prompt("Do it.")))
		var output []byte
		require.NoError(b, l.within(func() (err error) { output, err = cmd.CombinedOutput(); return err }), "%s", output)
	})

	r.run(11)
	requireTwentyResults(b, model)
	requireTwentyResults(b, bareModel)
	r.ratio("oci", "bare")
}

var highWater = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakMegabytes reads the peak resident size from a process's status, or gives 0.
func peakMegabytes(status string) float64 {
	match := highWater.FindStringSubmatch(status)
	if match == nil {
		return 0
	}
	kilobytes, _ := strconv.ParseFloat(match[1], 64)
	return kilobytes * 1024 / 1e6
}

// BenchmarkMemory gives the peak resident sizes in the run of 20 tool calls. The
// goals are a runner under 40 MB and a guest under 10 MB.
func BenchmarkMemory(b *testing.B) {
	for _, engine := range engines {
		b.Run(engine, func(b *testing.B) {
			u := newUser(b).withRepository()
			u.Engine = engine
			model := u.model(slices.Insert(twentyCalls("/workspace"), 20, scripted.Bash("cat /proc/1/status"))...)
			u.run("run", "Warm up.").exits(0)
			var runner, guest float64
			for b.Loop() {
				run := u.start("run", "Do it.")
				// The peak in its rusage would count its children's.
				for now := 1.0; now > 0; time.Sleep(2 * time.Millisecond) {
					status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", run.Cmd.Process.Pid))
					now = peakMegabytes(string(status))
					runner = max(runner, now)
				}
				run.wait().exits(0)
				guest = max(guest, peakMegabytes(model.Last().Results[20].Text))
			}
			require.Positive(b, guest)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(runner, "runner-MB")
			b.ReportMetric(guest, "guest-MB")
		})
	}
}
