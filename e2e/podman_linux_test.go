package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/verify"
)

const nobody = 65534

// usePodman starts a private Podman service as uid, and makes it the user's
// daemon. As on Fedora, its mounts.conf gives each container a secret, and
// also the other targets. It returns the flag that names a small image.
func (u *user) usePodman(uid int, targets ...string) (image string) {
	dir, err := os.MkdirTemp("", "podman-") // short, for the sockets in it
	require.NoError(u.t, err)
	u.t.Cleanup(func() { assert.NoError(u.t, os.RemoveAll(dir)) })
	settings := u.write(dir+"/containers.conf", fmt.Sprintf(`[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "%[1]s/tmp"
image_copy_tmp_dir = "%[1]s"
[network]
network_config_dir = "%[1]s/networks"
`, dir))
	u.write(dir+"/secrets/key", "fake\n")
	mounts := ""
	for _, target := range append(targets, "/run/secrets") {
		mounts += dir + "/secrets:" + target + "\n"
	}
	ranges := u.write(dir+"/subids", "nobody:200000:65536\n")
	require.NoError(u.t, os.Chown(dir, uid, uid))

	// A user who is not root gets subordinate ids in a mount namespace, not on this machine.
	launcher := []string{"env"}
	if uid != 0 {
		launcher = []string{
			"unshare", "--mount", "sh", "-ec", `mount --bind "$0" /etc/subuid; mount --bind "$0" /etc/subgid; exec "$@"`, ranges,
			"setpriv", "--clear-groups", fmt.Sprint("--reuid=", uid), fmt.Sprint("--regid=", uid),
		}
	}
	socket, log := dir+"/socket", text.NewHead(1<<14)
	args := slices.Concat(launcher, []string{
		"podman", "--root", dir + "/root", "--runroot", dir + "/run", "--storage-driver=vfs",
		"--default-mounts-file", u.write(dir+"/mounts.conf", mounts), "system", "service", "--time=600", "unix://" + socket,
	})
	service := exec.Command(args[0], args[1:]...)
	service.Env = []string{"PATH=/usr/sbin:/usr/bin", "HOME=" + dir, "XDG_RUNTIME_DIR=" + dir, "CONTAINERS_CONF=" + settings}
	service.Dir, service.Stderr, service.WaitDelay = dir, log, time.Second
	service.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(u.t, service.Start())
	u.t.Cleanup(func() {
		_ = syscall.Kill(-service.Process.Pid, syscall.SIGTERM)
		_ = service.Wait()
		// Without root it leaves a process that holds its user namespace.
		for _, file := range []string{"/tmp/pause.pid", "/libpod/tmp/pause.pid"} {
			text, _ := os.ReadFile(dir + file)
			if pid, err := strconv.Atoi(string(text)); err == nil && pid > 1 {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	})
	require.Eventually(u.t, func() bool {
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	}, deadline, 50*time.Millisecond, "Podman did not start: %s", log)
	u.Engine, u.Env = "docker", append(u.Env, "DOCKER_HOST=unix://"+socket)
	return "--image=rootfs:" + u.tinyRoot("podman")
}

func TestPodmanAsRoot(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	image := u.usePodman(0)
	u.write(".env", "SECRET=1\n")
	port := serveTCP(t, greet)
	i := u.sh(fmt.Sprintf("cat .env; busybox nc localhost %d >made; ls /run/secrets; cat /mark", port),
		image, "--deny=Read(.env)", fmt.Sprint("--allow-host=localhost:", port))
	assert.Equal(t, "podman", strings.TrimSpace(i.exits(0).Stdout))
	assert.Equal(t, []string{"made"}, i.result().ChangedFiles)
	assert.Equal(t, "hello\n", u.read("made"))
	assert.Contains(t, i.verification().Sandbox.EngineVersion, "podman")

	shipped := u.inOwnMounts(elsewhere+"put a", "exec", image, "--copy", "--deny=Read(.env)", "sh", "-c", "cat a >b")
	assert.Contains(t, shipped.exits(0).Stderr, "sending it the copy")
	assert.Equal(t, []string{"b"}, shipped.result().ChangedFiles)

	// Podman does not say that the container ends with its first client, so try it.
	u.start("exec", image, "--", "sh", "-c", "echo started; sleep 600").await("started").signal(syscall.SIGKILL).wait()
	require.Eventually(t, func() bool {
		return u.host("docker", "ps", "--all", "--quiet")+u.host("docker", "volume", "ls", "--quiet") == ""
	}, deadline, 500*time.Millisecond, "the container or its HOME outlived the runner")
}

func TestPodmansOtherDefaultMountsAreRefused(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	i := u.sh("touch ran", u.usePodman(0, "/etc/credentials"))
	u.requireRefused(i, "filesystem.mounts")
	assert.Contains(t, i.Stderr, "mounts.conf")
}

// With no cgroup of its own to give, as always on cgroup v1, Podman runs the
// container without its limits and reports success.
func TestRootlessPodmanWithoutLimitsIsRefused(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	image := u.usePodman(nobody)
	// The service must be able to read the workdir, the run's directory and the seccomp profile.
	base := filepath.Dir(filepath.Dir(u.Dir))
	u.host("sh", "-ec", `mkdir -p "$0/cache/sandboxrun"; cp -r "$1/sandboxrun/guest" "$0/cache/sandboxrun"; cp "$2" "$0/program"
		chown -R 65534:65534 "$0"`, base, cache, program)
	u.Env = append(u.Env, "XDG_CACHE_HOME="+base+"/cache")
	i := u.command("exec", image, "--", "touch", "ran")
	require.NoError(t, os.Chown(filepath.Dir(i.Out), nobody, nobody))
	i.Cmd.Path, i.Cmd.SysProcAttr = base+"/program", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	require.NoError(t, i.Cmd.Start())
	i.wait().ends(record.Refused)
	assert.NoFileExists(t, u.path("ran"))
	assert.Subset(t, withStatus(i.verification(), verify.Fail, verify.Inconclusive),
		[]string{"limits.memory", "limits.cpu", "limits.pids"}, i.Stderr)
	assert.Contains(t, withStatus(i.verification(), verify.Pass), "filesystem.owner")
	assert.Contains(t, i.Stderr, "the engine dropped the limit")
}

func TestVMScriptRefusesAnyOtherMachine(t *testing.T) {
	t.Parallel()
	script, err := os.ReadFile("../scripts/vm/inside")
	require.NoError(t, err)
	cmd := exec.Command("bash", "-c", string(script))
	// As a user who could change nothing, should the guard ever fail.
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	output, _ := cmd.CombinedOutput()
	assert.Equal(t, 2, cmd.ProcessState.ExitCode())
	assert.Equal(t, "This runs only in the virtual machine of 'make test-vm'.\n", string(output))
}
