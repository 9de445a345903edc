package hostnet

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

var (
	// authorityVariables each name a file of certificate authorities.
	authorityVariables = []string{"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}
	// Where an administrator adds authorities on Debian and on Fedora.
	localAuthorities = []string{"/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors"}
	systemBundles    = []string{
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	}
)

// Authorities returns, as PEM, every certificate authority that this machine
// trusts. It returns nil if neither a variable nor the administrator has added
// to the distribution's own. Only certificates are copied, never a private key
// that shares their file.
func Authorities(getenv func(string) string) ([]byte, error) {
	var all bundle
	for _, name := range authorityVariables {
		path := strings.TrimSpace(getenv(name))
		if path == "" {
			continue
		}
		if err := all.addFile(path); err != nil {
			return nil, fmt.Errorf("%s: %w: name a PEM file of certificates, or unset it", name, err)
		}
	}
	for _, dir := range filepath.SplitList(getenv("SSL_CERT_DIR")) {
		entries, _ := os.ReadDir(dir) // as in OpenSSL, what is missing or no certificate is passed over
		for _, entry := range entries {
			_ = all.addFile(filepath.Join(dir, entry.Name()))
		}
	}
	if all.pem == nil && !hasLocalAuthorities() {
		return nil, nil
	}
	all.addSystem()
	return all.pem, nil
}

// SystemAuthorities returns the distribution's own authorities, as PEM.
func SystemAuthorities() []byte {
	var all bundle
	all.addSystem()
	return all.pem
}

func (b *bundle) addSystem() {
	for _, path := range systemBundles {
		if b.addFile(path) == nil {
			return
		}
	}
}

func hasLocalAuthorities() bool {
	for _, dir := range localAuthorities {
		if entries, _ := os.ReadDir(dir); len(entries) > 0 {
			return true
		}
	}
	return false
}

// TLSConfig returns client settings that trust the system's authorities and
// those given as PEM.
func TLSConfig(authorities []byte) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if authorities != nil {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		roots.AppendCertsFromPEM(authorities)
		config.RootCAs = roots
	}
	return config
}

// bundle is a set of certificates.
type bundle struct {
	pem  []byte
	seen map[string]bool
}

func (b *bundle) addFile(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if b.seen == nil {
		b.seen = map[string]bool{}
	}
	found := false
	rest := []byte(strings.TrimPrefix(string(data), "\ufeff"))
	for block, rest := pem.Decode(rest); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		found = true
		if !b.seen[string(block.Bytes)] {
			b.seen[string(block.Bytes)] = true
			b.pem = append(b.pem, pem.EncodeToMemory(block)...)
		}
	}
	if !found {
		return fmt.Errorf("%s holds no certificate", path)
	}
	return nil
}
