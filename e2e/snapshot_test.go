package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

const snapshotLimits = "limits: {memory: 1GiB, pids: 256, timeout: 2m}\n"

// stampSetup leaves a value that is new each time, in the workdir and in HOME.
const stampSetup = `test ! -e deps/own && test ! -e planted.log && echo installing && mkdir -p deps/pkg ~/.aws && ` +
	`cat /proc/sys/kernel/random/uuid | tee deps/pkg/stamp ~/stamp ~/.aws/config >deps/pkg/key.pem`

// cachedProject makes a repository, and returns the flag of a policy with this cached set-up.
func (u *user) cachedProject(setup, more string) string {
	u.write(".gitignore", "deps\n*.log\n")
	u.write("lock", "1")
	u.host("sh", "-c", "git init -q && git add -A && git -c user.name=A -c user.email=a@example.invalid commit -qm first")
	u.t.Cleanup(func() {
		for _, dir := range u.snapshots() {
			_ = os.RemoveAll(dir)
		}
	})
	return u.policy(snapshotLimits + "setup:\n  cache: [lock]\n  run: |\n    " + setup + "\n" + more)
}

// snapshots returns those of the user's workdir.
func (u *user) snapshots() (dirs []string) {
	files, _ := filepath.Glob(filepath.Join(cache, "sandboxrun/snapshot/v1/*/workdir"))
	for _, file := range files {
		if workdir, _ := os.ReadFile(file); string(workdir) == u.Dir {
			dirs = append(dirs, filepath.Dir(file))
		}
	}
	return dirs
}

func (u *user) hasOverlays() bool { return strings.Contains(u.read("/proc/mounts"), u.Home) }

func TestASnapshotStandsInForTheSetUp(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		policy := u.cachedProject(stampSetup, "permissions: {deny: ['Read(*.pem)']}\n")
		u.write("deps/own", "the user's")
		u.write("planted.log", "")
		const script = `test ! -e deps/own && test ! -s deps/pkg/key.pem && cmp ~/stamp deps/pkg/stamp && cat ~/stamp &&
			echo spoilt | tee ~/stamp deps/pkg/stamp deps/new >>edited`

		first := u.sh(script, policy).exits(0)
		assert.Contains(t, first.Stderr, "| installing")
		assert.False(t, first.result().Setup.Cached)
		for _, flag := range u.copyFlags() {
			again := u.sh(script, policy, flag).exits(0)
			assert.Equal(t, first.Stdout, again.Stdout, flag)
			assert.NotContains(t, again.Stderr, "installing")
			assert.True(t, again.result().Setup.Cached)
			assert.Equal(t, []string{"edited"}, again.result().ChangedFiles)
			assert.Empty(t, again.result().Warnings)
			assert.Equal(t, u.cluster == nil, strings.Contains(strings.Join(again.verification().Notes, "\n"), "under an overlay"))
		}
		assert.Equal(t, "own\n", u.host("ls", "deps"))

		assert.NotEqual(t, first.Stdout, u.sh(script, policy, "--no-cache").exits(0).Stdout)
		assert.Len(t, u.snapshots(), 1)
		assert.False(t, u.hasOverlays())
	})
}

func TestConcurrentRunsShareOneSetUpAndAKillLeavesNothing(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	policy := u.cachedProject(stampSetup+" && sleep 1", "")
	killed := u.start("exec", policy, "--", "true").await("installing").signal(syscall.SIGKILL).wait()
	require.NotZero(t, killed.Code)
	assert.Empty(t, u.snapshots())

	short := u.start("exec", policy, "--", "cat", "deps/pkg/stamp")
	long := u.start("exec", policy, "--", "sh", "-c",
		"until test -e go; do sleep 0.05; done; cat deps/pkg/stamp; echo waits; sleep 100")
	short.wait().exits(0)
	u.write("go", "")
	long.await("waits").signal(syscall.SIGKILL).wait()
	assert.Equal(t, short.Stdout+"waits\n", long.Stdout)
	assert.Equal(t, 1, strings.Count(short.Stderr+long.Stderr, "| installing"))
	assert.Eventually(t, func() bool { return !u.hasOverlays() }, deadline, 10*time.Millisecond)

	u.sh("true").exits(0)
	assert.NoDirExists(t, u.path("deps"))
}

func TestSomeSetUpsLeaveNoSnapshot(t *testing.T) {
	t.Parallel()
	const token = "a-token-of-some-length"
	for name, c := range map[string]struct {
		setup  string
		status record.Status
		says   string
	}{
		"failed":  {"mkdir deps; echo broken; exit 3", record.SetupFailed, "exited with code 3:\nbroken"},
		"secret":  {"echo $MY_TOKEN; echo $MY_TOKEN >~/.npmrc", record.SetupFailed, "secret on disk, in ~/.npmrc"},
		"denied":  {"echo A=1 >.env", record.PolicyViolation, "it was setup.run that broke a rule"},
		"tracked": {"echo 2 >lock", record.Success, "git does not ignore (lock)"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.Env = append(u.Env, "MY_TOKEN="+token)
			run := u.sh("grep 2 lock", u.cachedProject(c.setup, "  env: {pass: [MY_TOKEN]}\npermissions: {deny: ['Read(.env)']}\n"))
			assert.Equal(t, c.status, run.result().Status)
			assert.Contains(t, run.Stderr, c.says)
			assert.NotContains(t, run.Stderr, token)
			assert.Empty(t, u.snapshots())
			assert.NoDirExists(t, u.path("deps"))
		})
	}
}

func TestASnapshotIsOfOneImage(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	policy := u.cachedProject(stampSetup, "")
	u.sh("true", policy).exits(0)
	index := filepath.Join(u.snapshots()[0], "index")
	digest := u.sh("true", policy).exits(0).verification().Sandbox.ImageDigest
	u.write(index, strings.Replace(u.read(index), digest, strings.ToUpper(digest), 1))

	assert.False(t, u.sh("test -s deps/pkg/stamp", policy).exits(0).result().Setup.Cached)
	assert.Len(t, u.snapshots(), 1)
}

func TestABatchTakesARunsSnapshot(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	policy := u.cachedProject(stampSetup, "")
	stamp := u.sh("cat ~/stamp", policy).exits(0).Stdout
	m := u.model(scripted.Bash("cat ~/stamp deps/pkg/stamp; rm -r deps && echo x >made"))
	batch := u.run("batch", policy, "--mode=bypassPermissions", "--out=out", u.tasks("id: a, prompt: First.")).exits(0)
	assert.NotContains(t, batch.Stderr, "installing")
	assert.Equal(t, strings.Fields(stamp+stamp), strings.Fields(conversations(m, "First.")[0].Results[0].Text))
	result, err := record.ReadResult(u.path("out/a"))
	require.NoError(t, err)
	assert.True(t, result.Setup.Cached)
	assert.Equal(t, []string{"made"}, result.ChangedFiles)

	// A cache with only the snapshots is quick to measure.
	pruner := *u
	pruner.Env = append(slices.Clone(u.Env), "XDG_CACHE_HOME="+u.Home)
	u.host("sh", "-c", `mkdir ~/sandboxrun && ln -s "$XDG_CACHE_HOME/sandboxrun/snapshot" ~/sandboxrun`)
	assert.Contains(t, pruner.run("image", "prune", "--engine=oci", "--dry-run").exits(0).Stdout, u.Dir)
	live := u.start("exec", policy, "--", "sh", "-c", "echo waits; sleep 100").await("waits")
	assert.NotContains(t, pruner.run("image", "prune", "--engine=oci", "--dry-run").exits(0).Stdout, u.Dir)
	live.signal(syscall.SIGINT).wait()
}
