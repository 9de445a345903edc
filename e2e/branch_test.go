package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run/runs"
)

func TestTheExampleWorkflowPushesABranch(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	sign, verify := u.keys("../key.pem", "ed25519")
	u.onHost("put a" + firstCommit + "git clone -q --bare . ../origin; git clone -q --depth=1 file://$PWD/../origin ../job")
	temp := t.TempDir()
	run := u.inSandbox("git checkout -qb topic; put a 1; git commit -qam one; put b", sign, "--out", temp+"/run").exits(0)
	run.Out = temp + "/run"
	assert.Equal(t, "topic", run.result().Branch)
	require.Equal(t, []string{u.onHost("git rev-parse HEAD")}, run.result().Commits)

	steps := readYAML[struct {
		Jobs map[string]struct{ Steps []actionStep }
	}](t, "../docs/examples/github-pull-request.yml").Jobs["propose"].Steps
	push := steps[len(steps)-2]
	require.Equal(t, "push", push.ID)
	u.Dir = u.path("../job")
	u.Env = append(u.Env, "RUNNER_TEMP="+temp, "PATH="+filepath.Dir(program)+":"+os.Getenv("PATH"),
		"VERIFY_KEY="+u.read(strings.TrimPrefix(verify, "--verify-key=")), "BRANCH=agent/1")
	u.host("bash", "-ec", push.Run)
	assert.Equal(t, run.result().Commits[0]+" x github-actions[bot] a",
		u.onHost("cd ../origin; git rev-parse agent/1~; git show agent/1:b; git log -1 --format=%an agent/1; ls ../job"))

	for says, args := range map[string][]string{
		"takes no branch": {"--branch="}, "git branch -D": {"--branch=x", "-R"}, "one branch of one run": {"--branch=x", run.Out},
	} {
		assert.Contains(t, u.run(append([]string{"apply", run.Out}, args...)...).exits(2).Stderr, says)
	}
	u.onHost("echo >>" + filepath.Join(run.Out, record.BundleFile))
	assert.Contains(t, u.run("apply", verify, "--branch=x", run.Out).exits(1).Stderr, "commits.bundle was changed")
}

func TestRootMakesABranchAsTheOwner(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	require.Zero(t, os.Geteuid(), "this test needs root")
	u.onHost(`git init -q; git lfs install --local --skip-repo; echo '*.bin filter=lfs' >.gitattributes; put a.bin
		echo '*.who filter=who' >>.gitattributes; git config filter.who.clean 'id -u; echo "${ROOTS_TOKEN-unset}"'` +
		firstCommit + "chown -R 4321:4321 .; chmod 755 ../.. ..")
	u.Env = append(u.Env, "ROOTS_TOKEN=secret")
	run := u.inSandbox("put a.bin new; git commit -qam held; put a.who", "--copy").exits(0)
	u.run("apply", "--branch=x", run.Out).exits(0)
	assert.Empty(t, u.onHost("find . ! -uid 4321"))
	assert.Equal(t, "4321 unset held version", u.onHost(`
		git config --global safe.directory '*'; git show x:a.who; git log -1 --format=%s x~; git show x~:a.bin | head -c 7`))
}

func (u *user) listedRuns() (statuses []record.Status, dirs []string) {
	u.t.Helper()
	var list struct{ Runs []runs.Run }
	require.NoError(u.t, json.Unmarshal([]byte(u.run("runs", "list", "--json").exits(0).Stdout), &list))
	for _, r := range list.Runs {
		assert.Equal(u.t, u.Dir, r.Workdir)
		statuses = append(statuses, r.Status)
		dirs = append(dirs, r.Dir)
	}
	return statuses, dirs
}

func TestRunsAreListedAndPruned(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		assert.JSONEq(t, `{"version": 1, "runs": []}`, u.run("runs", "list", "--json").exits(0).Stdout)
		assert.Contains(t, u.run("report", "last").exits(2).Stderr, "no run of "+u.Dir)
		u.run("runs", "prune").exits(2)
		u.run("runs", "prune", "--older-than=7").exits(2)

		u.inSandbox("put a", "--copy", "--out=").exits(0)
		live, _ := u.paused("put b", "", "--out=")
		statuses, dirs := u.listedRuns()
		require.Equal(t, []record.Status{record.Running, record.Success}, statuses)
		name := filepath.Base(dirs[0])
		switch u.Engine {
		case "docker":
			assert.Len(t, strings.Fields(u.host("docker", "ps", "-q", "--filter=label=sandboxrun.run="+name)), 1)
		case kubernetes:
			assert.Contains(t, u.cluster.kubectl("get", "jobs", "-o", "yaml"), "sandboxrun/run: "+name)
		default:
			assert.Contains(t, u.onHost("cat ~/.local/state/sandboxrun/oci/*/config.json"), `"sandboxrun.run":"`+name)
		}
		assert.Contains(t, u.run("runs", "prune", "--older-than=0s").exits(0).Stderr, "never applied")

		live.signal(syscall.SIGKILL).wait()
		assert.Regexp(t, "killed .*"+name+".*\n.* success ", u.run("runs", "list").exits(0).Stdout)
		u.run("apply", dirs[1]).exits(0)
		assert.Equal(t, "removed "+dirs[1]+"\n", u.run("runs", "prune", "--older-than=0s").exits(0).Stdout)

		own := u.inSandbox("put c", "--copy").exits(0)
		assert.Contains(t, u.run("apply", "last").exits(0).Stdout, own.Out+": applied to .: c")
		u.run("runs", "prune", "--older-than=0s").exits(0)
		_, dirs = u.listedRuns()
		assert.Equal(t, []string{own.Out}, dirs)
		u.onHost("mkdir last")
		u.run("report", "last").exits(2)
	})
}
