package e2e

import (
	"os/exec"
	"slices"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

func onGVisor(t *testing.T) *user {
	t.Parallel()
	u := newUser(t)
	u.Engine, u.Runtime = "oci", "runsc"
	return u
}

func TestGVisorRunsToolsUnderRules(t *testing.T) {
	u := onGVisor(t)
	u.write(".env", "SECRET=1\n")
	u.write("tests/a.py", "pass\n")
	u.host("git", "init", "--quiet")
	run := u.sh(`set -e
		cat .env; ! touch tests/b 2>/dev/null; echo new >made; ! chmod u+s made 2>/dev/null
		git add made; git status --short made
		python3 -c 'import threading; threading.Thread(target=print, args=["a thread"]).start()'`,
		"--deny", "Read(.env)", "--deny", "Edit(tests/**)").exits(0)
	assert.Equal(t, "A  made\na thread\n", run.Stdout)
	assert.Equal(t, u.host("stat", "--format=%u:%g", "."), u.host("stat", "--format=%u:%g", "made"))
	assert.Equal(t, []string{"made"}, run.result().ChangedFiles)
	assert.Positive(t, run.result().Resources.PeakMemoryBytes)

	report := run.verification()
	assert.Contains(t, report.Sandbox.Kernel, "gVisor")
	u.Runtime = ociRuntime
	usual := u.sh("true", "--deny", "Read(.env)", "--deny", "Edit(tests/**)").exits(0).verification()
	assert.ElementsMatch(t, append(withStatus(usual, verify.Pass), "kernel.gvisor"), withStatus(report, verify.Pass),
		"no probe may be left out")
}

func TestGVisorRunsTheAgent(t *testing.T) {
	u := onGVisor(t)
	u.model(scripted.Bash("echo hi >made"), scripted.Say("Done."))
	u.run("run", "--pids=1024", "Do it.").ends(record.Success)
	assert.Equal(t, "hi\n", u.read("made"))
}

// Both end the whole sandbox with SIGKILL. Only the cgroup tells them apart.
func TestGVisorTellsOutOfMemoryFromAKill(t *testing.T) {
	u := onGVisor(t)
	u.sh(`python3 -c 'bytes([1]) * (400 << 20)'`, "--memory=200m").ends(record.OutOfMemory)
	assert.NotEqual(t, record.OutOfMemory, u.sh("kill -9 1; sleep 1").result().Status)
}

// The rows are for the evidence and the judges that differ under gVisor. It sets
// no limit from the bundle, and always has no_new_privs and an empty /sys/firmware.
func TestWeakenedGVisorIsRefused(t *testing.T) {
	t.Parallel()
	runsc, err := exec.LookPath("runsc")
	require.NoError(t, err)
	same := []string{"root", "a capability", "seccomp off", "another file as the mask", "HOME from the host"}
	rows := append(slices.DeleteFunc(bundleRows(), func(row bundleRow) bool { return !slices.Contains(same, row.name) }),
		bundleRow{"runc in its place", "kernel.engine", func(b *bundle) { b.runtime = runtimePath(t) }},
		bundleRow{"no cgroup", "limits.memory limits.cpu limits.pids limits.swap limits.host-view", func(b *bundle) {
			b.flags = "--ignore-cgroups"
		}},
		bundleRow{"host network", "network.namespace network.host-port", func(b *bundle) {
			b.share(specs.NetworkNamespace)
			b.flags = "--network=host"
		}},
		bundleRow{"root in gVisor's kernel", "filesystem.kernel-read-only kernel.guest-sealed", func(b *bundle) {
			b.Process.User = specs.User{}
			b.grant("CAP_SYS_PTRACE")
		}},
		bundleRow{"firmware", "filesystem.kernel-masked", func(b *bundle) { b.bind(b.directory("table"), "/sys/firmware", "ro") }},
	)
	runBundleMatrix(t, runsc, rows)
}
