package batch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/policy"
)

// project makes a directory with the subdirectory repo, and returns a loader of task files in it.
func project(t testing.TB) (dir string, load func(name, text string) ([]Task, error)) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(filepath.Join(dir, "repo"), 0o755))
	return dir, func(name, text string) ([]Task, error) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
		return Load(filepath.Join(dir, name), dir, &policy.Policy{})
	}
}

func TestEveryFormGivesTheSameTasks(t *testing.T) {
	dir, load := project(t)
	const first = `{"id": "a", "prompt": "Fix \ud83d\ude00", "workdir": "repo", "gate": "make", "attempts": 3}`
	const second = `{"id": 7, "prompt": "no", "limits": {"memory": "1g"}}`
	want := []Task{
		{ID: "a", Prompt: "Fix 😀", Workdir: filepath.Join(dir, "repo"), Gate: policy.Gate{Run: "make"}, Attempts: 3},
		{ID: "7", Prompt: "no", Workdir: dir, Attempts: 1, Limits: policy.Limits{Memory: 1 << 30}},
	}
	for name, text := range map[string]string{
		"t.yaml": "version: 1\ntasks:\n- id: a\n  prompt: Fix 😀\n  workdir: ./repo/\n  gate: {run: make}\n  attempts: 3\n" +
			"- {ID: 7, Prompt: no, limits: {memory: 1GiB}}",
		"t.jsonl":     first + "\n" + second + "\n",
		"windows.txt": "\ufeff" + first + "\r\n\r\n" + second,
		"object.json": `{"version": 1, "tasks": [` + first + "," + second + "]}",
		"array.json":  "[" + first + ",\n" + second + "]",
	} {
		tasks, err := load(name, text)
		require.NoError(t, err, name)
		for i := range tasks {
			tasks[i].Line = 0
		}
		assert.Equal(t, want, tasks, name)
	}
}

func TestBadTaskFiles(t *testing.T) {
	_, load := project(t)
	const good = "tasks:\n- {id: a, prompt: p}\n"
	const line = `{"id": "a", "prompt": "p"}` + "\n"
	for _, c := range []struct {
		text string
		line int
		want string
	}{
		{"", 1, "has no tasks"},
		{good + "- prompt: p\n  id: A", 4, `"A" is repeated (first on line 2)`},
		{good + "- {prompt: p}", 3, "has no id"},
		{good + "- {id: ../b, prompt: p}", 3, "not safe"},
		{good + "- {id: .batch, prompt: p}", 3, "not safe"},
		{good + "- {id: -rf, prompt: p}", 3, "not safe"},
		{good + "- {id: \"b\\n\", prompt: p}", 3, "not safe"},
		{good + "- {id: Summary.json, prompt: p}", 3, "batch's own files"},
		{good + "- id: b\n  prompt: ' '", 4, "empty prompt"},
		{good + "- id: b\n  prompt: p\n  workdir: absent", 5, "no such file"},
		{good + "- {id: b, prompt: p, workdir: tasks}", 3, "is not a directory"},
		{good + "- {id: b, promt: p}", 3, `did you mean "prompt"?`},
		{good + "- {id: b, prompt: p, attempts: 0}", 3, "not above zero"},
		{good + "- {id: b, prompt: p, attempts: 101}", 3, "limit of 100 attempts"},
		{good + "- {id: b, prompt: p, limits: {memory: 512}}", 3, "add a unit"},
		{good + "- {id: b, prompt: p, gate: {retries: 1}}", 3, `"run" is missing`},
		{good + "- {id: b, prompt: " + strings.Repeat("p", maxPrompt+1) + "}", 3, "limit of 1MiB"},
		{good + "version: 2", 3, "upgrade"},
		{line + "\n" + line, 3, "is repeated (first on line 1)"},
		{line + `{"id": "b", "prompt": "p"`, 2, "bad JSON"},
		{line + `{"id": "b", "prompt": "p", "id": "c"}`, 2, `key "id" is repeated`},
		{line + "null", 2, "has no id"},
		{strings.Repeat(line, maxTasks+1), maxTasks + 1, "limit of 100000 tasks"},
		{good + strings.Repeat("- {}\n", maxTasks), maxTasks + 2, "limit of 100000 items"},
		{"[" + strings.Repeat("0,", maxTasks) + "0]", 1, "limit of 100000 items"},
	} {
		_, err := load("tasks", c.text)
		mistake, ok := errors.AsType[*policy.Error](err)
		if assert.True(t, ok, "%.80q gave %v", c.text, err) {
			assert.Contains(t, mistake.Error(), c.want)
			assert.Equal(t, c.line, mistake.Line, c.want)
		}
	}
}

func TestTaskOverridesThePolicy(t *testing.T) {
	base, err := policy.Parse([]byte(
		"limits: {cpus: 1, timeout: 1m}\nagent: {model: big}\nhooks: {gate: {run: make, retries: 1}}"))
	require.NoError(t, err)
	before := base.Digest()

	p := (&Task{Model: "small", Gate: policy.Gate{Run: "make a"}, Limits: policy.Limits{Timeout: time.Hour}}).Policy(base)
	assert.Equal(t, policy.Limits{CPUs: 1, Timeout: time.Hour}, p.Limits)
	assert.Equal(t, policy.Agent{Mode: policy.ModeAcceptEdits, Model: "small"}, p.Agent)
	assert.Equal(t, policy.Gate{Run: "make a", Retries: new(1)}, p.Hooks.Gate)
	assert.True(t, p.Workdir.Copy)
	assert.Equal(t, before, base.Digest())
}

func TestShardsSplitEvenlyAndStably(t *testing.T) {
	sizes := make([]int, 4)
	for i := range 1000 {
		var homes []int
		for index := range sizes {
			if (&Task{ID: fmt.Sprint("task-", i)}).In(record.Shard{Index: index + 1, Count: len(sizes)}) {
				homes = append(homes, index)
			}
		}
		require.Len(t, homes, 1)
		sizes[homes[0]]++
	}
	// A change of these figures moves users' tasks away from their stored results.
	assert.Equal(t, []int{280, 258, 216, 246}, sizes)

	for _, bad := range []string{"0/2", "3/2", "2", "a/b", "-1/2", "1/0"} {
		_, err := ParseShard(bad)
		assert.ErrorContains(t, err, "from 1 to N", bad)
	}
}

// BenchmarkLoad reports how the time grows from 10,000 tasks to the limit, ten times as many.
func BenchmarkLoad(b *testing.B) {
	_, load := project(b)
	timed := func(tasks int) float64 {
		var text strings.Builder
		text.WriteString("tasks:\n")
		for i := range tasks {
			fmt.Fprintf(&text, "  - id: t%d\n    prompt: Make the tests pass.\n    gate: make test\n", i)
		}
		start := time.Now()
		_, err := load("tasks.yaml", text.String())
		require.NoError(b, err)
		return time.Since(start).Seconds()
	}
	for b.Loop() {
		b.ReportMetric(timed(maxTasks)/timed(maxTasks/10), "x-for-10x-tasks")
	}
}
