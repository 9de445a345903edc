package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

func TestDefaultEngineIsDockerElseOCI(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.Engine = ""
	assert.Equal(t, "docker", u.sh("true").exits(0).verification().Sandbox.Engine)

	u.Env = append(u.Env, "DOCKER_HOST=unix://"+u.Home+"/none.sock")
	assert.Equal(t, "oci", u.sh("true").exits(0).verification().Sandbox.Engine)
	assert.Contains(t, u.sh("touch ran", "--engine", "docker").ends(record.Refused).Stderr, "no Docker daemon answers")
	neither := u.sh("touch ran", "--runtime", "crun2").ends(record.Refused)
	assert.Regexp(t, `(?s)docker: no Docker daemon.*oci: .*crun2 is not installed`, neither.Stderr)
	assert.NoFileExists(t, u.path("ran"))
}

func TestUnusableRuntimeIsRefused(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.Engine = "oci"
	causes := map[string]string{
		u.Home + "/none":                      "give --runtime the path",
		u.write(u.Home+"/text", "no program"): "permission denied",
		"cat":                                 "is not runc, crun or runsc",
	}
	if _, err := os.Stat("/sys/fs/cgroup/unified/cgroup.controllers"); err == nil {
		_, err := exec.LookPath("crun")
		require.NoError(t, err)
		causes["crun"] = "use --runtime runc"
	}
	for runtime, cause := range causes {
		assert.Contains(t, u.sh("touch ran", "--runtime", runtime).ends(record.Refused).Stderr, cause)
	}
	assert.NoFileExists(t, u.path("ran"))
}

func TestResultShowsUsage(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		const work = `python3 -c 'import time
held = bytes([1]) * (100 << 20)
while time.process_time() < 0.3: pass'`
		used := u.sh(work).exits(0).result().Resources
		assert.GreaterOrEqual(t, used.PeakMemoryBytes, int64(100<<20))
		assert.Less(t, used.PeakMemoryBytes, int64(400<<20))
		assert.GreaterOrEqual(t, used.CPUTimeMS, int64(300))
		assert.Zero(t, used.OOMKills)
	})
}

func TestGVisorNeedsTheOCIEngine(t *testing.T) {
	t.Parallel()
	refused := newUser(t).sh("true", "--engine", "docker", "--runtime", "runsc").ends(record.Refused)
	assert.Contains(t, refused.Stderr, "use --engine oci --runtime runsc")
}

// No cgroup is delegated to nobody, on either version.
func TestOCIWithoutRootOrACgroupIsRefused(t *testing.T) {
	t.Parallel()
	const nobody = 65534
	u := newUser(t)
	base := filepath.Dir(filepath.Dir(u.Dir))
	u.Engine, u.Env = "oci", append(u.Env, "XDG_CACHE_HOME="+base+"/cache")
	u.host("cp", program, base+"/program")
	causes := map[string]string{"runc": "only root can set limits|is delegated to this user", "runsc": "only as root"}
	for runtime, cause := range causes {
		i := u.command("exec", "--runtime", runtime, "--", "touch", "ran")
		u.host("chown", "-R", fmt.Sprint(nobody), base)
		i.Cmd.Path = base + "/program"
		i.Cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		require.NoError(t, i.Cmd.Start())
		assert.Regexp(t, cause, i.wait().ends(record.Refused).Stderr)
	}
	assert.NoFileExists(t, u.path("ran"))
}

func TestAStrictUmaskIsNoObstacle(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		i := u.command("exec", "--", "echo", "ran")
		i.Cmd.Path = "/bin/sh"
		i.Cmd.Args = append([]string{"sh", "-c", `umask 077 && exec "$@"`, "sh"}, i.Cmd.Args...)
		require.NoError(t, i.Cmd.Start())
		assert.Equal(t, "ran\n", i.wait().exits(0).Stdout)
	})
}
