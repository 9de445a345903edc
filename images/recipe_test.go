package images

import (
	"net/http"
	"net/http/httptest"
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

func TestBuildRootfsSaysWhatIsWrong(t *testing.T) {
	freshCache(t)
	mirror := httptest.NewServer(http.NotFoundHandler())
	defer mirror.Close()
	t.Setenv(mirrorVariable, mirror.URL)
	t.Setenv("http_proxy", "")
	_, err := BuildRootfs(t.Context(), nil)
	assert.ErrorContains(t, err, mirror.URL)
	assert.ErrorContains(t, err, "set http_proxy or "+mirrorVariable)

	t.Setenv("PATH", "")
	_, err = BuildRootfs(t.Context(), nil)
	assert.ErrorIs(t, err, ErrNoBuilder)
}
