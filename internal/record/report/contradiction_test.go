package report

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAResultThatContradictsItsRecordsIsRefused(t *testing.T) {
	for edit, want := range map[string]string{
		`sed -i 's/"passed": true/"passed": false/' discount/result.json`:          "its gate failed",
		`sed -i 's/"reason": ""/"reason": "no turns"/' discount/result.json`:       "gives a reason",
		`sed -i '/"kind":"gate"/d' discount/audit.jsonl`:                           "the audit does not",
		`sed -i 's/"kind":"gate"/&,"failed":true/' discount/audit.jsonl`:           "the audit does not",
		`sed -i '/^    "prices.py"$/d' discount/result.json`:                       "more changed files",
		`sed -i 's/"status": "success"/"status": "timeout"/' discount/result.json`: "that task's result is timeout",
		`cp .batch/discount/1/*.json* discount
		sed -i 's/gate_failed/success/; /"gate": {/s/gate/x/' discount/result.json`: "last gate failed",
	} {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS("../../../testdata/v1/batch")))
		_, err := Load(dir)
		require.NoError(t, err)
		require.NoError(t, exec.Command("sh", "-ec", `cd "$0"; `+edit, dir).Run())
		_, err = Load(dir)
		assert.ErrorContains(t, err, want, edit)
	}
}
