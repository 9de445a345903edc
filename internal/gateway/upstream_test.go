package gateway

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFromEnvNamesTheMistake(t *testing.T) {
	for _, c := range [][3]string{
		{apiKeyVariable, " ", "no credential"},
		{apiKeyVariable, "two\nlines", "line break"},
		{"CLAUDE_CODE_USE_BEDROCK", "1", "Bedrock is not supported"},
		{"CLAUDE_CODE_USE_VERTEX", "true", "Vertex is not supported"},
		{"CLAUDE_CODE_USE_MANTLE", "1", "Mantle is not supported"},
		{"CLAUDE_CODE_USE_FOUNDRY", " Yes\r", "Foundry is not supported"},
		{"CLAUDE_CODE_USE_ANTHROPIC_AWS", "1", "AWS is not supported"},
		{"CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", "on", "Google Cloud is not supported"},
		{"CLAUDE_CODE_USE_GATEWAY", "1", "gateway is not supported"},
		{"ANTHROPIC_UNIX_SOCKET", "/run/api.sock", "socket is not supported"},
		{"ANTHROPIC_BASE_URL", "llm.example.com", "not an http or https URL"},
		{"ANTHROPIC_BASE_URL", "https://me:hunter2@llm.example.com", "ANTHROPIC_CUSTOM_HEADERS"},
		{"ANTHROPIC_CUSTOM_HEADERS", "A: b\nhunter2", "line 2"},
		{"https_proxy", "ftp://me:hunter2@proxy.example.com", "https_proxy is not"},
		{"NODE_EXTRA_CA_CERTS", "/nonexistent", "NODE_EXTRA_CA_CERTS"},
	} {
		variables := env{apiKeyVariable: fakeKey, "CLAUDE_CODE_USE_BEDROCK": "0"}
		variables[c[0]] = c[1]
		_, err := FromEnv(variables.get)
		require.ErrorContains(t, err, c[2])
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestUpstreamKeepsItsSecrets(t *testing.T) {
	upstream, err := FromEnv(env{
		apiKeyVariable: fakeKey, "ANTHROPIC_DEFAULT_HAIKU_MODEL": "small",
		"ANTHROPIC_CUSTOM_HEADERS": "X-Proxy-Auth: Bearer header-secret\nX-Team: platform-team",
	}.get)
	require.NoError(t, err)
	assert.Equal(t, []string{fakeKey, "header-secret"}, upstream.Secrets())
	printed := fmt.Sprintf("%v %+v %#v %v", upstream, upstream, upstream, upstream.SandboxEnv("127.0.0.1:1"))
	assert.NotContains(t, printed, fakeKey)
	assert.Contains(t, printed, "ANTHROPIC_DEFAULT_HAIKU_MODEL=small")
}

func TestCompanyAuthority(t *testing.T) {
	api := httptest.NewTLSServer(http.HandlerFunc(answer100Tokens))
	defer api.Close()
	variables := env{apiKeyVariable: fakeKey, "ANTHROPIC_BASE_URL": api.URL}
	r := serve(t, Config{}, variables)
	status, header, answer := r.post(t, hello)
	assert.Equal(t, "false", header.Get("X-Should-Retry"))
	assert.ErrorContains(t, <-r.fatal, "set SSL_CERT_FILE or NODE_EXTRA_CA_CERTS")
	assert.True(t, r.Unavailable())
	assert.Equal(t, http.StatusBadGateway, status)
	assert.Contains(t, answer, "certificate")

	variables["NODE_EXTRA_CA_CERTS"] = filepath.Join(t.TempDir(), "ca.pem")
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})
	require.NoError(t, os.WriteFile(variables["NODE_EXTRA_CA_CERTS"], authority, 0o600))
	status, _, _ = serve(t, Config{}, variables).post(t, hello)
	assert.Equal(t, http.StatusOK, status)
}

// Only the choice of proxy is tested here, since a broken one would look up the name.
func TestProxyIsChosenForTheEndpoint(t *testing.T) {
	for noProxy, want := range map[string]string{"": "http://proxy.example.com:3128", ".example.com": "<nil>"} {
		upstream, err := FromEnv(env{
			apiKeyVariable: fakeKey, "ANTHROPIC_BASE_URL": "https://llm.example.com",
			"https_proxy": "proxy.example.com:3128", "NO_PROXY": noProxy,
		}.get)
		require.NoError(t, err)
		proxy, err := upstream.transport.(*http.Transport).Proxy(nil)
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(proxy))
	}
}
