package report

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

func TestAStoredRunRendersAsItWasWritten(t *testing.T) {
	dir := store(t, filepath.Join(t.TempDir(), "fix"), sampleRun())
	for _, path := range []string{dir, dir + "/", filepath.Join(dir, record.ResultFile)} {
		records, err := Load(path)
		require.NoError(t, err)
		assert.Equal(t, render(t, Text, sampleRun()), render(t, Text, records...))
	}
}

func TestARefusalHasOnlyItsResult(t *testing.T) {
	dir := folder(t, map[string]string{record.ResultFile: `{"version":1,"status":"refused","reason":"no engine"}`})
	records, err := Load(dir)
	require.NoError(t, err)
	assert.Contains(t, render(t, Text, records...), "REFUSED  "+filepath.Base(dir)+": no engine\n")
}

func TestASavedVerificationMayHaveABOMAndCRLF(t *testing.T) {
	v := Verification(sampleVerification())
	saved := "\ufeff" + strings.ReplaceAll(render(t, JSON, v), "\n", "\r\n")
	dir := folder(t, map[string]string{record.VerificationFile: saved, "other.json": saved})
	records, err := Load(dir, filepath.Join(dir, "other.json"))
	require.NoError(t, err)
	assert.Equal(t, render(t, Text, v, v), render(t, Text, records...))
}

func TestBadRecordsAreNamed(t *testing.T) {
	const result = `{"version":1,"status":"success"}`
	for want, files := range map[string]map[string]string{
		"holds no run":                 {},
		"or was killed":                {record.AuditFile: "", record.VerificationFile: "{}"},
		"is damaged, or is not":        {record.VerificationFile: "Probes that did not pass"},
		"is not a verification":        {record.VerificationFile: result},
		"newer sandboxrun":             {record.VerificationFile: `{"version":2}`},
		"was altered":                  {record.VerificationFile: `{"version":1,"verdict":"pass","probes":[{"status":"fail"}]}`},
		"audit.jsonl is damaged":       {record.ResultFile: result, record.AuditFile: "}\n"},
		"verification.json is damaged": {record.ResultFile: result, record.VerificationFile: "{"},
	} {
		_, err := Load(folder(t, files))
		assert.ErrorContains(t, err, want)
	}
	_, err := Load(filepath.Join(t.TempDir(), "absent"))
	assert.ErrorContains(t, err, "no such file")
}

func TestAPatchThatLinksOutOfTheDirectoryIsNotShown(t *testing.T) {
	dir := folder(t, map[string]string{record.ResultFile: `{"version":1,"status":"success"}`})
	private := filepath.Join(folder(t, map[string]string{"key": "private"}), "key")
	require.NoError(t, os.Symlink(private, filepath.Join(dir, record.PatchFile)))
	_, err := Load(dir)
	assert.ErrorContains(t, err, "cannot read changes.patch")
}

func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}
