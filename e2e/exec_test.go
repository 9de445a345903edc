package e2e

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

func TestExecPassesEverythingThrough(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		data := make([]byte, 3<<20)
		_, _ = rand.Read(data)
		u.Stdin = strings.NewReader(string(data))
		i := u.run("exec", "--", "sh", "-c", `cat; printf '[%s]' "$@" >&2; exit 42`, "sh", "two words", "", "\xff$HOME").exits(42)
		assert.True(t, i.Stdout == string(data), "stdout is not stdin") //nolint:testifylint // A diff would be megabytes.
		assert.Equal(t, "[two words][][\xff$HOME]", i.Stderr)
		assert.Equal(t, 42, *i.result().ExitCode)
		assert.Equal(t, verify.Pass, i.verification().Verdict)

		assert.Contains(t, u.run("exec", "--", "no-such-program").exits(127).Stderr, "no-such-program")
	})
}

func TestWhatACommandSees(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.Env = append(u.Env, "HOST_ONLY=1", "PASSED=2", "ANTHROPIC_API_KEY=fake-key-of-the-host")
		outside := u.write(u.Home+"/private", "x")
		i := u.sh(`set -e
			pwd; id -un; echo "$HOST_ONLY,$PASSED,$SET,$ANTHROPIC_API_KEY"
			test ! -e `+outside+`
			if touch /usr/x 2>/dev/null; then exit 1; fi
			cp /bin/echo /tmp/built && /tmp/built ran from tmp
			mkdir made && echo new >made/file
			if chmod u+s made/file 2>/dev/null; then exit 1; fi`, "--env", "PASSED", "--env", "SET=3").exits(0)
		assert.Equal(t, "/workspace\nsandbox\n,2,3,\nran from tmp\n", i.Stdout)
		assert.Equal(t, []string{"made/file"}, i.result().ChangedFiles)
		u.keep(i)
		assert.Equal(t, owner(t, u.Dir), owner(t, u.path("made/file")))
		entries, err := os.ReadDir(u.Dir)
		require.NoError(t, err)
		assert.Len(t, entries, 1, "only what the command made is in the workdir")
	})
}

func owner(t *testing.T, path string) [2]uint32 {
	var stat syscall.Stat_t
	require.NoError(t, syscall.Lstat(path, &stat))
	return [2]uint32{stat.Uid, stat.Gid}
}

func TestFilesBelongToAnOwnerWhoIsNotTheRunner(t *testing.T) {
	t.Parallel()
	for _, engine := range engines {
		u := newUser(t)
		u.Engine = engine
		require.NoError(t, os.Chown(u.Dir, 4321, 4322))
		assert.Equal(t, "4321\n", u.sh("id -u; touch file").exits(0).Stdout)
		assert.Equal(t, [2]uint32{4321, 4322}, owner(t, u.path("file")))
	}
}

// HOME takes more than /tmp and memory together would hold, and starts empty again.
func TestHomeIsFreshAndOnDisk(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		flag := u.policy("limits: {memory: 128MiB, tmp: 16MiB, pids: 128, timeout: 20m}")
		u.sh("fallocate -l 200M ~/cache", flag).exits(0)
		assert.Empty(t, u.sh("ls -A ~", flag).exits(0).Stdout)
	})
}

func TestExecEndings(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		i := u.sh("sleep 600", "--timeout", "1s").exits(124)
		assert.Equal(t, record.Timeout, i.result().Status)
		assert.Contains(t, i.Stderr, "--timeout")

		i = u.sh(`exec python3 -c 'x = b"x" * (256 << 20)'`, "--memory", "128MiB").exits(137)
		assert.Equal(t, record.OutOfMemory, i.result().Status)
		assert.Regexp(t, `128MiB.*--memory`, i.Stderr)

		i = u.start("exec", "--", "sh", "-c", `trap 'echo bye; exit' INT; touch kept; echo ready; while :; do sleep 0.1; done`)
		i.await("ready").signal(syscall.SIGINT).wait().exits(130)
		assert.Equal(t, "ready\nbye\n", i.Stdout)
		assert.Equal(t, record.Interrupted, i.result().Status)
		assert.Equal(t, []string{"kept"}, i.result().ChangedFiles)
		assert.Contains(t, i.Stderr, "stopped by a signal")

		i = u.start("exec", "--", "sh", "-c", `trap 'echo deaf' INT; echo ready; while :; do sleep 0.1; done`)
		i.await("ready").signal(syscall.SIGTERM).await("deaf").signal(syscall.SIGTERM).wait().exits(130)
		assert.Equal(t, record.Interrupted, i.result().Status)
	})
}

// copyNode returns the script that copies this machine's Node to a directory.
func copyNode(t testing.TB) string {
	script, err := filepath.Abs("testdata/copy-node.sh")
	require.NoError(t, err)
	return script
}

// The host's Go and Node come in through the workdir, since the default image has neither.
func TestToolchainsWorkUnderTheFilter(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.host("sh", "-ec", `mkdir -p go/bin go/pkg
		root=$(go env GOROOT); cp -RL "$root/bin/go" go/bin; cp -RL "$root/pkg/tool" go/pkg; cp -L "$root/VERSION" go
		"$0" js; printf 'go\njs\n' >.gitignore; git init -q`, copyNode(t))
	u.write("p/go.mod", "module p\n")
	u.write("p/p.go", "package p\n\nfunc F() int { return 1 }\n")
	u.write("go/src/unsafe/unsafe.go", "package unsafe\n")
	i := u.sh(`set -e
		(cd ~ && git init -q r && cd r && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m git &&
			git gc -q && git log --format=%s)
		python3 -c 'import multiprocessing as m, socket, subprocess; socket.socketpair(); print(m.Pool(2).map(str, ["python"])[0])'
		js/node -e 'require("net").createServer().listen(0, "127.0.0.1", async function () {
			await require("fs/promises").writeFile("/tmp/n", "node\n")
			process.stdout.write(require("child_process").execSync("cat /tmp/n")); this.close() })'
		cd p && GOROOT=/workspace/go ../go/bin/go build -x ./... 2>&1 | grep -q /compile && echo go`).exits(0)
	assert.Equal(t, "git\npython\nnode\ngo\n", i.Stdout)
}
