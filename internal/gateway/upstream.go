package gateway

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandboxrun/sandboxrun/internal/egress/hostnet"
)

const (
	// Placeholder is what the sandbox holds in place of a credential.
	Placeholder = "sandboxrun-placeholder-not-a-key"

	// MinSecret is the length of the shortest secret. A shorter value, such as the
	// "x" given to a local model, is none, and masking it would garble every answer.
	MinSecret = 8
)

// Endpoint is where the model is, and how requests to it are authorized.
type Endpoint struct {
	API  API
	Base *url.URL
	// Header goes with every request. It holds the custom headers, and the credential if that is a plain key.
	Header http.Header
	// Login is nil unless the credential has to be fetched.
	Login Login
	// Secrets are those that are known before any login.
	Secrets []string
	// Models are the ids that the host names. See [Config.Models].
	Models []string

	// These word the errors: the variable that sets Base, what a user should
	// check of the credential, and what to check after a 404.
	BaseName, CredentialName, NotFound string
}

// Upstream is an Endpoint with its credential and its connections. Copies share
// them, so one Upstream serves a whole batch. Printing it never shows the credential.
type Upstream struct{ *endpoint }

type endpoint struct {
	Endpoint
	transport http.RoundTripper

	// loggingIn is held during a login. It guards credential and renewAt.
	loggingIn  *semaphore.Weighted
	credential *Credential
	renewAt    time.Time
	onSecrets  func(...string)

	mu      sync.RWMutex
	secrets []string
}

// NewUpstream reads the proxy and CA settings from the host's variables. It connects to nothing.
func NewUpstream(e Endpoint, getenv func(string) string) (Upstream, error) {
	transport, err := newTransport(e, getenv)
	if err != nil {
		return Upstream{}, err
	}
	u := Upstream{&endpoint{Endpoint: e, transport: transport, loggingIn: semaphore.NewWeighted(1)}}
	u.addSecrets(e.Secrets)
	return u, nil
}

// newTransport has no deadline on an answer: a model may be silent for minutes.
// Being a bare transport, it follows no redirect.
func newTransport(e Endpoint, getenv func(string) string) (*http.Transport, error) {
	proxyFor, err := hostnet.ProxyFromEnv(getenv)
	if err != nil {
		return nil, err
	}
	proxy, err := proxyFor(e.Base)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:               func(r *http.Request) (*url.URL, error) { return proxyFor(r.URL) },
		DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
		TLSHandshakeTimeout: 30 * time.Second,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: time.Minute, PingTimeout: time.Minute},
		DisableCompression:  true, // a compressor on the way would hold events back
		MaxIdleConnsPerHost: 64,
		IdleConnTimeout:     90 * time.Second,
	}
	transport.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, answer *http.Response) error {
		if answer.StatusCode == http.StatusProxyAuthRequired {
			return hostnet.ErrProxyLogin
		}
		return nil
	}
	if e.Base.Scheme == "https" || e.Login != nil || proxy != nil && proxy.Scheme == "https" {
		authorities, err := hostnet.Authorities(getenv)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = hostnet.TLSConfig(authorities)
	}
	return transport, nil
}

// String returns the endpoint without its query, which may hold a key.
func (u Upstream) String() string {
	if u.endpoint == nil {
		return "no endpoint"
	}
	return u.Base.Scheme + "://" + u.Base.Host + u.Base.Path
}

// Secrets returns every credential that the upstream has had.
func (u Upstream) Secrets() []string {
	if u.endpoint == nil {
		return nil
	}
	u.mu.RLock()
	defer u.mu.RUnlock()
	return slices.Clone(u.secrets)
}

func (e *endpoint) addSecrets(values []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, value := range values {
		if len(value) >= MinSecret && !slices.Contains(e.secrets, value) {
			e.secrets = append(e.secrets, value)
		}
	}
}

// mask keeps an endpoint that quotes the credential, as some do in a 401, from
// handing it to the sandbox.
func (e *endpoint) mask(data []byte) []byte {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, secret := range e.secrets {
		if bytes.Contains(data, []byte(secret)) {
			data = bytes.ReplaceAll(data, []byte(secret), []byte("[redacted]"))
		}
	}
	return data
}
