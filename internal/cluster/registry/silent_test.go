package registry

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
)

func TestASilentRegistryIsGivenUp(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer silent.Close()
	r, err := New(silent.Listener.Addr().String() + "/pods")
	require.NoError(t, err)
	r.transport.ResponseHeaderTimeout /= 1000

	_, err = r.Publish(t.Context(), t.TempDir(), nil, layer.Sharing{}, func(string) {})
	assert.ErrorContains(t, err, "timeout awaiting response headers")

	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, r.Check(ctx), context.DeadlineExceeded)
}
