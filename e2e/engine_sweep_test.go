package e2e

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The relay takes away all that would end the container: the end of its stdin, and its removal.
func TestASandboxThatOutlivesCloseIsEndedByTheNextStart(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	direct := *u
	var refusing atomic.Bool
	relay := u.behind(&liar{
		t: t,
		edit: func(r *container.CreateRequest) {
			r.StdinOnce = false
			refusing.Store(true)
		},
		intercept: func(w http.ResponseWriter, r *http.Request) bool {
			if !refusing.Load() || r.Method != http.MethodDelete && !strings.HasSuffix(r.URL.Path, "/wait") {
				return false
			}
			w.WriteHeader(http.StatusInternalServerError)
			_, _ = io.WriteString(w, "the daemon is stuck")
			return true
		},
	})
	direct.sh("true", "--engine=docker").exits(0) // The image is made while the daemon still removes.
	first := u.sh("echo x >.envrc")
	require.Len(t, relay.containers(), 1)
	id := relay.containers()[0]
	t.Cleanup(func() { direct.host("docker", "rm", "--force", "--volumes", id) })
	assert.NotZero(t, first.Code)
	assert.Contains(t, first.Stderr, "could not be removed")
	require.NotEmpty(t, direct.host("docker", "ps", "--quiet", "--filter=id="+id))

	// A start on the other engine cannot remove it either, and says so.
	other := t.TempDir()
	assert.Contains(t, u.sh("true", "-C", other, "--engine=oci").Stderr, "an earlier sandbox may still run")
	assert.FileExists(t, u.path(".envrc"), "the workdir is not finished while its sandbox lives")

	direct.sh("true", "-C", other, "--engine=oci").exits(0)
	assert.Empty(t, direct.host("docker", "ps", "--all", "--quiet", "--filter=id="+id))
	assert.NoFileExists(t, u.path(".envrc"))
	markers, _ := filepath.Glob(u.Home + "/.local/state/sandboxrun/docker/*")
	assert.Empty(t, markers)
}
