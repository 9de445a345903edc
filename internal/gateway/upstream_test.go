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

func TestCompanyAuthority(t *testing.T) {
	api := httptest.NewTLSServer(http.HandlerFunc(answer100Tokens))
	defer api.Close()
	variables := env{}
	r := serve(t, Config{Upstream: upstreamAt(t, api.URL, nil, variables)})
	status, header, answer := r.post(t, hello)
	assert.Equal(t, "false", header.Get("X-Should-Retry"))
	assert.ErrorContains(t, <-r.fatal, "set SSL_CERT_FILE or NODE_EXTRA_CA_CERTS")
	assert.True(t, r.Unavailable())
	assert.Equal(t, http.StatusBadGateway, status)
	assert.Contains(t, answer, "certificate")

	variables["NODE_EXTRA_CA_CERTS"] = filepath.Join(t.TempDir(), "ca.pem")
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})
	require.NoError(t, os.WriteFile(variables["NODE_EXTRA_CA_CERTS"], authority, 0o600))
	status, _, _ = serve(t, Config{Upstream: upstreamAt(t, api.URL, nil, variables)}).post(t, hello)
	assert.Equal(t, http.StatusOK, status)
}

// Only the choice of proxy is tested here, since a broken one would look up the name.
func TestProxyIsChosenForTheEndpoint(t *testing.T) {
	for noProxy, want := range map[string]string{"": "http://proxy.example.com:3128", ".example.com": "<nil>"} {
		upstream := upstreamAt(t, "https://llm.example.com", nil, env{"https_proxy": "proxy.example.com:3128", "NO_PROXY": noProxy})
		proxy, err := upstream.transport.(*http.Transport).Proxy(&http.Request{URL: upstream.Base})
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(proxy))
	}
}
