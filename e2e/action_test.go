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

const (
	// actionLimits is typed in both ways that the input 'args' takes, with a stray CR.
	actionLimits = "--memory=1GiB\r\n  --pids 256\n\n--timeout=2m\n"
	// shellBait leaves a file if a shell ever reads it as source.
	shellBait = "--json \"$(touch pasted)\" `touch pasted` '; touch pasted; '\n${{ github.token }}"
	// logBait is what CI systems would obey in a log, or in a file of outputs.
	logBait = "Done.\n::add-mask::a\n  ::error::b\r::stop-commands::c ##[error]d \x1b[0Ksection_start:1:e\nstatus=forged"
)

func obeysNothing(t *testing.T, log string) {
	t.Helper()
	assert.Contains(t, log, "add-mask", "the text is shown")
	assert.NotRegexp(t, `(?m)(^|\r)\s*::|##\[|\x1b`, log)
}

func TestActionRunsATask(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("sub dir/tests/check", "kept")
	m := u.model(
		scripted.Bash("echo fixed >a; touch '##[error]f' '::error::g'").Saying(logBait),
		scripted.Write("/workspace/tests/new", ""),
		scripted.Say(logBait))
	const key = "sk-ant-from-the-input-0123456789"
	j := (&actionJob{user: u}).use(map[string]string{
		"prompt": shellBait, "api-key": key, "workdir": "sub dir", "gate": `grep -q "fixed" a`,
		"args": actionLimits + "--deny=Edit(tests/**)",
	})
	require.Zero(t, j.Code, j.Log)

	assert.Contains(t, m.Last().Prompt, shellBait)
	assert.Equal(t, key, m.Last().Header.Get("X-Api-Key"))
	assert.NoFileExists(t, u.path("pasted"))
	assert.NotContains(t, j.Log+j.Summary, key)
	obeysNothing(t, j.Log)

	dir := j.Outputs["directory"]
	result, err := record.ReadResult(dir)
	require.NoError(t, err)
	assert.Len(t, result.Denials, 1)
	assert.Equal(t, "success", j.Outputs["status"])
	assert.Positive(t, result.TotalCostUSD)
	assert.JSONEq(t, j.Outputs["cost"], strings.TrimSpace(u.host("jq", ".total_cost_usd", filepath.Join(dir, record.ResultFile))))
	assert.Contains(t, u.read(j.Outputs["patch"]), "\n+fixed\n")
	assert.Equal(t, "fixed\n", u.read("sub dir/a"))
	assert.Contains(t, j.Summary, "✅ success\n\nThe agent finished, and the gate passed.")
	assert.Equal(t, map[string]string{"name": "sandboxrun", "path": dir}, j.Uploaded)
	assert.Contains(t, u.read(filepath.Join(dir, "report.html")), "<title>Run: success")
	assert.Contains(t, u.read(filepath.Join(dir, "junit.xml")), `failures="0" errors="0"`)
}

func TestActionOnlyVerifies(t *testing.T) {
	t.Parallel()
	j := (&actionJob{user: newUser(t)}).use(map[string]string{"command": "Verify", "args": actionLimits, "artifact": ""})
	require.Zero(t, j.Code, j.Log)
	assert.Equal(t, map[string]string{"status": "pass", "cost": "0", "patch": "", "directory": j.Outputs["directory"]}, j.Outputs)
	assert.Contains(t, j.Log, "Isolation is proved")
	assert.Contains(t, j.Summary, "Isolation is proved")
	assert.Nil(t, j.Uploaded)
}

func TestActionReportsACancelledJob(t *testing.T) {
	t.Parallel()
	u, reached := newUser(t), make(chan struct{}, 16)
	u.model(scripted.Bash("echo half >a"), scripted.Hang(func() { reached <- struct{}{} }))
	// GitHub cancels a step with SIGINT to its first process alone.
	cancel := func(step *invocation) {
		select {
		case <-reached:
		case <-time.After(deadline):
		}
		step.signal(syscall.SIGINT)
	}
	j := (&actionJob{user: u, During: cancel}).use(map[string]string{"prompt": "Do it.", "args": actionLimits})
	assert.Equal(t, 130, j.Code, j.Log)
	assert.Equal(t, "interrupted", j.Outputs["status"])
	assert.Contains(t, u.read(j.Outputs["patch"]), "+half")
	assert.NotNil(t, j.Uploaded)
}

func TestActionFailsWithTheCause(t *testing.T) {
	t.Parallel()
	noEngine := "--engine=docker\n" + actionLimits
	for _, c := range []struct {
		with         map[string]string
		code         int
		status, says string
	}{
		{map[string]string{"prompt": "Do it.", "args": noEngine}, 125, "refused", "absent.sock"},
		{map[string]string{"command": "verify", "args": noEngine}, 125, "fail", "absent.sock"},
		{map[string]string{}, 2, "error", "the prompt is empty"},
		{map[string]string{"prompt": "Do it.", "args": "--max-turn=3"}, 2, "error", "--max-turn"},
		{map[string]string{"prompt": "Do it.", "policy": "absent.yaml"}, 2, "error", "absent.yaml"},
		{map[string]string{"command": "verify", "args": "touch\npasted"}, 2, "error", "line of the input 'args' is no flag"},
		{map[string]string{"command": "exec"}, 2, "error", "must be run or verify"},
		{map[string]string{"binary": "absent"}, 2, "error", "names no program"},
	} {
		u := newUser(t)
		u.model()
		u.Env = append(u.Env, "DOCKER_HOST=unix://"+filepath.Join(u.Home, "absent.sock"))
		j := (&actionJob{user: u}).use(c.with)
		assert.Equal(t, c.code, j.Code, "%v: %s", c.with, j.Log)
		assert.Equal(t, c.status, j.Outputs["status"], c.with)
		assert.Contains(t, j.Log, c.says)
		assert.NotEmpty(t, j.Summary, c.with)
		assert.Equal(t, c.with["binary"] == "", j.Uploaded != nil, "a killed run has no status, but has an audit: %v", c.with)
	}
}

func TestActionKeepsItsSummaryWithinGitHubsLimit(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("run/"+record.ResultFile, `{"version": 1, "status": "success"}`)
	u.write("run/"+record.PatchFile, strings.Repeat("+"+strings.Repeat("\x01", 999)+"\n", 300)) // each is shown as four bytes
	script, err := filepath.Abs("../scripts/action/summary.sh")
	require.NoError(t, err)
	u.ciScript(`bash "$SCRIPT"`, "SCRIPT="+script, "BINARY="+program, "DIRECTORY=run",
		"GITHUB_OUTPUT=out", "GITHUB_STEP_SUMMARY=summary").wait().exits(0)
	assert.Regexp(t, `(?s)^## Run.*success.*see report.html.\n$`, u.read("summary"))
	assert.Less(t, len(u.read("summary")), 1<<20)
}

func TestGitLabExample(t *testing.T) {
	t.Parallel()
	job := readYAML[map[string]struct {
		Script      []string
		AfterScript []string `yaml:"after_script"`
		Artifacts   struct {
			Paths   []string
			Reports struct{ Junit string }
		}
	}](t, "../docs/examples/gitlab-ci.yml")["agent"]
	u := newUser(t)
	m := u.model(scripted.Bash("echo fixed >a; ls -A"), scripted.Say(logBait))
	require.NoError(t, os.Symlink(program, filepath.Join(u.Home, "sandboxrun")))
	env := []string{"PATH=" + u.Home + ":" + os.Getenv("PATH"), "PROMPT=" + shellBait}

	script := u.ciScript(strings.Join(job.Script, "\n"), env...).wait().exits(0)
	u.ciScript(strings.Join(job.AfterScript, "\n"), env...).wait().exits(0)

	obeysNothing(t, script.Stdout+script.Stderr)
	assert.Contains(t, m.Last().Prompt, shellBait)
	assert.Equal(t, "a", strings.TrimSpace(m.Last().Results[0].Text), "the sandbox sees no artifact")
	assert.Equal(t, "sandboxrun-out\n", u.host("ls", "-A"))
	assert.Contains(t, u.read(job.Artifacts.Paths[0]+record.PatchFile), "\n+fixed\n")
	assert.Contains(t, u.read(job.Artifacts.Paths[0]+"report.html"), "<title>Run: success")
	assert.Contains(t, u.read(job.Artifacts.Reports.Junit), `failures="0" errors="0"`)
}

func TestBatchMatrixExample(t *testing.T) {
	t.Parallel()
	jobs := readYAML[struct {
		Jobs map[string]struct{ Steps []actionStep }
	}](t, "../docs/examples/github-batch.yml").Jobs
	u := newUser(t)
	u.model()
	u.write("tasks.yaml", "[{id: a, prompt: Go.}, {id: d, prompt: Go.}]")
	require.NoError(t, os.Symlink(program, filepath.Join(u.Home, "sandboxrun")))
	step := func(job, id string, env ...string) {
		steps := jobs[job].Steps
		script := steps[slices.IndexFunc(steps, func(s actionStep) bool { return s.ID == id })].Run
		u.ciScript(script, append(env, "PATH="+u.Home+":"+os.Getenv("PATH"))...).wait().exits(0)
	}

	step("work", "batch", "SHARD=1", "SHARDS=2")
	u.host("sh", "-c", "mkdir shards && mv shard-1 shards")
	step("merge", "report", "GITHUB_STEP_SUMMARY=summary")
	assert.Regexp(t, `(?s)1 of 2 tasks succeeded.*missing.* d `, u.read("summary"))
}
