package runs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
)

func newState(t testing.TB) string {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	state, err := disk.StateDir()
	require.NoError(t, err)
	return state
}

// store makes a directory of names, each followed by its content.
func store(t testing.TB, dir string, files ...string) string {
	for i := 0; i < len(files); i += 2 {
		file := filepath.Join(dir, files[i])
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
		require.NoError(t, os.WriteFile(file, []byte(files[i+1]), 0o600))
	}
	return dir
}

// ended stores a run that succeeded some days ago.
func ended(t testing.TB, dir string, days int, files ...string) string {
	result, err := (&record.Result{
		Status: record.Success, StartedAt: time.Now().AddDate(0, 0, -days), Result: strings.Repeat("Done. ", 100),
	}).Encode()
	require.NoError(t, err)
	return store(t, dir, append([]string{record.ResultFile, string(result)}, files...)...)
}

func begin(t testing.TB, dir, workdir string, batch bool) *Start {
	start, err := Begin(dir, workdir, batch)
	require.NoError(t, err)
	t.Cleanup(start.Close)
	return start
}

func listed(t *testing.T) (rows []string) {
	runs, err := List()
	require.NoError(t, err)
	for _, r := range runs {
		rows = append(rows, fmt.Sprint(filepath.Base(r.Dir), " ", r.Status, " ", r.Workdir))
	}
	return rows
}

const (
	inPlace     = `{"workdir": {}}`
	onCopy      = `{"workdir": {"copy": true}}`
	killedBatch = `{"version": 1, "tasks": [{"id": "a", "status": "success"}, {"id": "b", "status": "running"}]}`
)

func TestListAndLast(t *testing.T) {
	state := newState(t)
	out := t.TempDir()
	assert.Empty(t, listed(t))
	ended(t, state+"/runs/released", 3, record.OriginFile, `{"workdir": "/w"}`)
	begin(t, ended(t, out+"/reused", 2), "/other", false).Close()
	begin(t, out+"/reused", "/w", false).Close()
	begin(t, out+"/reused", "/mistake", false).Undo()
	begin(t, out+"/removed", "/w", false).Close()
	begin(t, store(t, state+"/runs/damaged", record.AuditFile, "", record.ResultFile, "{"), "/d", false).Close()
	begin(t, store(t, out+"/batch", record.BatchLockFile, "", record.SummaryFile, killedBatch), "/b", true).Close()
	live := begin(t, store(t, state+"/runs/live", record.AuditFile, ""), "/l", false)
	assert.Equal(t, []string{
		"live running /l", "batch killed /b", "damaged damaged /d", "reused success /w", "released success /w",
	}, listed(t))

	last, err := Last("/w")
	require.NoError(t, err)
	assert.Equal(t, "reused", filepath.Base(last))
	_, err = Last("/l")
	assert.ErrorContains(t, err, "still running")
	_, err = Last("/other")
	assert.ErrorContains(t, err, "no run of /other")

	live.Close()
	assert.Equal(t, "live killed /l", listed(t)[0])
}

func TestPruneSparesWhatExistsNowhereElse(t *testing.T) {
	state := newState(t)
	runs := state + "/runs/"
	const patch = record.PatchFile
	ended(t, runs+"new", 1)
	ended(t, runs+"in-place", 9, patch, "x", record.PolicyFile, inPlace)
	ended(t, runs+"empty", 9, patch, "", record.PolicyFile, onCopy)
	ended(t, runs+"unapplied", 9, patch, "x", record.PolicyFile, onCopy)
	ended(t, runs+"released", 9, patch, "x", record.VerificationFile, `{"notes": ["The sandbox works on a copy of /w."]}`)
	ended(t, runs+"late", 9, "killed-1/"+patch, "x", record.PolicyFile, onCopy)
	require.NoError(t, MarkApplied(ended(t, runs+"applied", 9, patch, "x", record.PolicyFile, onCopy), true))
	require.NoError(t, MarkApplied(ended(t, runs+"reversed", 9, patch, "x", record.PolicyFile, onCopy), true))
	require.NoError(t, MarkApplied(runs+"reversed", false))
	begin(t, ended(t, t.TempDir()+"/out", 9), "/w", false).Close()
	begin(t, ended(t, runs+"live", 9), "/w", false)
	batch := store(t, state+"/batches/batch", record.BatchLockFile, "", "a/"+patch, "x", "b/"+patch, "x",
		record.SummaryFile, `{"version": 1, "started_at": "2020-01-01T00:00:00Z"}`)
	require.NoError(t, MarkApplied(batch+"/a", true))
	killed, err := workspace.Prepare(t.Context(), workspace.Options{Dir: t.TempDir(), RunDir: ended(t, runs+"unfinished", 9)})
	require.NoError(t, err)
	killed.Abandon()

	prune := func(p Pruning) (removed []string) {
		p.OlderThan = 7 * 24 * time.Hour
		require.NoError(t, Prune(p, func(r Run, whyKept string) {
			assert.Equal(t, whyKept != "" || p.DryRun, exists(r.Dir), r.Dir)
			if whyKept == "" {
				removed = append(removed, filepath.Base(r.Dir))
			}
		}))
		return removed
	}
	assert.ElementsMatch(t, []string{"in-place", "empty", "applied"}, prune(Pruning{DryRun: true}))
	assert.ElementsMatch(t, []string{"in-place", "empty", "applied"}, prune(Pruning{}))
	require.NoError(t, MarkApplied(batch+"/b", true))
	assert.Equal(t, []string{"batch"}, prune(Pruning{}))
	assert.ElementsMatch(t, []string{"unapplied", "released", "late", "reversed", "unfinished"}, prune(Pruning{Force: true}))
	assert.ElementsMatch(t, []string{"new success ", "out success /w", "live success /w"}, listed(t))
}

func BenchmarkListTenThousandRuns(b *testing.B) {
	const count = 10_000
	state := newState(b)
	for i := range count {
		begin(b, ended(b, fmt.Sprint(state, "/runs/", i), i), "/w", false).Close()
	}
	for b.Loop() {
		runs, err := List()
		require.NoError(b, err)
		require.Len(b, runs, count)
	}
}
