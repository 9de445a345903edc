package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFloorsGateKeepsItsDirectoryAndItsFreshness(t *testing.T) {
	p, err := onFloors(t, t.TempDir(), "workdir: {cwd: api}", "hooks: {gate: {run: ./check, fresh: true}}")
	require.NoError(t, err)
	assert.Equal(t, Gate{Run: "cd /workspace && bash --norc -c ./check", Fresh: true}, p.Hooks.Gate)
	again, err := p.WithFloors()
	require.NoError(t, err)
	assert.Equal(t, p.Hooks.Gate, again.Hooks.Gate)
}
