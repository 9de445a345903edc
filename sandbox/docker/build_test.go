package docker

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"testing"

	"github.com/docker/docker/api/types/registry"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// buildRequest returns what a daemon of another CPU is sent for a build.
func buildRequest(t *testing.T, base string, local bool) (logins map[string]registry.AuthConfig, args map[string]string) {
	daemon := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path.Base(r.URL.Path) {
		case "info":
			_, _ = io.WriteString(w, `{"OSType": "linux", "Architecture": "other"}`)
		case "build":
			header, err := base64.URLEncoding.DecodeString(r.Header.Get("X-Registry-Config"))
			assert.NoError(t, err)
			assert.NoError(t, json.Unmarshal(header, &logins))
			assert.NoError(t, json.Unmarshal([]byte(r.FormValue("buildargs")), &args))
		}
	}))
	defer daemon.Close()
	t.Setenv("DOCKER_HOST", "tcp://"+daemon.Listener.Addr().String())
	e := &Engine{}
	_, err := e.Host(t.Context())
	require.NoError(t, err)
	e.host.Local = local
	if base == "" {
		require.NoError(t, e.buildDefault(t.Context(), func(string) {}))
	} else {
		require.NoError(t, e.Build(t.Context(), base, "result", func(string) {}))
	}
	return logins, args
}

func TestBuildsGetTheBasesLoginAndTheProxies(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{
		"auths": {"https://index.docker.io/v1/": {"username": "hub", "password": "p"},
			"own.test": {"username": "own", "password": "p"}},
		"proxies": {"default": {"httpsProxy": "http://configured.test"}}}`), 0o600))
	t.Setenv("DOCKER_CONFIG", dir)
	t.Setenv("PATH", "") // no mmdebstrap
	t.Setenv("http_proxy", "http://127.0.0.1:1")
	t.Setenv("https_proxy", "http://127.0.0.1:1")

	logins, args := buildRequest(t, "own.test/base:1", true)
	assert.Len(t, logins, 1)
	assert.Equal(t, "own", logins["own.test"].Username)
	assert.Equal(t, "http://configured.test", args["https_proxy"])
	assert.Equal(t, "http://127.0.0.1:1", args["http_proxy"])

	logins, args = buildRequest(t, "", false)
	assert.Equal(t, "hub", logins["https://index.docker.io/v1/"].Username)
	assert.Equal(t, "http://configured.test", args["HTTPS_PROXY"])
	assert.NotContains(t, args, "http_proxy", "our proxy may mean nothing on another machine")
}
