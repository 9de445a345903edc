package deep

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
	"github.com/sandboxrun/sandboxrun/sandbox/oci"
	"github.com/sandboxrun/sandboxrun/verify"
)

func TestProbesThatCannotRunAreInconclusive(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	probes := Probes(t.Context(), &oci.Engine{Runtime: "nothing"}, sandbox.Options{Policy: &policy.Policy{}})
	require.Len(t, probes, 5)
	for _, probe := range probes {
		assert.Equal(t, verify.Inconclusive, probe.Status, probe.ID)
	}
}
