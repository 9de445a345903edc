package batch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/agent"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/walltest"
	"github.com/sandboxrun/sandboxrun/policy"
)

// onFakeEngine runs three tasks with a set-up, and returns their statuses.
func onFakeEngine(t *testing.T, engine *walltest.Engine) (statuses []record.Status) {
	dir := walltest.Workdir(t)
	p := &policy.Policy{Setup: policy.Setup{Run: "install"}, Workdir: policy.Workdir{Copy: true}}
	shared, err := run.Prepare(t.Context(), run.Request{
		Policy: p, Engine: engine, Workdir: dir,
		ModelEnv: func(name string) string { return map[string]string{"ANTHROPIC_API_KEY": "sk-ant-fake"}[name] },
	})
	require.NoError(t, err)
	c := Config{Policy: p, Out: t.TempDir(), Jobs: 2}
	for _, id := range []string{"a", "b", "c"} {
		c.Tasks = append(c.Tasks, Task{ID: id, Prompt: "Go.", Workdir: dir, Attempts: 1})
	}
	b, err := Open(c)
	require.NoError(t, err)
	defer b.Close()
	// The fake engine runs no program, so any executable will do as the CLI.
	runner := NewSandboxes(agent.Config{Config: shared, Binary: os.Args[0], Rehearsed: true, Limiter: gateway.NewLimiter()}, b.Dir())
	outcome, err := b.Run(t.Context(), runner, func(Event) {})
	require.NoError(t, err)
	assert.Zero(t, engine.Live())
	assert.NoFileExists(t, filepath.Join(dir, "installed"))
	for _, task := range outcome.Summary.Tasks {
		statuses = append(statuses, task.Status)
	}
	return statuses
}

func isSetUp(args []string) bool { return args[len(args)-1] == "install" }

func TestTheSetUpRunsOnceAndEachTaskGetsItsOwnCopy(t *testing.T) {
	var setUps, cleanStarts atomic.Int32
	engine := &walltest.Engine{Exec: func(p walltest.Process) int {
		installed := filepath.Join(p.Workdir, "installed")
		switch {
		case isSetUp(p.Args):
			setUps.Add(1)
			assert.NoError(t, os.WriteFile(installed, nil, 0o644))
		case strings.HasSuffix(p.Args[0], "/claude"):
			if os.Remove(installed) == nil {
				cleanStarts.Add(1)
			}
			return 1
		}
		return 0
	}}
	assert.NotContains(t, onFakeEngine(t, engine), record.Success)
	assert.EqualValues(t, 1, setUps.Load())
	assert.EqualValues(t, 3, cleanStarts.Load())
}

func TestAFailedSetUpStartsNoAgent(t *testing.T) {
	engine := &walltest.Engine{Exec: func(walltest.Process) int { return 1 }}
	assert.Equal(t, slices.Repeat([]record.Status{record.SetupFailed}, 3), onFakeEngine(t, engine))
	assert.Len(t, engine.Started(), 1)
}

func TestAFailedProbeStopsTheBatch(t *testing.T) {
	engine := &walltest.Engine{Weaken: func(seen *evidence.Observation) { seen.Tried["become root"] = evidence.Succeeded }}
	statuses := onFakeEngine(t, engine)
	assert.Contains(t, statuses, record.Refused)
	assert.Equal(t, record.NotStarted, statuses[2])
	assert.Empty(t, engine.Started())
}
