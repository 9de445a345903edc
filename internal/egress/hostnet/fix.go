package hostnet

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
)

// ErrProxyLogin is the error for a proxy that answers with status 407.
var ErrProxyLogin = errors.New("the proxy answered 407 Proxy Authentication Required")

// Fix says which setting of this machine is to blame for a connection's error,
// or returns "" if trying again may help.
func Fix(err error) string {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, otherName := errors.AsType[x509.HostnameError](err)
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case otherName:
		return "the certificate is for another name, so check the URL and HTTPS_PROXY"
	case isInvalid && invalid.Reason == x509.Expired:
		return "check this machine's clock, or have the certificate renewed"
	case unverified:
		return "set SSL_CERT_FILE or NODE_EXTRA_CA_CERTS to a PEM file with your company's certificate authority"
	case notTLS:
		return "the server does not speak TLS, so check the scheme and the port in the URL"
	case errors.Is(err, ErrProxyLogin):
		return "check the user name and password in HTTPS_PROXY, as in http://USER:PASSWORD@proxy.example.com:3128"
	}
	return ""
}
