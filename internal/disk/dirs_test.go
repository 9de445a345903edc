package disk

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFollowsXDGAndIgnoresRelativePaths(t *testing.T) {
	home, cache := t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", cache)
	t.Setenv("XDG_STATE_HOME", "relative")

	dir, err := CacheDir("a", "b")
	require.NoError(t, err)
	require.Equal(t, filepath.Join(cache, "sandboxrun/a/b"), dir)

	dir, err = StateDir()
	require.NoError(t, err)
	require.Equal(t, filepath.Join(home, ".local/state/sandboxrun"), dir)
	info, err := os.Stat(dir)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o700), info.Mode().Perm())
}

func TestNamesTheVariableToSet(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", "/dev/null")
	_, err := CacheDir()
	require.ErrorContains(t, err, "set XDG_CACHE_HOME")
}
