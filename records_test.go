package sandboxrun_test

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/batch"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/report"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/policy"
)

// version1 returns a copy of the stored records.
func version1(t *testing.T) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	return dir
}

func readText(t *testing.T, path ...string) string {
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(data)
}

// holdsAll checks that value has every field of the stored document. It may have more.
func holdsAll[T any](t *testing.T, stored string, value T) {
	t.Helper()
	data, err := json.Marshal(value)
	require.NoError(t, err)
	var was, is any
	require.NoError(t, json.Unmarshal([]byte(stored), &was))
	require.NoError(t, json.Unmarshal(data, &is))
	assert.Equal(t, was, onlyFieldsOf(was, is))
}

func onlyFieldsOf(was, is any) any {
	switch is := is.(type) {
	case map[string]any:
		old, _ := was.(map[string]any)
		for key, value := range is {
			if _, known := old[key]; known {
				is[key] = onlyFieldsOf(old[key], value)
			} else {
				delete(is, key)
			}
		}
	case []any:
		old, _ := was.([]any)
		for i := range min(len(old), len(is)) {
			is[i] = onlyFieldsOf(old[i], is[i])
		}
	}
	return is
}

func TestVersion1RecordsOpenWhole(t *testing.T) {
	dir := filepath.Join("testdata", "v1", "batch")
	for _, name := range []string{
		"summary.json", "discount/result.json", "port/result.json", ".batch/discount/1/result.json", "discount/verification.json",
	} {
		records, err := report.Load(filepath.Join(dir, name))
		require.NoError(t, err)
		holdsAll(t, readText(t, dir, name), records[0])
		for _, format := range report.Formats {
			assert.NoError(t, report.Write(io.Discard, report.Format(format), records...), "%s as %s", name, format)
		}
	}
	for _, id := range []string{"discount", "port"} {
		events, err := record.ReadAudit(filepath.Join(dir, id))
		require.NoError(t, err)
		holdsAll(t, "["+strings.ReplaceAll(strings.TrimSpace(readText(t, dir, id, record.AuditFile)), "\n", ",")+"]", events)
	}
}

func TestVersion1BatchResumesWithNothingToPayFor(t *testing.T) {
	dir := version1(t)
	p, err := policy.Load(filepath.Join(dir, "policy.yaml"))
	require.NoError(t, err)
	assert.Equal(t, policy.Limits{CPUs: 1, Memory: 1 << 30, Pids: 256, Timeout: 5 * time.Minute}, p.Limits)
	tasks, err := batch.Load(filepath.Join(dir, "tasks.yaml"), dir, p)
	require.NoError(t, err)
	// The digest covers every key that the policy and the task set.
	assert.Contains(t, readText(t, dir, "batch/discount/verification.json"), tasks[0].Policy(p).Digest())

	stored, err := record.ReadSummary(filepath.Join(dir, "batch"))
	require.NoError(t, err)
	for i := range tasks {
		tasks[i].Workdir = stored.Tasks[i].Workdir
	}
	b, err := batch.Open(batch.Config{Tasks: tasks, Policy: p, Out: filepath.Join(dir, "batch"), Jobs: 1})
	require.NoError(t, err)
	defer b.Close()
	require.Equal(t, batch.Counts{Total: 2, Succeeded: 1, Failed: 1, Earlier: 2}, b.Progress().Counts)
	outcome, err := b.Run(t.Context(), nil, nil)
	require.NoError(t, err)
	assert.Equal(t, stored.Tasks, outcome.Summary.Tasks)
}

func TestVersion1PatchApplies(t *testing.T) {
	dir := version1(t)
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	target, err := workspace.OpenTarget(t.Context(), filepath.Join(dir, "project"), func(string) {})
	require.NoError(t, err)
	_, err = target.Apply(t.Context(), filepath.Join(dir, "batch", "discount"), false)
	require.NoError(t, err)
	assert.Contains(t, readText(t, dir, "project", "prices.py"), "price * (100 - percent) / 100")
}

func TestVersion1PolicyKeepsItsMeaning(t *testing.T) {
	p, err := policy.Load("testdata/v1/every-key.yaml")
	require.NoError(t, err)
	assert.Equal(t, "sha256:a30bf711e50615bd46a7ef75251b7964bd0da81ed8a01ee5c732149b531475ba", p.Digest())
}
