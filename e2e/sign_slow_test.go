//go:build slow

package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/attest"
)

func TestSlowCosignVerifiesAnAttestation(t *testing.T) {
	t.Parallel()
	tools := filepath.Join(cache, "cosign")
	output, err := exec.Command("micromamba", "create", "-qy", "-p", tools, "--override-channels", "-c", "conda-forge", "cosign=3").
		CombinedOutput()
	require.NoError(t, err, "%s", output)
	for _, algorithm := range [][]string{{"ed25519"}, {"ec", "-pkeyopt", "ec_paramgen_curve:P-256"}} {
		u := newUser(t)
		sign, verify := u.keys("../key.pem", algorithm...)
		out := u.sh("true", sign).exits(0).Out
		cosign := func() error {
			cmd := exec.Command("unshare", "--net", filepath.Join(tools, "bin/cosign"), "verify-blob-attestation",
				"--key", strings.TrimPrefix(verify, "--verify-key="), "--signature", filepath.Join(out, record.AttestationFile),
				"--insecure-ignore-tlog", "--type", attest.PredicateType, filepath.Join(out, record.ResultFile))
			cmd.Env = u.Env
			output, err = cmd.CombinedOutput()
			return err
		}
		require.NoError(t, cosign(), "%s: %s", algorithm, output)
		u.write(filepath.Join(out, record.ResultFile), "{}")
		assert.Error(t, cosign())
	}
}
