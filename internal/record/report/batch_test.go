package report

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

// storeShard writes shard 1, 2 or 3 of a batch of four tasks, and returns its directory.
func storeShard(t *testing.T, index int, edits ...func(*record.Summary)) string {
	t.Helper()
	s := &record.Summary{
		Version: 1, Shard: record.Shard{Index: index, Count: 3}, AllTasks: []string{"docs", "fix", "lint", "port"},
		TotalCostUSD: 0.5, DurationMS: int64(index) * 60_000,
		Tasks: [][]record.Task{
			{{ID: "docs", Status: record.Success, Attempts: 1, FilesChanged: 2, TotalCostUSD: 0.5, DurationMS: 1500}},
			{
				{ID: "fix", Status: record.GateFailed, Attempts: 3, Reason: "the gate failed\nmore", TotalCostUSD: 0.5},
				{ID: "port", Status: record.NotStarted},
			},
			{{ID: "lint", Status: record.Success, Attempts: 1, TotalCostUSD: 0.5}},
		}[index-1],
	}
	if index == 2 {
		s.Stopped = "the budget is spent"
	}
	for _, edit := range edits {
		edit(s)
	}
	return folder(t, map[string]string{record.SummaryFile: render(t, JSON, Batch("", s))})
}

func TestAnInterruptedTaskHasNotFailed(t *testing.T) {
	s := &record.Summary{Tasks: []record.Task{{ID: "a", Status: record.Success}, {ID: "b", Status: record.Interrupted}}}
	assert.Contains(t, render(t, Text, Batch("out", s)),
		"INCOMPLETE  out: 1 of 2 tasks succeeded.\nsucceeded 1, failed 0, unfinished 1")
}

func TestMergedShardsNameWhatIsMissing(t *testing.T) {
	records, err := Load(storeShard(t, 2), filepath.Join(storeShard(t, 1), record.SummaryFile))
	require.NoError(t, err)
	assert.Equal(t, `Stopped early
  shard 2: the budget is spent

Missing
  - shard 3/3

Tasks
  STATUS       TASK  ATTEMPTS  FILES  COST   TIME  REASON
  gate_failed  fix   3         0      $0.50  0s    the gate failed
  missing      lint                                in none of the directories given
  not_started  port
  success      docs  1         2      $0.50  1.5s

FAILED  2 of 3 shards: 1 of 4 tasks succeeded.
succeeded 1, failed 1, unfinished 2, cost $1.00, time 2m0s
`, render(t, Text, records...))
	assert.Equal(t, totals{Tests: 4, Failures: 3}, parseJUnit(t, records...).totals)

	var merged record.Summary
	require.NoError(t, json.Unmarshal([]byte(render(t, JSON, records...)), &merged))
	var got []string
	for _, task := range merged.Tasks {
		got = append(got, task.ID+" "+string(task.Status))
	}
	assert.Equal(t, []string{"docs success", "fix gate_failed", "lint missing", "port not_started"}, got)
}

func TestShardsThatAllSucceededAreNoSuccessWithoutTheRest(t *testing.T) {
	records, err := Load(storeShard(t, 1), storeShard(t, 3))
	require.NoError(t, err)
	assert.Equal(t, badge{"incomplete", doubt}, records[0].page().Badge)
}

func TestShardsThatDoNotBelongTogetherAreRefused(t *testing.T) {
	for want, other := range map[string]string{
		"both hold shard 1":           storeShard(t, 1),
		"shards of different batches": storeShard(t, 2, func(s *record.Summary) { s.AllTasks[0] = "other" }),
		"report each batch by itself": storeShard(t, 2, func(s *record.Summary) { s.Shard.Count = 2 }),
		"was altered":                 storeShard(t, 2, func(s *record.Summary) { s.Tasks[0].ID = "stray" }),
	} {
		_, err := Load(storeShard(t, 1), other)
		assert.ErrorContains(t, err, want)
	}
}

func TestABatchsPageUnfoldsTheRunsThatWereKept(t *testing.T) {
	second := storeShard(t, 2)
	store(t, filepath.Join(second, "fix"), sampleRun())
	records, err := Load(storeShard(t, 1), second)
	require.NoError(t, err)
	_, text := elements(t, render(t, HTML, records...))
	assert.Contains(t, text, "+-- new")
	assert.Contains(t, text, "docs/result.json: no such file")
}

func TestALargeBatchListsEveryTask(t *testing.T) {
	s := &record.Summary{Version: 1}
	for i := range 1000 {
		s.Tasks = append(s.Tasks, record.Task{ID: fmt.Sprint("task-", i), Status: record.Success})
	}
	b := Batch(t.TempDir(), s)
	assert.Equal(t, 1000, strings.Count(render(t, Markdown, b), "| task-"))
	assert.Len(t, b.page().Children(), maxRuns+1)
}

func TestTasksNotStartedDoNotBuryTheRest(t *testing.T) {
	s := &record.Summary{Version: 1, Tasks: slices.Repeat([]record.Task{{ID: "waits", Status: record.NotStarted}}, 1000)}
	s.Tasks = append(s.Tasks, record.Task{ID: "finished", Status: record.Success, Attempts: 1})
	text := render(t, Text, Batch("out", s))
	assert.Equal(t, maxNotStarted, strings.Count(text, "waits"))
	assert.Contains(t, text, "980 more have not started")
	assert.Contains(t, text, "finished")
}
