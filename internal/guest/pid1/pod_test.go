//go:build linux

package main

import (
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAPodWithItsOwnNetworkIsIsolated(t *testing.T) {
	assert.True(t, hasOwnNetwork(1, "192.0.2.2", "192.0.2.1"))
	assert.False(t, hasOwnNetwork(1, "192.0.2.1", "192.0.2.1"), "hostNetwork")
	assert.False(t, hasOwnNetwork(1, "", "192.0.2.1"))
	assert.False(t, hasOwnNetwork(1, "192.0.2.2", ""))
	assert.False(t, hasOwnNetwork(2, "192.0.2.2", "192.0.2.1"), "no container")
}

func TestAFileThatMovedWithItsDirectoryIsNotAsItCame(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, dir := range []string{"a", "b"} {
		require.NoError(t, os.Mkdir(dir, 0o700))
		require.NoError(t, os.WriteFile(dir+"/f", []byte(dir), 0o600))
	}
	versions := func() map[string]version {
		all := map[string]version{}
		require.NoError(t, eachEntry(".", func(path string, info fs.FileInfo) { all[path] = versionOf(path, info) }))
		return all
	}
	came := versions()
	assert.Equal(t, came, versions())
	require.NoError(t, os.RemoveAll("b"))
	require.NoError(t, os.Rename("a", "b"))
	assert.NotContains(t, []version{came["a/f"], came["b/f"]}, versions()["b/f"])
}
