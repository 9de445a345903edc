package batch

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/policy"
)

// play stands for the sandboxes: it says how an attempt ends and what its patch is.
type play func(ctx context.Context, a Attempt) (result record.Result, patch string, err error)

type fakeRunner struct {
	play
	mu       sync.Mutex
	started  []string
	released []string
}

func (f *fakeRunner) Run(ctx context.Context, a Attempt) (*record.Result, error) {
	f.mu.Lock()
	f.started = append(f.started, filepath.Base(a.Out))
	f.mu.Unlock()
	result, patch, fault := f.play(ctx, a)
	result.TotalCostUSD = 1
	if patch != "" {
		result.ChangedFiles = []string{"a.py"}
	}
	dir, err := record.Create(a.Out)
	if err != nil {
		return nil, err
	}
	return &result, errors.Join(fault, dir.WriteFile(record.PatchFile, []byte(patch)), dir.Close(), dir.WriteResult(&result))
}

func (f *fakeRunner) Release(workdir string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.released = append(f.released, workdir)
	return nil
}

// asPrompted ends each attempt with the status that starts its prompt.
func asPrompted(_ context.Context, a Attempt) (record.Result, string, error) {
	return record.Result{Status: record.Status(strings.Fields(a.Prompt)[0])}, "patch", nil
}

func succeed(context.Context, Attempt) (record.Result, string, error) {
	return record.Result{Status: record.Success}, "patch", nil
}

// config makes tasks a, b, c... with these prompts.
func config(t *testing.T, prompts ...string) Config {
	c := Config{Policy: &policy.Policy{}, Out: t.TempDir(), Jobs: 1}
	for i, prompt := range prompts {
		c.Tasks = append(c.Tasks, Task{ID: string(rune('a' + i)), Prompt: prompt, Workdir: "/w", Attempts: 3})
	}
	return c
}

type ran struct {
	Outcome
	*fakeRunner
}

func runBatch(ctx context.Context, t *testing.T, c Config, p play) ran {
	t.Helper()
	b, err := Open(c)
	require.NoError(t, err)
	defer b.Close()
	runner := &fakeRunner{play: p}
	outcome, err := b.Run(ctx, runner, func(Event) { b.Progress() })
	require.NoError(t, err)
	stored, err := record.ReadSummary(c.Out)
	require.NoError(t, err)
	assert.Equal(t, outcome.Summary.Tasks, stored.Tasks)
	return ran{outcome, runner}
}

func (r ran) statuses() (all []record.Status) {
	for _, task := range r.Summary.Tasks {
		all = append(all, task.Status)
	}
	return all
}

// grow fails the gate until its third attempt, and adds a line to the patch each time.
func grow(_ context.Context, a Attempt) (record.Result, string, error) {
	seed, _ := os.ReadFile(a.Seed)
	if len(seed) == 2*len("edit\n") {
		return record.Result{Status: record.Success}, string(seed) + "edit\n", nil
	}
	gate := &record.Gate{Command: "make", ExitCode: 2, Output: "FAIL: test_add"}
	return record.Result{Status: record.GateFailed, Gate: gate}, string(seed) + "edit\n", nil
}

func TestAttemptsKeepTheirEditsAndHearWhatFailed(t *testing.T) {
	c := config(t, "Fix it.")
	var prompts []string
	r := runBatch(t.Context(), t, c, func(ctx context.Context, a Attempt) (record.Result, string, error) {
		prompts = append(prompts, a.Prompt)
		return grow(ctx, a)
	})
	assert.Equal(t, 0, r.ExitCode)
	assert.Equal(t, record.Task{ID: "a", Status: record.Success, Attempts: 3, Workdir: "/w", FilesChanged: 1, TotalCostUSD: 3},
		r.Summary.Tasks[0])
	assert.Equal(t, "Fix it.", prompts[0])
	assert.Regexp(t, "(?s)^Fix it.*attempt 2 of 3.*a.py.*`make` failed with exit code 2.*FAIL: test_add", prompts[1])
	assert.FileExists(t, filepath.Join(c.Out, stateDir, "a", "2", record.ResultFile))
}

func TestOnlyAFailedGateIsRepeatedAndOnlyWhileItChanges(t *testing.T) {
	c := config(t, "gate_failed", "timeout", "out_of_memory", "setup_failed", "success")
	r := runBatch(t.Context(), t, c, asPrompted)
	assert.Equal(t, []string{"a", "a", "b", "c", "d", "e"}, r.started)
	assert.Contains(t, r.Summary.Tasks[0].Reason, "changed nothing")
	assert.Equal(t, 1, r.ExitCode)
	assert.Empty(t, r.Summary.Stopped)

	assert.Equal(t, []string{"d"}, runBatch(t.Context(), t, c, asPrompted).started, "only the set-up, which is free, runs again")
	c.RetryFailed = true
	r = runBatch(t.Context(), t, c, succeed)
	assert.Equal(t, []string{"a", "b", "c", "d"}, r.started)
	assert.Equal(t, 0, r.ExitCode)
	assert.Equal(t, 1, r.Summary.Tasks[0].Attempts)
}

func TestAChangedTaskRunsAgain(t *testing.T) {
	c := config(t, "1", "2", "3", "4")
	runBatch(t.Context(), t, c, succeed)
	c.Tasks[0].Prompt, c.Tasks[1].Gate.Run, c.Tasks[2].Attempts = "other", "make", 9
	b, err := Open(c)
	require.NoError(t, err)
	assert.Equal(t, Counts{Total: 4, Succeeded: 2, Earlier: 2, Changed: 2}, b.Progress().Counts)
	require.NoError(t, b.Close())
	assert.Equal(t, []string{"a", "b"}, runBatch(t.Context(), t, c, succeed).started)

	c.Policy = &policy.Policy{Image: "other"}
	stopped, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Zero(t, runBatch(stopped, t, c, succeed).Summary.Count(record.Success), "old results do not pass for the new tasks'")
}

func TestRaisingTheBatchsLimitsKeepsItsResults(t *testing.T) {
	c := config(t, "success", "timeout", "success")
	runBatch(t.Context(), t, c, asPrompted)
	c.Policy = &policy.Policy{Limits: policy.Limits{CPUs: 1}, Agent: policy.Agent{MaxTurns: 9, MaxBudgetUSD: 9, MaxTokens: 9}}
	c.Tasks[2].MaxTurns, c.RetryFailed = 5, true
	assert.Equal(t, []string{"b", "c"}, runBatch(t.Context(), t, c, succeed).started)
}

func TestNoDamagedFilePassesForAResult(t *testing.T) {
	c := config(t, "1", "2", "3", "4", "5")
	runBatch(t.Context(), t, c, succeed)
	require.NoError(t, os.Truncate(filepath.Join(c.Out, "a", record.ResultFile), 40))
	require.NoError(t, os.Remove(filepath.Join(c.Out, "b", record.PatchFile)))
	require.NoError(t, os.Truncate(filepath.Join(c.Out, "c", stampFile), 5))
	require.NoError(t, os.Truncate(filepath.Join(c.Out, record.SummaryFile), 5))
	assert.Equal(t, []string{"a", "b", "c"}, runBatch(t.Context(), t, c, succeed).started)
}

func TestResumeGoesOnFromTheLastWholeAttempt(t *testing.T) {
	for name, cut := range map[string]func(*record.Result) error{
		"interrupt": func(r *record.Result) error { r.Status = record.Interrupted; return nil },
		"full disk": func(*record.Result) error { return syscall.ENOSPC },
	} {
		c := config(t, "Fix it.")
		r := runBatch(t.Context(), t, c, func(ctx context.Context, a Attempt) (record.Result, string, error) {
			result, patch, err := grow(ctx, a)
			if a.Seed != "" {
				err = cut(&result)
			}
			return result, patch, err
		})
		assert.Equal(t, []record.Status{record.Interrupted}, r.statuses(), name)

		r = runBatch(t.Context(), t, c, grow)
		assert.Len(t, r.started, 2, name)
		assert.Equal(t, []record.Status{record.Success}, r.statuses(), name)
	}
}

func TestResumeBetweenArchiveAndStamp(t *testing.T) {
	c := config(t, "Fix it.")
	c.Tasks[0].Attempts = 1
	runBatch(t.Context(), t, c, grow)
	require.NoError(t, (&attempt{dir: filepath.Join(c.Out, "a")}).moveTo(filepath.Join(c.Out, stateDir, "a", "1")))
	c.Tasks[0].Attempts = 3
	assert.Len(t, runBatch(t.Context(), t, c, grow).started, 2)
}

func TestWhatWouldFailEveryTaskStopsTheBatch(t *testing.T) {
	for code, fatal := range map[int]record.Result{
		125: {Status: record.Refused},
		1:   {Status: record.APIError, APIStatus: 401},
		124: {Status: record.Timeout, APIUnavailable: true},
	} {
		c := config(t, "waits", "fatal", "never")
		c.Jobs = 2
		waiting := make(chan struct{})
		r := runBatch(t.Context(), t, c, func(ctx context.Context, a Attempt) (record.Result, string, error) {
			if a.Prompt == "fatal" {
				<-waiting
				return fatal, "", nil
			}
			close(waiting)
			<-ctx.Done()
			return record.Result{Status: record.Interrupted}, "", nil
		})
		assert.Equal(t, code, r.ExitCode)
		assert.Equal(t, []record.Status{record.Interrupted, fatal.Status, record.NotStarted}, r.statuses())
		assert.Equal(t, "the batch stopped during this attempt", r.Summary.Tasks[0].Reason)
		assert.Len(t, runBatch(t.Context(), t, c, succeed).started, 3)
	}
}

func TestBudgetCountsEarlierInvocations(t *testing.T) {
	c := config(t, "1", "2", "3")
	c.BudgetUSD = 2
	r := runBatch(t.Context(), t, c, succeed)
	assert.Equal(t, []record.Status{record.Success, record.Success, record.NotStarted}, r.statuses())
	assert.Contains(t, r.Summary.Stopped, "--batch-budget-usd")
	assert.Equal(t, 1, r.ExitCode)
	assert.Empty(t, runBatch(t.Context(), t, c, succeed).started)
	c.BudgetUSD = 3
	assert.Equal(t, 0, runBatch(t.Context(), t, c, succeed).ExitCode)
}

func TestTasksOfOneWorkdirRunTogether(t *testing.T) {
	c := config(t, "1", "2", "3")
	c.Tasks[1].Workdir = "/other"
	r := runBatch(t.Context(), t, c, succeed)
	assert.Equal(t, []string{"a", "c", "b"}, r.started)
	assert.Equal(t, []string{"/w", "/other"}, r.released)
}

func TestOpenRefuses(t *testing.T) {
	c := config(t, "1")
	b, err := Open(c)
	require.NoError(t, err)
	_, err = Open(c)
	assert.ErrorContains(t, err, "another batch is using")
	require.NoError(t, b.Close())

	require.NoError(t, os.MkdirAll(filepath.Join(c.Out, "a", "src"), 0o755))
	_, err = Open(c)
	assert.ErrorContains(t, err, "no batch made it")

	elsewhere := t.TempDir()
	c.Tasks[0].Workdir = t.TempDir()
	c.Out = filepath.Join(c.Tasks[0].Workdir, "out")
	require.NoError(t, os.Symlink(elsewhere, c.Out))
	_, err = Open(c)
	assert.ErrorContains(t, err, "through the link")
	assert.NoDirExists(t, filepath.Join(elsewhere, stateDir))
}
