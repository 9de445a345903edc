package policy

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyANameAndAVersionMakeAPackage(t *testing.T) {
	for _, spec := range []string{"nodejs", "NodeJS=22", "python=3.12.*", "gcc_linux-64=14.2.0", "tzdata=2025b"} {
		assert.NoError(t, (&Policy{Packages: []string{spec}}).Validate(), spec)
	}
	for _, spec := range []string{"", "--file", "other::go", "https://a/b", "./a", "a.conda", "go>=1", "go=1=h0", "go 1", "go*",
		"go="} {
		assert.ErrorContains(t, (&Policy{Packages: []string{spec}}).Validate(), "NAME=VERSION", spec)
	}
}

func TestAFloorMustNameABuild(t *testing.T) {
	floor := filepath.Join(t.TempDir(), "floor.yaml")
	under := func(content, image string) error {
		require.NoError(t, os.WriteFile(floor, []byte(content), 0o600))
		_, err := (&Policy{Image: image}).WithFloors(floor)
		return err
	}
	assert.NoError(t, under("limits: {pids: 99}", "node:22"))
	assert.ErrorContains(t, under("limits: {pids: 99}", "dockerfile:/a"), "a build runs outside the sandbox")
	assert.ErrorContains(t, under("limits: {pids: 99}", "devcontainer:/a"), "a build runs outside the sandbox")
	assert.NoError(t, under("image: dockerfile:/a", "dockerfile:/a"))
	assert.Error(t, under("image: dockerfile:/a", "dockerfile:/b"))
}
