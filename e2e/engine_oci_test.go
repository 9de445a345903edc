package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A stopped guest does not see the end of its stdin, so it and its runtime outlive the runner.
func TestASandboxThatOutlivesItsRunnerIsEndedByTheNextStart(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.Engine = "oci"
	first := u.start("exec", "sh", "-c", "echo started; sleep 100").await("started")
	bundles := u.Home + "/.local/state/sandboxrun/oci/*"
	pidFiles, _ := filepath.Glob(bundles + "/pid")
	require.Len(t, pidFiles, 1)
	pid, err := strconv.Atoi(strings.TrimSpace(u.read(pidFiles[0])))
	require.NoError(t, err)
	guest, err := os.FindProcess(pid)
	require.NoError(t, err)
	t.Cleanup(func() { _ = guest.Kill() })

	u.sh("true", "-C", t.TempDir()).exits(0)
	require.NoError(t, guest.Signal(syscall.SIGSTOP), "a sweep spares the sandbox of a live runner")
	first.signal(syscall.SIGKILL).wait()

	u.sh("true").exits(0)
	require.ErrorIs(t, guest.Signal(syscall.Signal(0)), os.ErrProcessDone)
	left, _ := filepath.Glob(bundles)
	assert.Empty(t, left)
}

// The leak check stops the program's threads with ptrace, which the filter denies.
func TestSanitizedProgramsRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("main.c", "#include <stdlib.h>\nint main(int n, char **_) { volatile char *p = malloc(1); p[n - 1] = 0; return 0; }\n")
	u.host("gcc", "-fsanitize=address", "-static-libasan", "-o", "address", "main.c")
	i := u.sh("./address && ASAN_OPTIONS=verbosity=0 ./address && echo ran; ./address overflow")
	assert.Equal(t, "ran\n", i.exits(1).Stdout, i.Stderr)
	assert.Contains(t, i.Stderr, "heap-buffer-overflow")
}
