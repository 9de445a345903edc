//go:build integration

package images

import (
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func useMirror(t *testing.T, handler http.Handler) (url string) {
	freshCache(t)
	mirror := httptest.NewServer(handler)
	t.Cleanup(mirror.Close)
	t.Setenv(mirrorVariable, mirror.URL)
	t.Setenv("http_proxy", "")
	return mirror.URL
}

func TestBuildRootfsNamesAMirrorThatHasNothing(t *testing.T) {
	url := useMirror(t, http.NotFoundHandler())
	_, err := BuildRootfs(t.Context(), nil)
	assert.ErrorContains(t, err, url)
	assert.ErrorContains(t, err, "set http_proxy or "+mirrorVariable)
}

// To apt, a key made here is as unknown as Debian's is on Ubuntu.
func TestBuildRootfsNamesAMissingKeyring(t *testing.T) {
	sign := exec.Command("sh", "-ec", `trap 'gpgconf --kill gpg-agent' EXIT
		gpg --batch --passphrase '' --quick-generate-key test ed25519
		printf 'Codename: bookworm\nComponents: main\n' | gpg --batch --clearsign`)
	sign.Env = append(sign.Environ(), "GNUPGHOME="+t.TempDir())
	release, err := sign.Output()
	require.NoError(t, err)
	useMirror(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Base(r.URL.Path) != "InRelease" {
			http.NotFound(w, r)
			return
		}
		_, _ = w.Write(release)
	}))
	_, err = BuildRootfs(t.Context(), nil)
	assert.ErrorContains(t, err, "apt-get install debian-archive-keyring")
	assert.ErrorIs(t, err, ErrNoBuilder, "so that Docker builds the Dockerfile")
}
