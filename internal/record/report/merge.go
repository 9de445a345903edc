package report

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

// missing is the status of a task whose shard was not among those merged.
const missing record.Status = "missing"

type shard struct {
	*record.Summary
	dir string
}

// merge joins the shards of one batch. The result has every task of the task
// file, in its order, so that a lost shard cannot pass for a shorter batch.
func merge(shards []shard) (batch, error) {
	first := shards[0]
	b := batch{Summary: &record.Summary{Version: record.Version, Tasks: []record.Task{}}, dirs: map[string]string{}}
	b.name = fmt.Sprintf("%d of %s", len(shards), Count(first.Shard.Count, "shard"))
	found := map[int]string{}
	tasks := map[string]record.Task{}
	var stops []string
	for _, s := range shards {
		if s.Shard.Count != first.Shard.Count || !slices.Equal(s.AllTasks, first.AllTasks) {
			return b, fmt.Errorf("%s and %s are shards of different batches: report each batch by itself", first.dir, s.dir)
		}
		if other, twice := found[s.Shard.Index]; twice {
			return b, fmt.Errorf("%s and %s both hold shard %d: name only one of them", other, s.dir, s.Shard.Index)
		}
		found[s.Shard.Index] = s.dir
		for _, task := range s.Tasks {
			tasks[task.ID], b.dirs[task.ID] = task, filepath.Join(s.dir, task.ID)
		}
		if s.Stopped != "" {
			stops = append(stops, fmt.Sprintf("shard %d: %s", s.Shard.Index, s.Stopped))
		}
		if b.StartedAt.IsZero() || s.StartedAt.Before(b.StartedAt) {
			b.StartedAt = s.StartedAt
		}
		b.TotalCostUSD += s.TotalCostUSD
		b.CostEstimated = b.CostEstimated || s.CostEstimated
		b.DurationMS = max(b.DurationMS, s.DurationMS) // shards run side by side
	}
	b.Stopped = strings.Join(stops, "\n")
	b.gaps = absentShards(found, first.Shard.Count)

	for _, id := range first.AllTasks {
		task, ok := tasks[id]
		if !ok {
			task = record.Task{ID: id, Status: missing, Reason: "in none of the directories given"}
		}
		b.Tasks = append(b.Tasks, task)
		delete(tasks, id)
	}
	for id := range tasks {
		return b, fmt.Errorf("the summary beside %s was altered: its all_tasks lacks this task", b.dirs[id])
	}
	return b, nil
}

func absentShards(found map[int]string, of int) []string {
	var absent []string
	for i := 1; i <= of && len(absent) < maxRows; i++ {
		if found[i] == "" {
			absent = append(absent, fmt.Sprintf("shard %d/%d", i, of))
		}
	}
	return absent
}
