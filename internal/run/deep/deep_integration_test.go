//go:build integration

package deep

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
	"github.com/sandboxrun/sandboxrun/sandbox/oci"
	"github.com/sandboxrun/sandboxrun/verify"
)

// Limits beyond each test's bound look to it like limits that are not enforced.
func TestEachProbeFailsWhereItsLimitDoesNotBite(t *testing.T) {
	caches, err := os.UserCacheDir()
	require.NoError(t, err)
	t.Setenv("XDG_CACHE_HOME", filepath.Join(caches, "sandboxrun-test"))
	t.Setenv("GOCACHE", filepath.Join(caches, "go-build"))
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	loose := policy.Limits{Memory: 4 * memory, Pids: 4 * pids, Tmp: 4 * tmp, CPUs: 2, Timeout: time.Minute}
	for _, test := range tests {
		if test.kind == "time" {
			test.bound = 1500
		}
		probe := test.probe(test.run(t.Context(), &oci.Engine{}, sandbox.Options{Policy: &policy.Policy{}}, loose))
		assert.Equal(t, verify.Fail, probe.Status, "%s: %s", probe.ID, probe.Observed)
	}
}
