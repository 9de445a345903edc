package e2e

import (
	"os"
	"runtime"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/system"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

// These tests have a relay make the real daemon look like one that is not at hand.

func TestACopyGoesToAVolumeUnderSELinux(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("a", "old\n")
	var sources []string
	u.behind(&liar{
		t:        t,
		describe: func(info *system.Info) { info.SecurityOptions = append(info.SecurityOptions, "name=selinux") },
		edit: func(r *container.CreateRequest) {
			assert.Empty(t, r.HostConfig.Binds, "only these can ask for a label")
			for _, m := range r.HostConfig.Mounts {
				if m.Source != "" {
					sources = append(sources, m.Source)
				}
			}
		},
	})
	assert.Equal(t, []string{"b"}, u.sh("cp a b", "--copy", "--deny=Edit(a)").exits(0).result().ChangedFiles)
	require.NotEmpty(t, sources)
	for _, source := range sources {
		assert.Contains(t, source, "/_data/")
	}
}

func TestAWorkdirThatShowsAsRootsIsJudgedByTheWriteOnDockerDesktop(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, system string
		mode         os.FileMode
		works        bool
	}{
		{"writable", "Docker Desktop", 0o777, true},
		{"not writable", "Docker Desktop", 0o755, false},
		{"writable, on a local daemon", "Debian", 0o777, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.onHost("put a" + firstCommit + "chown -R 4321:4321 .")
			u.behind(&liar{
				t:        t,
				describe: func(info *system.Info) { info.OperatingSystem = c.system },
				edit: func(*container.CreateRequest) {
					assert.NoError(t, os.Chown(u.Dir, 0, 0))
					assert.NoError(t, os.Chmod(u.Dir, c.mode))
				},
			})
			i := u.sh("touch ran; git status --porcelain")
			if c.works {
				assert.Equal(t, "?? ran\n", i.exits(0).Stdout)
			} else {
				u.requireRefused(i, "filesystem.owner")
			}
		})
	}
}

// As in a dev container: the runner and socat share a PID namespace, and the daemon is outside.
func TestAProxyInOurNamespaceIsNoLocalDaemon(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.Engine = "docker"
	const devContainer = `set -- unshare --pid --fork --mount-proc sh -c '
		socat UNIX-LISTEN:proxy.sock,fork "UNIX-CONNECT:${DOCKER_HOST#unix://}" &
		until [ -S proxy.sock ]; do sleep 0.01; done
		DOCKER_HOST=unix://proxy.sock "$@"' - "$@"; cd ..`
	i := u.inOwnMounts(devContainer, "exec", "-C", u.Dir, "--copy", "touch", "made")
	assert.Equal(t, []string{"made"}, i.exits(0).result().ChangedFiles)
	assert.NotContains(t, withStatus(i.verification(), verify.Pass), "limits.host-view")

	u.behindLiar(t, honestly)
	local := u.sh("true").exits(0)
	assert.Contains(t, withStatus(local.verification(), verify.Pass), "limits.host-view", "a proxy to a local daemon")
}

func TestTheCLIIsFetchedForTheDaemonsCPU(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.model()
	u.ownCache()
	other := map[string][2]string{"amd64": {"aarch64", "linux-arm64"}, "arm64": {"x86_64", "linux-x64"}}[runtime.GOARCH]
	u.behind(&liar{t: t, edit: honestly, describe: func(info *system.Info) { info.Architecture = other[0] }})
	require.NoError(t, os.Chmod(u.write(u.Home+"/bin/npm", "#!/bin/sh\nexit 1\n"), 0o755))
	u.Env = append(u.Env, "PATH="+u.Home+"/bin:"+os.Getenv("PATH"))
	assert.Contains(t, u.run("run", "Go.").ends(record.Refused).Stderr, "claude-code-"+other[1])
}

func TestDockerFromTheSnapIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.behind(&liar{
		t:        t,
		describe: func(info *system.Info) { info.DockerRootDir = "/var/snap/docker/common/var-lib-docker" },
		edit: func(r *container.CreateRequest) {
			r.Entrypoint = []string{"sh", "-c", "echo 'exec /.sandboxrun/guest: operation not permitted' >&2; exit 255"}
		},
	})
	assert.Contains(t, u.sh("true").ends(record.Refused).Stderr, "Docker from the snap")
}
