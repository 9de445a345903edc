package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/verify"
)

func TestWhatIsMissingIsNamedAndNothingRuns(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ flags, env, says string }{
		"daemon":         {"--engine docker", "DOCKER_HOST=unix:///nonexistent", "apt install docker.io"},
		"docker runtime": {"--engine docker --runtime nothing", "A=1", `no runtime "nothing"`},
		"oci runtime":    {"--engine oci --runtime nothing", "A=1", "not installed: give --runtime runc"},
		"any engine":     {"--engine= --runtime nothing", "DOCKER_HOST=unix:///nonexistent", "install"},
		"docker image":   {"--engine docker --image rootfs:/nonexistent", "A=1", "/nonexistent"},
		"oci image":      {"--engine oci --image rootfs:/nonexistent", "A=1", "/nonexistent"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.Env = append(u.Env, c.env)
			i := u.sh("touch ran", strings.Fields(c.flags)...).exits(125)
			assert.Contains(t, i.Stderr, c.says)
			assert.NoFileExists(t, u.path("ran"))
			assert.Equal(t, record.Refused, i.result().Status)
			assert.Equal(t, verify.Fail, i.verification().Verdict)
		})
	}
}

// By then the workdir is marked and mapped, and the container is made.
func TestStartThatFailsHalfWayLeavesNothing(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	liar := u.behindLiar(t, func(r *container.CreateRequest) { r.Entrypoint[0] = "/nonexistent" })
	assert.Contains(t, u.sh("touch ran", "--copy").exits(125).Stderr, "did not start")
	require.Len(t, liar.containers(), 1)
	assert.Error(t, exec.Command("docker", "container", "inspect", liar.containers()[0]).Run())
	assert.Empty(t, u.host("ls", "-A"))
	u.requireNoMountLeft()
}

func (u *user) requireNoMountLeft() {
	u.t.Helper()
	require.EventuallyWithT(u.t, func(t *assert.CollectT) {
		mounts, err := os.ReadFile("/proc/self/mountinfo")
		require.NoError(t, err)
		assert.NotContains(t, string(mounts), filepath.Base(filepath.Dir(filepath.Dir(u.Dir))))
	}, deadline, 20*time.Millisecond)
}

func TestKilledRunnerLeavesNoContainerMountOrVolume(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	liar := u.behindLiar(t, honestly)
	i := u.start("exec", "--", "sh", "-c", "echo ready; sleep 600").await("ready")
	id := liar.containers()[0]
	direct := func(args ...string) (string, error) {
		output, err := exec.Command("docker", args...).Output()
		return string(output), err
	}
	volumes, err := direct("inspect", "--format={{range .Mounts}}{{.Name}} {{end}}", id)
	require.NoError(t, err)
	require.NotEmpty(t, strings.Fields(volumes))

	i.signal(syscall.SIGKILL).wait()
	for _, name := range append(strings.Fields(volumes), id) {
		require.Eventually(t, func() bool { _, err := direct("inspect", name); return err != nil }, deadline, 50*time.Millisecond, name)
	}
	u.requireNoMountLeft()
}

func TestNextStartSweepsTheFilesOfAKilledOne(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	mark := u.write(evidence.NoncePrefix+disk.Nonce(), "x")
	canary := u.write("/tmp/"+disk.TempPrefix+disk.Nonce(), "x")
	i := u.sh("ls -A").exits(0)
	assert.Empty(t, i.Stdout)
	assert.Empty(t, i.result().ChangedFiles)
	assert.NoFileExists(t, mark)
	assert.NoFileExists(t, canary)
}

// All share one workdir, so that they would clash if they could.
func TestSixteenAtOnceAreAllAccepted(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.write(".env", "A=1\n")
		var all []*invocation
		for n := range 16 {
			all = append(all, u.start("exec", "--deny", "Read(.env)", "--", "touch", fmt.Sprint("file", n)))
		}
		for n, i := range all {
			changed := i.wait().exits(0).result().ChangedFiles
			assert.Contains(t, changed, fmt.Sprint("file", n))
			assert.NotContains(t, strings.Join(changed, " "), evidence.NoncePrefix)
		}
	})
}
