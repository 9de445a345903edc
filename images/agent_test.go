package images

import (
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

const (
	unpinnedVersion = "9.0.0"
	tamperedVersion = "9.0.1" // whose package does not match the registry's own hash
)

// npmMirror points the real npm at a registry on loopback, whose every package
// holds the program "not the CLI". It returns the count of downloads.
func npmMirror(t *testing.T) *atomic.Int32 {
	t.Helper()
	var pkg bytes.Buffer
	zipped := gzip.NewWriter(&pkg)
	_, err := zipped.Write(tarOf(t, "package/claude=not-the-CLI package/package.json={}"))
	require.NoError(t, err)
	require.NoError(t, zipped.Close())

	var downloads atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/package.tgz" {
			downloads.Add(1)
			_, _ = w.Write(pkg.Bytes())
			return
		}
		var versions []string
		for version, hashed := range map[string][]byte{AgentVersion: pkg.Bytes(), unpinnedVersion: pkg.Bytes(), tamperedVersion: nil} {
			sum := sha512.Sum512(hashed)
			versions = append(versions, fmt.Sprintf(
				`%[1]q: {"name": %[2]q, "version": %[1]q, "dist": {"tarball": "http://%[3]s/package.tgz", "integrity": "sha512-%[4]s"}}`,
				version, r.URL.Path[1:], r.Host, base64.StdEncoding.EncodeToString(sum[:])))
		}
		fmt.Fprintf(w, `{"name": %q, "versions": {%s}}`, r.URL.Path[1:], strings.Join(versions, ","))
	}))
	t.Cleanup(server.Close)

	freshCache(t)
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(strings.ToLower(name), "npm_config_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("npm_config_registry", server.URL)
	t.Setenv("npm_config_noproxy", "127.0.0.1")
	t.Setenv("npm_config_fetch_retries", "0")
	return &downloads
}

func TestAgentIsFetchedOnce(t *testing.T) {
	downloads := npmMirror(t)
	repository := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(repository, ".npmrc"), []byte("@anthropic-ai:registry=http://127.0.0.1:1"), 0o600))
	t.Chdir(repository)

	var warnings atomic.Int32
	var group errgroup.Group
	for range 4 {
		group.Go(func() error {
			_, err := Agent(t.Context(), unpinnedVersion, func(line string) {
				if strings.Contains(line, "no hash is pinned") {
					warnings.Add(1)
				}
			})
			return err
		})
	}
	require.NoError(t, group.Wait())
	assert.EqualValues(t, 1, downloads.Load())
	assert.EqualValues(t, 1, warnings.Load())

	t.Setenv("PATH", "")
	path, err := Agent(t.Context(), unpinnedVersion, nil)
	require.NoError(t, err)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "not-the-CLI", string(data))
}

func TestAgentRefusals(t *testing.T) {
	npmMirror(t)
	for version, want := range map[string]string{
		"":              "not the pinned sha512-",
		tamperedVersion: "EINTEGRITY",
		"8.0.0":         "check that `npm view",
		"latest":        "not exact",
		"../1.2.3":      "not exact",
	} {
		_, err := Agent(t.Context(), version, nil)
		assert.ErrorContains(t, err, want, version)
	}
	t.Setenv("PATH", "")
	_, err := Agent(t.Context(), "", nil)
	assert.ErrorContains(t, err, "npm is not installed")

	entries, err := entriesOf(agentKind)
	require.NoError(t, err)
	assert.Empty(t, entries)
}

func TestAgentIsFetchedForTheEnginesCPU(t *testing.T) {
	npmMirror(t)
	for goarch, npmName := range map[string]string{"amd64": "x64", "arm64": "arm64"} {
		_, err := AgentFor(t.Context(), "", goarch, nil)
		assert.ErrorContains(t, err, "not the pinned sha512-"+agentHashes[AgentVersion+"-"+npmName])
	}
	_, err := AgentFor(t.Context(), "", "s390x", nil)
	assert.ErrorContains(t, err, "no Claude Code CLI for s390x")
}

func TestAnUnknownAuthorityNamesTheVariable(t *testing.T) {
	npmMirror(t)
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	t.Setenv("npm_config_registry", server.URL)
	_, err := Agent(t.Context(), "", nil)
	assert.ErrorContains(t, err, "set NODE_EXTRA_CA_CERTS")
}
