package record

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func put(t *testing.T, dir, name, content string) {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

func filesIn(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(filepath.Join(dir, name)) // a directory has none
		files[name] = string(content)
		return err
	}))
	return files
}

// runIn leaves the records of a run with that patch, or of a refusal if there is none.
func runIn(t *testing.T, out, patch string) {
	t.Helper()
	d := create(t, out)
	status := Refused
	if patch != "" {
		status = Success
		put(t, out, PatchFile, patch)
		put(t, out, "commits-1.bundle", patch)
	}
	require.NoError(t, d.Close())
	require.NoError(t, d.WriteResult(&Result{Status: status}))
}

func TestTheLastRunThatWorkedIsKeptInPrevious(t *testing.T) {
	out := t.TempDir()
	put(t, out, "notes", "mine")
	put(t, out, SummaryFile, `{"mine": true}`)
	for _, step := range []struct{ patch, previous string }{
		{"one", ""}, {"", "one"}, {"", "one"}, {"two", "one"}, {"three", "two"},
	} {
		runIn(t, out, step.patch)
		files := filesIn(t, out)
		assert.Equal(t, step.patch, files[PatchFile])
		assert.Equal(t, step.patch, files["commits-1.bundle"])
		assert.Equal(t, step.previous, files["previous/"+PatchFile])
		assert.Equal(t, "mine", files["notes"])
		assert.NotContains(t, files, expiredDir)
	}
	result, err := ReadResult(filepath.Join(out, PreviousDir))
	require.NoError(t, err)
	assert.Equal(t, Success, result.Status)
}

func TestUndoLeavesTheDirectoryAsItWas(t *testing.T) {
	top := t.TempDir()
	out := filepath.Join(top, "new", "out")
	for _, patch := range []string{"one", "two", "", "three"} {
		before := filesIn(t, top)
		d, err := Create(out)
		require.NoError(t, err)
		d.Audit(Event{Kind: KindNote})
		require.NoError(t, d.WriteFile(PolicyFile, nil))
		require.NoError(t, d.Undo())
		assert.Equal(t, before, filesIn(t, top))
		runIn(t, out, patch)
	}
}

func TestWhatNoRunWroteIsNeverReplaced(t *testing.T) {
	for _, c := range []struct {
		afterRun            bool
		name, content, says string
	}{
		{false, ResultFile, `{"version": 1, "status": "ok"}`, "its result.json"},
		{true, ResultFile, "mine", "its result.json"},
		{false, AuditFile, `{"user": "me"}`, "its audit.jsonl"},
		{false, PatchFile, "mine", "its changes.patch"},
		{false, PolicyFile, "{}", "its policy.json"},
		{false, BundleFile, "mine", "its commits.bundle"},
		{true, SessionFile + "/file", "mine", "its session.jsonl"},
		{true, PreviousDir, "mine", "its previous"},
		{true, PreviousDir + "/notes", "mine", "its previous"},
		{true, PreviousDir + "/" + PatchFile, "mine", "its previous"},
		{false, BatchStateDir + "/.lock", "", "a batch"},
		{false, SummaryFile, `{"version": 1, "tasks": [], "total_cost_usd": 0}`, "a batch"},
		{true, TaskFile, "{}", "a batch"},
	} {
		top := t.TempDir()
		out := filepath.Join(top, "out")
		if c.afterRun {
			runIn(t, out, "one")
		}
		put(t, top, BatchStateDir+"/.lock", "")
		put(t, out, c.name, c.content)
		before := filesIn(t, top)
		_, err := Create(out)
		assert.ErrorContains(t, err, c.says)
		assert.Equal(t, before, filesIn(t, top), c.name)
	}
}

func TestALinkAmongEarlierRecordsIsNotFollowed(t *testing.T) {
	out, elsewhere := t.TempDir(), t.TempDir()
	runIn(t, out, "one")
	put(t, elsewhere, "precious", "kept")
	require.NoError(t, os.Symlink(filepath.Join(elsewhere, "precious"), filepath.Join(out, TranscriptFile)))
	create(t, out).Transcript([]byte("{}"))
	assert.Equal(t, "kept", filesIn(t, elsewhere)["precious"])
}

func TestABatchNeedsADirectoryOfItsOwn(t *testing.T) {
	run, mine := t.TempDir(), t.TempDir()
	runIn(t, run, "one")
	put(t, mine, "junit.xml", "mine")
	assert.ErrorContains(t, CheckBatchDir(run), "records of a run")
	assert.ErrorContains(t, CheckBatchDir(mine, "junit.xml"), "in the way")
	assert.NoError(t, CheckBatchDir(filepath.Join(mine, "new"), "junit.xml"))
	assert.NoError(t, CheckOneKind(run))

	put(t, run, BatchStateDir+"/.lock", "")
	assert.ErrorContains(t, CheckOneKind(run), "both a run and a batch")
}
