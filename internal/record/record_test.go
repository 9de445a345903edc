package record

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func create(t *testing.T, out string) *Dir {
	t.Helper()
	d, err := Create(out)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return d
}

func TestOnlySuccessExitsZero(t *testing.T) {
	for status, code := range map[Status]int{
		Success: 0, GateFailed: 1, "": 1, "unknown": 1, Timeout: 124, Refused: 125, Interrupted: 130, OutOfMemory: 137,
	} {
		assert.Equal(t, code, status.ExitCode(), status)
	}
}

func TestResultIsReadBackWithEmptyLists(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	d := create(t, "")
	written := &Result{Status: Refused, Reason: "no engine"}
	require.NoError(t, d.WriteResult(written))

	read, err := ReadResult(d.Path)
	require.NoError(t, err)
	assert.Equal(t, written, read)
	assert.Equal(t, []Denial{}, read.Denials)
	assert.Equal(t, []string{}, read.ChangedFiles)
}

func TestBadResultsAreNamed(t *testing.T) {
	for content, want := range map[string]string{
		`{"version":1,"sta`:                "damaged",
		`{"version":2,"status":"success"}`: "newer sandboxrun",
		`{}`:                               "not a run's result",
	} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, ResultFile), []byte(content), 0o600))
		_, err := ReadResult(dir)
		assert.ErrorContains(t, err, want)
	}
}

func TestTwoRunsCannotShareADirectory(t *testing.T) {
	_, err := Create(create(t, t.TempDir()).Path)
	assert.ErrorContains(t, err, "another run")
}

func TestAuditIsRedactedBeforeItIsCut(t *testing.T) {
	d := create(t, t.TempDir())
	d.SetRedact(func(s string) string { return strings.ReplaceAll(s, "topsecret", "*********") })
	d.Audit(Event{Kind: KindToolCall, Input: strings.Repeat("x", maxField-5) + "topsecret", Reason: "topsecret"})

	events, err := ReadAudit(d.Path)
	require.NoError(t, err)
	require.Len(t, events, 1)
	assert.True(t, strings.HasSuffix(events[0].Input, "x*****…"))
	assert.Equal(t, "*********", events[0].Reason)
}

func TestFullAuditSaysSoOnce(t *testing.T) {
	d := create(t, t.TempDir())
	d.audit.limit = 1000
	for range 100 {
		d.Audit(Event{Kind: KindConnection})
	}
	events, err := ReadAudit(d.Path)
	require.NoError(t, err)
	assert.Less(t, len(events), 20)
	assert.Contains(t, events[len(events)-1].Text, "limit")
	assert.Equal(t, KindConnection, events[len(events)-2].Kind)
}
