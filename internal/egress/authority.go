package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
)

// AuthorityVariables tell the tools in a sandbox which authorities to trust. Each has a variable of its own.
var AuthorityVariables = []string{
	"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",
	"REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT",
}

// Authority vouches, to one sandbox, for the hosts whose requests we read. Its key is only ever in memory.
type Authority struct {
	key, serverKey *ecdsa.PrivateKey
	certificate    *x509.Certificate
}

// NewAuthority makes an authority whose certificate is valid for these hosts and the names below them.
func NewAuthority(hosts hostrule.List) (_ *Authority, err error) {
	a := new(Authority)
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	if a.serverKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "sandboxrun authority for one run"},
		// A remote engine's clock may differ from ours.
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		// A kind of name that is not listed at all would be free, so each has one that is no host's.
		PermittedDNSDomains:         []string{"invalid"},
		PermittedIPRanges:           []*net.IPNet{only(net.IPv4zero.To4())},
		PermittedDNSDomainsCritical: true,
	}
	for _, rule := range hosts {
		names, addresses := namesOf(rule.Host)
		template.PermittedDNSDomains = append(template.PermittedDNSDomains, names...)
		for _, address := range addresses {
			template.PermittedIPRanges = append(template.PermittedIPRanges, only(address))
		}
	}
	slices.Sort(template.PermittedDNSDomains)
	template.PermittedDNSDomains = slices.Compact(template.PermittedDNSDomains)
	der, err := x509.CreateCertificate(rand.Reader, template, template, a.key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	a.certificate, err = x509.ParseCertificate(der)
	return a, err
}

func only(address net.IP) *net.IPNet {
	return &net.IPNet{IP: address, Mask: net.CIDRMask(8*len(address), 8*len(address))}
}

func namesOf(host hostrule.Host) (names []string, addresses []net.IP) {
	if host == hostrule.Localhost {
		return []string{string(host)}, []net.IP{{127, 0, 0, 1}, net.IPv6loopback}
	}
	if address, ok := host.Addr(); ok {
		return nil, []net.IP{address.AsSlice()}
	}
	return []string{string(host)}, nil
}

// PEM returns the authority's certificate.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw})
}

// KeyForms returns texts by which a file that held the authority's key would be known: as DER, or as either kind of PEM.
func (a *Authority) KeyForms() ([]string, error) {
	raw, errRaw := a.key.Bytes()
	sec1, errSEC1 := x509.MarshalECPrivateKey(a.key)
	pkcs8, errPKCS8 := x509.MarshalPKCS8PrivateKey(a.key)
	if err := errors.Join(errRaw, errSEC1, errPKCS8); err != nil {
		return nil, err
	}
	firstLine := func(der []byte) string { return base64.StdEncoding.EncodeToString(der)[:64] }
	return []string{string(raw), firstLine(sec1), firstLine(pkcs8)}, nil
}

func (a *Authority) certify(host hostrule.Host) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"sandboxrun"}},
		NotBefore: a.certificate.NotBefore, NotAfter: a.certificate.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	template.DNSNames, template.IPAddresses = namesOf(host)
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, a.serverKey.Public(), a.key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.serverKey}, err
}
