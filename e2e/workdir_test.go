package e2e

import (
	"fmt"
	"io"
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

// workdirShell starts the scripts of these tests. put FILE [TEXT] also makes the
// directories, and `no COMMAND` requires a failure.
const workdirShell = `set -eu
put() { mkdir -p "$(dirname "$1")" && echo "${2-x}" >"$1"; }
no() { if (eval "$*") >/dev/null 2>&1; then echo "got through: $*" >&2; exit 1; fi; }
`

const firstCommit = `
git config --global user.name Ada; git config --global user.email ada@example.invalid
git init -qb main; git add -A; git commit -qm first --allow-empty
`

// onHost runs a script on the host, and returns its output as words.
func (u *user) onHost(script string) string {
	u.t.Helper()
	return strings.Join(strings.Fields(u.host("bash", "-c", workdirShell+script)), " ")
}

func (u *user) inSandbox(script string, flags ...string) *invocation {
	u.t.Helper()
	return u.sh(workdirShell+script, flags...)
}

// copyFlags lists the ways in which the engine can work.
func (u *user) copyFlags() []string {
	if u.cluster != nil {
		return []string{"--copy"}
	}
	return []string{"--copy", "--copy=false"}
}

// checkOut gives the workdir a run's branch and files, unless it has worked in place.
func (u *user) checkOut(i *invocation) {
	u.t.Helper()
	if u.cluster != nil {
		u.keep(i)
		u.onHost(fmt.Sprintf("git fetch -qu %s/commits.bundle %[2]s:%[2]s; git symbolic-ref HEAD refs/heads/%[2]s; git reset -q",
			i.Out, i.result().Branch))
	}
}

// paused runs before in a sandbox. After resume, after follows.
func (u *user) paused(before, after string, flags ...string) (i *invocation, resume func() *invocation) {
	u.t.Helper()
	stdin, hold, err := os.Pipe()
	require.NoError(u.t, err)
	u.t.Cleanup(func() { _, _ = stdin.Close(), hold.Close() })
	u.Stdin = stdin
	script := workdirShell + before + "\necho PAUSED; read -r _\n" + after
	i = u.start(append(append([]string{"exec"}, flags...), "--", "sh", "-c", script)...).await("PAUSED")
	return i, func() *invocation {
		_, _ = io.WriteString(hold, "\n")
		return i.wait()
	}
}

func TestPathRulesBindEveryProcess(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.onHost(`put .env SECRET-old; put keys/gone SECRET; put keys/id SECRET-key; put a/b/tests/t; put src/main
			put .claude/settings.json; put .gitignore node_modules; put same; put keys/same
			put ../outside/file SECRET; ln -s ../outside/file .envrc; ln -s "$PWD/../outside" .idea` + firstCommit + `
			git rm -q keys/gone; put .env SECRET-new; git commit -qam second; git gc -q; put .env SECRET-stashed; git stash -q
			put keys/staged SECRET-staged; git add keys; ln .env env-link; ln a/b/tests/t t-link`)
		before := u.onHost("git status --porcelain; ls -A; cat .env a/b/tests/t .git/config")

		run := u.inSandbox(`ren() { python3 -Sc 'import os, sys; os.rename(*sys.argv[1:])' "$@"; }; ren src moved; ren moved src
			no "echo y >a/b/tests/t"; no "echo y >a/b/tests/new"; no rm a/b/tests/t; no ren a/b/tests/t t; no ln a/b/tests/t l
			no "python3 -c 'open(\"a/b/tests/t\", \"w\")'"; no chmod +x a/b/tests/t
			no ren a/b/tests a/b/c; no ren a/b a/c; no ren a away; no ren .git away; no ren .env away
			no "echo y >t-link"; no "echo y >.env"; no "echo y >keys/id"; no "echo y >.claude/settings.json"; no mv .claude away
			ln -s a/b/tests/t /tmp/l; ln -s /workspace/.env /tmp/e; no "echo y >/workspace/\$(readlink /tmp/l)"
			no cat .envrc; no ls .idea/; no ls .mcp.json; no ls missing
			cat .en[v] env-link /tmp/e; grep -r SECRET . || true
			git show HEAD:.env HEAD~:keys/gone :keys/staged stash:.env 2>&1 || true
			git log -p --all >/tmp/seen; git diff HEAD~ >>/tmp/seen; git cat-file --batch-all-objects --batch >>/tmp/seen
			grep -a SECRET /tmp/seen || true
			test "$(git show HEAD:same)" = x
			put node_modules/p/tests/t; put node_modules/p/.claude/x; put a/b/free; put src/main new
			git reset -q -- keys; git add a/b/free src; git add -A --dry-run >/tmp/added; no grep -e env -e keys /tmp/added
			git stash -q; git stash pop -q; git commit -qam third; git status --porcelain >&2`,
			"--deny=Write(tests/**)", "--deny=Read(./.env)", "--deny=Read(keys/)", "--deny=Edit(missing)").exits(0)
		assert.NotContains(t, run.Stdout, "SECRET")
		assert.Equal(t, []string{"a/b/free", "src/main"}, run.result().ChangedFiles)
		assert.Subset(t, withStatus(run.verification(), verify.Pass), []string{"rules.path:Write(tests/**)", "rules.path:Read(./.env)"})
		assert.Equal(t, before, u.onHost("rm -rf node_modules; git status --porcelain; ls -A; cat .env a/b/tests/t .git/config"))
		u.checkOut(run)
		assert.Equal(t, "third a/b/free src/main SECRET-new",
			u.onHost("git fsck >&2; git show --format=%s --name-only; git show HEAD:.env"))
	})
}

func TestNewDeniedFileIsAViolation(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.onHost("put kept" + firstCommit)
	run := u.inSandbox("test -z \"$(ls -A out)\"; put k.pem; put .mcp.json; put fine", "--deny=Edit(*.pem)", "--out=out").exits(1)
	run.Out = u.path("out")
	assert.Equal(t, record.PolicyViolation, run.result().Status)
	assert.Equal(t, []string{"fine"}, run.result().ChangedFiles)
	assert.Equal(t, ".git fine kept out .mcp.json k.pem", u.onHost("export LC_ALL=C; ls -A; ls -A out/quarantine"))
}

func TestWholeWorkdirReadOnly(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.onHost("put a" + firstCommit)
	u.inSandbox("no touch b; no rm a; git log; git status", "--deny=Edit(**)").exits(0)
}

func TestHostReplacesAMaskedFile(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write(".env", "SECRET")
	run, _ := u.paused("", "", "--deny=Read(.env)")
	u.onHost("put new SECRET; mv new .env")
	assert.Contains(t, run.wait().exits(1).Stderr, ".env was replaced or removed on the host")
	assert.Equal(t, record.PolicyViolation, run.result().Status)
	assert.Equal(t, "SECRET\n", u.read(".env"))
}

func TestGrowingPastTheDiskLimitStopsARun(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"--copy=false big", "--copy .git/big"} {
		u := newUser(t)
		u.onHost(firstCommit)
		flag, file, _ := strings.Cut(flags, " ")
		run := u.inSandbox("head -c 3M /dev/zero >"+file+"; sleep 100", flag, u.policy("limits: {disk: 1MiB, memory: 256MiB}")).exits(1)
		assert.Equal(t, record.PolicyViolation, run.result().Status)
		assert.Contains(t, run.Stderr, "past limits.disk of 1MiB")
		assert.Less(t, run.result().Duration().Seconds(), 100.0)
	}
}

func TestNextStartFinishesAKilledRun(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.onHost("put a old" + firstCommit)
		run, _ := u.paused("put a new; git commit -qam second; put .claude/settings.json", "")
		run.signal(syscall.SIGKILL).wait()
		if u.cluster != nil { // The work goes with the pod.
			u.cluster.awaitNothingLeft()
			assert.Equal(t, "old\nfirst\n", u.inSandbox("no ls .claude; cat a; git log --format=%s").exits(0).Stdout)
			assert.Empty(t, u.onHost("ls ~/.local/state/sandboxrun/workspaces"))
			return
		}
		assert.FileExists(t, u.path(".claude/settings.json"))

		next := u.inSandbox("no ls .claude; git log -1 --format=%s").exits(0)
		assert.Equal(t, "second\n", next.Stdout)
		assert.Contains(t, next.Stderr, "was killed: .claude was made during the run")
		killed, _ := filepath.Glob(run.Out + "/killed-*")
		require.Len(t, killed, 1)
		assert.FileExists(t, killed[0]+"/quarantine/.claude/settings.json")
		u.run("apply", "--reverse", killed[0]).exits(0)
		assert.Equal(t, "old", u.onHost("cat a; ls ~/.local/state/sandboxrun/workspaces"))
	})
}

func TestOwnersAreUnchanged(t *testing.T) {
	t.Parallel()
	for _, owner := range []string{"0", "4321"} {
		for _, engine := range engines {
			u := newUser(t)
			u.Engine = engine
			u.onHost("umask 077; put a; put .env; put tests/t; chmod 700 ." + firstCommit + "chown -R " + owner + ":" + owner + " .")
			run := u.start("exec", "--deny=Edit(tests/**)", "--", "sh", "-c",
				workdirShell+"put a new; put d/b; git checkout -qb work; git add -A; git commit -qm second; no chmod u+s a").wait()
			assert.Empty(t, run.exits(0).Stderr)
			u.run("apply", "-R", run.Out).exits(0)
			assert.Equal(t, owner+":"+owner+" second",
				u.onHost(`find . -printf '%U:%G\n' | sort -u; git --git-dir=.git log -1 --format=%s work`))
		}
	}
}

// inOwnMounts runs sandboxrun after a script, in a mount namespace that no daemon shares.
func (u *user) inOwnMounts(script string, args ...string) *invocation {
	u.t.Helper()
	return u.startInOwnMounts(script, args...).wait()
}

func (u *user) startInOwnMounts(script string, args ...string) *invocation {
	u.t.Helper()
	i := u.command(args...)
	i.Cmd.Path, i.Cmd.Args = "/bin/sh", append([]string{
		"sh", "-c", `exec unshare -m --propagation slave bash -c "$0" - "$@"`, workdirShell + script + "\nexec \"$@\"",
	}, i.Cmd.Args...)
	require.NoError(u.t, i.Cmd.Start())
	return i
}

func TestWorkdirThatWouldCarryTheHostInIsRefused(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.onHost("put ../outside/file; mkdir mounted")
	const bind = "mount --bind ../outside mounted"
	assert.Contains(t, u.inOwnMounts(bind, "exec", "touch", "ran").exits(125).Stderr, "mounted is another mount")
	assert.Empty(t, u.inOwnMounts(bind, "exec", "--copy", "ls", "mounted").exits(0).Stdout)
	u.onHost("mknod null c 1 3")
	assert.Contains(t, u.sh("touch ran").exits(125).Stderr, "the device null")
	assert.Contains(t, u.sh("true", "-C", u.Home).exits(125).Stderr, "home directory")
	assert.NoFileExists(t, u.path("ran"))
}

func TestOutThroughALinkInTheWorkdirTouchesNothing(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.onHost("put ../elsewhere/result.json mine; ln -s ../elsewhere out")
	assert.Contains(t, u.sh("true", "--out", "out").exits(2).Stderr, "through the link")
	assert.Equal(t, "result.json mine", strings.Join(strings.Fields(u.host("sh", "-c", "ls out/; cat out/*")), " "))
}
