package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record/report"
)

func TestApplyRefusesASummaryThatCallsAFailureASuccess(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("../../testdata/v1/batch")))
	_, _, err := stepsIn(dir, t.TempDir())
	require.NoError(t, err)

	result := filepath.Join(dir, "discount", "result.json")
	require.NoError(t, exec.Command("sed", "-i.old", `s/"success"/"gate_failed"/`, result).Run())
	_, _, err = stepsIn(dir, t.TempDir())
	require.ErrorIs(t, err, report.ErrAltered)
}
