package registry_test

import (
	"archive/tar"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	server "github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/cluster/registry"
	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

func tree(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

// contents returns those of an image's files, as a node would get them.
func contents(t *testing.T, ref string) (all []string) {
	digest, err := name.NewDigest(ref)
	require.NoError(t, err)
	image, err := remote.Image(digest)
	require.NoError(t, err)
	require.NoError(t, validate.Image(image))
	archive := mutate.Extract(image)
	defer archive.Close()
	require.NoError(t, tarball.Each(archive, func(header *tar.Header, content io.Reader) error {
		data, err := io.ReadAll(content)
		if header.Typeflag == tar.TypeReg {
			all = append(all, string(data))
		}
		return err
	}))
	return all
}

func TestOnlyWhatMayBeReadIsPushedAndOnlyOnce(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	var writes atomic.Int32
	store := server.New(server.Logger(log.New(io.Discard, "", 0)))
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			writes.Add(1)
		}
		store.ServeHTTP(w, r)
	}))
	defer listener.Close()

	const secret = "a-secret-of-some-length"
	root := tree(t, map[string]string{"bin/sh": "shell", "etc/claude-code/planted": "planted"})
	work := tree(t, map[string]string{"src/a": "code", ".env": "hidden", "keys/id": "hidden", "config": "key=" + secret})
	layers := []layer.Layer{{
		{Path: "/etc/claude-code", Mode: 0o755, Dir: true, Opaque: true}, {Path: "/ours", Data: []byte("ours")},
	}}
	sharing := layer.Sharing{
		Dirs:    []layer.SharedDir{{Dir: work, Target: "/workspace", Except: map[string]bool{".env": true, "keys": true}}},
		Secrets: []string{secret},
	}
	publish := func() (*registry.Published, error) {
		r, err := registry.New(strings.TrimPrefix(listener.URL, "http://") + "/pods")
		require.NoError(t, err)
		return r.Publish(t.Context(), root, layers, sharing, func(string) {})
	}

	first, err := publish()
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"shell", "ours"}, contents(t, first.Image))
	assert.ElementsMatch(t, []string{"shell", "ours", "code"}, contents(t, first.FillImage))
	info, err := os.Stat(work + "/src/a")
	require.NoError(t, err)
	assert.NotEmpty(t, first.Held("/workspace/src/a", info.Size(), info.ModTime()))
	assert.Empty(t, first.Held("/workspace/src/a", info.Size(), info.ModTime().Add(1)), "an edit")

	// Another runner has no cache.
	writes.Store(0)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	second, err := publish()
	require.NoError(t, err)
	assert.Equal(t, first.FillImage, second.FillImage)

	layers[0][1].Data = []byte("echo " + secret)
	_, err = publish()
	assert.ErrorContains(t, err, "/ours holds a secret")
	assert.Zero(t, writes.Load())
}

func TestARepositoryNamesItsRegistry(t *testing.T) {
	for _, repository := range []string{"", "pods", "team/pods", "registry.test/pods:latest", "https://registry.test/pods"} {
		_, err := registry.New(repository)
		assert.ErrorContains(t, err, "HOST/NAME", repository)
	}
}
