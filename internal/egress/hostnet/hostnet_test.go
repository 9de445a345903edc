package hostnet

import (
	"encoding/pem"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type env map[string]string

func (e env) get(name string) string { return e[name] }

func TestProxyFromEnv(t *testing.T) {
	proxy, err := ProxyFromEnv(env{
		"https_proxy": " secure.example.com:3128\r", "ALL_PROXY": "socks5://all.example.com", "no_proxy": "corp.example",
	}.get)
	require.NoError(t, err)
	for target, want := range map[url.URL]string{
		{Scheme: "https", Host: "pkg.example.com:443"}:  "http://secure.example.com:3128",
		{Scheme: "http", Host: "pkg.example.com:80"}:    "socks5://all.example.com",
		{Scheme: "https", Host: "git.corp.example:443"}: "<nil>",
	} {
		got, err := proxy(&target)
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(got))
	}
}

func TestAuthoritiesHoldOnlyCertificates(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	block := func(kind, data string) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: []byte(data)}))
	}
	one, two, key := block("CERTIFICATE", "one"), block("CERTIFICATE", "two"), block("PRIVATE KEY", "key")
	write("two.pem", two)
	got, err := Authorities(env{
		"NODE_EXTRA_CA_CERTS": write("windows.pem", "\ufeff"+strings.ReplaceAll(one+key, "\n", "\r\n")),
		"SSL_CERT_DIR":        dir,
	}.get)
	require.NoError(t, err)
	assert.Equal(t, 1, strings.Count(string(got), one))
	assert.Contains(t, string(got), two)
	assert.NotContains(t, string(got), "PRIVATE")

	_, err = Authorities(env{"SSL_CERT_FILE": write("key.pem", key)}.get)
	assert.ErrorContains(t, err, "SSL_CERT_FILE")
}
