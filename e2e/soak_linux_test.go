package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// soak is many starts on one workdir, of which three in four are killed.
type soak struct {
	*user
	// timeout is in the command line of each guest, and of no other test's.
	timeout time.Duration
	// bundles lists each bundle that the runtime was given.
	bundles string
	// lifetime is how long the last whole run took.
	lifetime atomic.Int64

	mu      sync.Mutex
	runners []string
}

// E2E_SOAK is the number of starts. 'make soak' sets it to 500.
func TestSoak(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		starts, err := strconv.Atoi(cmp.Or(os.Getenv("E2E_SOAK"), map[string]string{"oci": "48"}[u.Engine], "16"))
		require.NoError(t, err)
		s := newSoak(u)
		var all errgroup.Group
		var killed atomic.Int64
		all.SetLimit(16)
		for n := range starts {
			run := s.command("exec", "--timeout", s.timeout.String(), "--deny", "Read(.env)", "--",
				"sh", "-c", `touch ~/file; sleep 600 & echo ran`)
			all.Go(func() error {
				if s.once(run, n) {
					killed.Add(1)
				}
				return nil
			})
		}
		_ = all.Wait()
		t.Logf("%d starts, %d of them killed", starts, killed.Load())
		require.Positive(t, killed.Load())

		// Processes end by themselves. Files wait for the next start.
		require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Empty(c, s.processes()) }, deadline, 50*time.Millisecond)
		s.sh("true").exits(0)
		s.requireNothingLeft()
	})
}

func newSoak(u *user) *soak {
	s := &soak{user: u, timeout: deadline + rand.N(time.Second), bundles: u.write(u.Home+"/bundles", "")}
	u.write(".env", "SECRET=1\n")
	u.host("git", "init", "--quiet")
	if u.Engine == "oci" {
		script := fmt.Sprintf("#!/bin/sh\necho \"$PWD\" >>'%s'\nexec %s \"$@\"\n", s.bundles, runtimePath(u.t))
		u.Runtime = u.Home + "/runtime"
		u.host("install", u.write(u.Home+"/script", script), u.Runtime)
	}
	began := time.Now()
	u.sh("true", "--deny", "Read(.env)").exits(0)
	s.lifetime.Store(int64(4 * time.Since(began)))
	return s
}

// once reports whether its kill came before the run's end.
func (s *soak) once(run *invocation, n int) (killed bool) {
	began := time.Now()
	if !assert.NoError(s.t, run.Cmd.Start()) {
		return false
	}
	runner := run.Cmd.Process
	s.mu.Lock()
	s.runners = append(s.runners, strconv.Itoa(runner.Pid))
	s.mu.Unlock()
	if n%4 != 0 {
		defer time.AfterFunc(rand.N(time.Duration(s.lifetime.Load())), func() {
			victims := []*os.Process{runner}
			if n%4 == 3 { // as a CI job's end does
				victims = append(victims, childrenOf(runner)...)
			}
			for _, victim := range victims {
				_ = victim.Kill()
			}
		}).Stop()
	}
	if run.wait().Code == -1 {
		return true
	}
	s.lifetime.Store(int64(time.Since(began)))
	assert.Equal(s.t, 0, run.Code, run.Stderr)
	assert.Equal(s.t, "ran\n", run.Stdout)
	return false
}

// childrenOf returns handles that cannot come to name other processes.
func childrenOf(parent *os.Process) (children []*os.Process) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", parent.Pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(text)) {
			pid, _ := strconv.Atoi(field)
			child, _ := os.FindProcess(pid)
			status, _ := os.ReadFile("/proc/" + field + "/status")
			if strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent.Pid)) && parent.Signal(syscall.Signal(0)) == nil {
				children = append(children, child)
			}
		}
	}
	return children
}

// base is in the path of all that belongs to the test's user.
func (s *soak) base() string { return filepath.Base(filepath.Dir(filepath.Dir(s.Dir))) }

// processes finds guests by their arguments, and runtimes and helpers by their paths or directories.
func (s *soak) processes() (found []string) {
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range all {
		args, _ := os.ReadFile(process + "/cmdline")
		dir, _ := os.Readlink(process + "/cwd")
		if text := string(args) + " in " + dir; strings.Contains(text, s.timeout.String()) || strings.Contains(text, s.base()) {
			found = append(found, process+": "+text)
		}
	}
	return found
}

func (s *soak) requireNothingLeft() {
	assert.Empty(s.t, s.processes())
	assert.NotContains(s.t, s.read("/proc/self/mountinfo"), s.base())
	left := func(pattern string) []string { paths, _ := filepath.Glob(pattern); return paths }
	assert.Empty(s.t, left(s.Dir+"/"+evidence.NoncePrefix+"*"))
	// The notes by which `runs list` knows of a run are records, which `runs prune` removes.
	isNote := func(path string) bool { return filepath.Base(filepath.Dir(path)) == "started" }
	assert.Empty(s.t, slices.DeleteFunc(left(s.Home+"/.local/state/sandboxrun/*/*"), isNote))

	if s.Engine == "oci" {
		bundles := strings.Fields(s.read(s.bundles))
		require.NotEmpty(s.t, bundles)
		_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry os.DirEntry, _ error) error {
			if _, id, ours := strings.Cut(entry.Name(), "sandboxrun-"); ours && entry.IsDir() {
				id = strings.TrimSuffix(id, ".scope")
				assert.False(s.t, slices.ContainsFunc(bundles, func(b string) bool { return strings.HasSuffix(b, id) }), path)
			}
			return nil
		})
		return
	}
	// The daemon may still be at work on a killed runner's request.
	require.EventuallyWithT(s.t, func(c *assert.CollectT) {
		for owner := range strings.Lines(s.host("docker", "ps", "--all", `--format={{.Label "sandboxrun.owner"}}`)) {
			pid, _, _ := strings.Cut(owner, " ")
			assert.NotContains(c, s.runners, pid)
		}
	}, deadline, 200*time.Millisecond)
}
