package images

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

func TestBuildContextNamesTheBase(t *testing.T) {
	root, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	defer root.Close()
	require.NoError(t, tarball.Unpack(BuildContext("example.com/base:1"), root, tarball.Options{}))

	text, err := root.ReadFile("Dockerfile")
	require.NoError(t, err)
	assert.Contains(t, string(text), "ARG BASE=\"example.com/base:1\"\nFROM ${BASE}\n")
	assert.FileExists(t, root.Name()+"/packages.txt")
}

func TestBuildRootfsWithoutMmdebstrap(t *testing.T) {
	freshCache(t)
	t.Setenv("PATH", "")
	_, err := BuildRootfs(t.Context(), nil)
	assert.ErrorIs(t, err, ErrNoBuilder)
}
