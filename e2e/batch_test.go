package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// tasks writes a task file outside the workdir. Each task is the inside of a YAML flow mapping.
func (u *user) tasks(tasks ...string) string {
	return u.write(filepath.Join(u.Home, "tasks.yaml"), "version: 1\ntasks:\n  - {"+strings.Join(tasks, "}\n  - {")+"}\n")
}

// outcomes returns "ID STATUS ATTEMPTS" for each task of the batch in dir.
func (u *user) outcomes(dir string) (all []string) {
	u.t.Helper()
	summary, err := record.ReadSummary(u.path(dir))
	require.NoError(u.t, err)
	for _, task := range summary.Tasks {
		all = append(all, fmt.Sprint(task.ID, " ", task.Status, " ", task.Attempts))
	}
	return all
}

// conversations returns the last request of each conversation whose prompt holds text.
func conversations(m *scripted.Model, text string) (last []scripted.Request) {
	for _, r := range m.Requests() {
		switch {
		case !strings.Contains(r.Prompt, text):
		case r.Turn == 0:
			last = append(last, r)
		default:
			last[len(last)-1] = r
		}
	}
	return last
}

func TestBatchIteratesUntilTheGatePasses(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const gate = "python3 check.py"
	u.write("check.py", "import os, sys\nsys.exit(0 if os.path.exists('one') and os.path.exists('two') else 'two is missing')\n")
	u.write("notes", "old\n")
	m := u.model().
		On("Grow.", scripted.Write("/workspace/one", "1\n"), scripted.Bash(gate), scripted.Bash("python3 -c 'print(42)'")).
		On("Grow.\n\nThis is attempt 2", scripted.Write("/workspace/two", "2\n"), scripted.Bash("ls")).
		On("Edit.", scripted.Read("/workspace/notes"), scripted.Write("/workspace/notes", "new\n"))
	tasks := []string{
		"id: grows, prompt: Grow., attempts: 3, gate: {run: " + gate + ", retries: 0}",
		"id: stuck, prompt: Idle., attempts: 9, gate: {run: 'false', retries: 0}",
		"id: edits, prompt: Edit., model: claude-haiku-4-5",
	}
	args := []string{"batch", u.tasks(tasks...), "--out=results", "--jobs=2"}

	run := u.run(append(args, "--json")...).exits(1)
	assert.Equal(t, []string{"grows success 2", "stuck gate_failed 2", "edits success 1"}, u.outcomes("results"))
	assert.JSONEq(t, u.read("results/summary.json"), run.Stdout)
	assert.Contains(t, run.Stderr, "grows (attempt 1 of 3): gate_failed, 1 changed")
	assert.Contains(t, run.Stderr, "sandboxrun apply "+u.path("results"))
	assert.NotContains(t, run.Stderr, "\x1b")
	assert.Contains(t, u.read("results/summary.md"), "changed nothing")
	assert.Equal(t, 3, strings.Count(u.read("results/junit.xml"), "<testcase"))
	assert.Equal(t, "check.py\nnotes\nresults\n", u.host("ls", "-A"), "the original is untouched")
	assert.Equal(t, "old\n", u.read("notes"))

	grows := conversations(m, "Grow.")
	require.Len(t, grows, 2)
	assert.Contains(t, grows[0].Results[1].Text, "two is missing", "the agent may run its gate")
	assert.True(t, grows[0].Results[2].IsError, "and nothing else that acceptEdits asks about")
	assert.Contains(t, grows[1].Prompt, "two is missing")
	assert.Equal(t, "check.py\nnotes\none\ntwo", grows[1].Results[1].Text, "its own edits, no other task's, and no results")
	assert.Equal(t, "claude-haiku-4-5", conversations(m, "Edit.")[0].Model)
	result, err := record.ReadResult(u.path("results/grows"))
	require.NoError(t, err)
	assert.Equal(t, "acceptEdits", result.Mode)
	assert.Equal(t, []string{"one", "two"}, result.ChangedFiles)
	var summary record.Summary
	require.NoError(t, json.Unmarshal([]byte(run.Stdout), &summary))
	assert.Greater(t, summary.Tasks[0].TotalCostUSD, result.TotalCostUSD, "a row adds up its attempts")

	paid := len(m.Requests())
	assert.Contains(t, u.run(args...).exits(1).Stdout, "2 of 3 tasks succeeded")
	assert.Len(t, m.Requests(), paid, "nothing is paid for twice")

	tasks[1] = "id: stuck, prompt: Idle."
	u.tasks(tasks...)
	u.run(args...).exits(0)
	assert.Len(t, m.Requests(), paid+1, "only the changed task runs again")

	u.run("apply", "results").exits(0)
	assert.Equal(t, "new\n1\n2\n", u.host("cat", "notes", "one", "two"))
}

func TestBatchKeepsOneTasksFailureToItself(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model().On("Hang.", scripted.Hang(nil)).On("Err.", scripted.Step{Status: 404, Times: 9})
	args := []string{"batch", "--out=out", "--jobs=4", u.tasks(
		"id: slow, prompt: Hang., limits: {timeout: 2s}",
		"id: large, prompt: Go., limits: {memory: 64MiB}",
		"id: unlucky, prompt: Err.",
		"id: fine, prompt: Fine.",
	)}
	run := u.run(args...).exits(1)
	assert.Equal(t, []string{"slow timeout 1", "large out_of_memory 1", "unlucky api_error 1", "fine success 1"}, u.outcomes("out"))
	assert.Contains(t, run.Stderr, "--retry-failed")

	m.On("Err.")
	u.tasks("id: unlucky, prompt: Err.", "id: fine, prompt: Fine.")
	u.run(append(args, "--retry-failed")...).exits(0)
	assert.Len(t, conversations(m, "Fine."), 1)
}

func TestBatchSetsUpEachWorkdirOnce(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.write("good/ready", "")
		u.write("bad/other", "")
		m := u.model(scripted.Bash("cat installed ~/cache; echo x >made"))
		policy := u.policy(`limits: {memory: 1GiB, pids: 256, timeout: ` + deadline.String() + `}
setup: {run: "cat ready && cat /proc/sys/kernel/random/uuid | tee installed >~/cache"}`)
		good, bad := ", workdir: "+u.path("good"), ", workdir: "+u.path("bad")
		tasks := u.tasks("id: a, prompt: First."+good, "id: x, prompt: Never."+bad, "id: b, prompt: Second."+good)
		run := u.run("batch", policy, "--mode=bypassPermissions", "--jobs=2", "--out=out", tasks).exits(1)
		require.Equal(t, []string{"a success 1", "x setup_failed 1", "b success 1"}, u.outcomes("out"))
		assert.Contains(t, run.Stderr, "ready: No such file")

		first := conversations(m, "First.")[0].Results[0].Text
		assert.Equal(t, first, conversations(m, "Second.")[0].Results[0].Text)
		require.Len(t, strings.Fields(first), 2)
		assert.Len(t, slices.Compact(strings.Fields(first)), 1)
		assert.NotContains(t, u.read("out/a/changes.patch"), "installed")
		assert.NoFileExists(t, u.path("good/installed"))
		assert.Empty(t, u.host("ls", filepath.Join(u.Home, ".local/state/sandboxrun/workspaces")), "no snapshot stays")
	})
}

func TestBatchShardsMerge(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model()
	tasks := u.write(filepath.Join(u.Home, "tasks.jsonl"), `{"id": "a", "prompt": "Go."}
{"id": "b", "prompt": "Go."}
{"id": "d", "prompt": "Go."}
`)
	one, two := filepath.Join(u.Home, "1"), filepath.Join(u.Home, "2")
	u.run("batch", tasks, "--shard=1/2", "--out", one).exits(0)
	u.run("batch", tasks, "--shard=2/2", "--out", two).exits(0)
	assert.Len(t, m.Requests(), 3)
	assert.Contains(t, u.run("report", one, two).exits(0).Stdout, "3 of 3 tasks succeeded")

	require.NotEmpty(t, u.outcomes(two))
	assert.Regexp(t, `missing +`+strings.Fields(u.outcomes(two)[0])[0], u.run("report", one).exits(0).Stdout)
}

func TestBatchChecksEverythingFirst(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model()
	out := filepath.Join(u.Home, "out")
	const sound = "id: a, prompt: Go."
	for task, want := range map[string]string{
		"id: A, prompt: Go.":                           `line 4: the id "A" is repeated`,
		"id: ../b, prompt: Go.":                        "line 4: the id \"../b\" is not safe",
		"id: b, prompt: ' '":                           `line 4: task "b" has an empty prompt`,
		"id: b, prompt: Go., workdir: nowhere":         `line 4: task "b" has no workdir`,
		"id: b, prompt: Go., limits: {memory: 900TiB}": `line 4: task "b": limits.memory`,
		"id: b, prompt: Go., mode: plan, gate: make":   "line 4): the agent has no way to meet the gate",
	} {
		assert.Contains(t, u.run("batch", "--out", out, u.tasks(sound, task)).exits(2).Stderr, want)
	}
	for flag, want := range map[string]string{
		"--jobs=0": "--jobs", "--shard=0/2": "I from 1", "--batch-budget-usd=-1": "above 0", "--copy=false": "always works on copies",
		"--out=.": "both the workdir and where results go",
	} {
		assert.Contains(t, u.run("batch", "--out", out, flag, u.tasks(sound)).exits(2).Stderr, want)
	}
	u.Env = withoutModel(u.Env)
	assert.Contains(t, u.run("batch", "--out", out, u.tasks(sound)).exits(2).Stderr, "ANTHROPIC_API_KEY")

	assert.Empty(t, m.Requests())
	assert.NoDirExists(t, out)
	left, err := os.ReadDir(u.Dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}
