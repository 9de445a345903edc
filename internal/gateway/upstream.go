package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/sandboxrun/sandboxrun/internal/egress/hostnet"
)

const (
	defaultBaseURL = "https://api.anthropic.com"

	apiKeyVariable    = "ANTHROPIC_API_KEY"
	authTokenVariable = "ANTHROPIC_AUTH_TOKEN"
	oauthVariable     = "CLAUDE_CODE_OAUTH_TOKEN"

	// The API takes an OAuth token only together with this beta flag.
	oauthBeta = "oauth-2025-04-20"

	// Placeholder is what the sandbox holds in place of a credential.
	Placeholder = "sandboxrun-placeholder-not-a-key"

	// A shorter value, such as the "x" given to a local model, is no secret,
	// and masking it would garble every answer.
	minSecret = 8
)

// ErrNoCredential is FromEnv's error when the host has no key or token.
var ErrNoCredential = errors.New("no credential for the model: set " +
	apiKeyVariable + ", " + authTokenVariable + " or " + oauthVariable + " (from `claude setup-token`)")

// Upstream is the model's endpoint, with the credential and the connections to
// it. Copies share the connections, so one Upstream serves a whole batch.
// Printing it never shows the credential.
type Upstream struct{ *endpoint }

type endpoint struct {
	base      *url.URL
	variable  string      // where the credential came from
	header    http.Header // the credential and the custom headers
	secrets   []string
	models    []string // NAME=VALUE
	transport http.RoundTripper
}

// FromEnv reads the endpoint, the credential, the custom headers and the proxy
// and CA settings from the host's variables. It opens no login file.
func FromEnv(getenv func(string) string) (Upstream, error) {
	get := func(name string) string { return strings.TrimSpace(getenv(name)) }
	if err := CheckProvider(getenv); err != nil {
		return Upstream{}, err
	}
	base, err := url.Parse(cmp.Or(get("ANTHROPIC_BASE_URL"), defaultBaseURL))
	if err != nil || base.Hostname() == "" || base.Scheme != "http" && base.Scheme != "https" {
		return Upstream{}, errors.New("ANTHROPIC_BASE_URL is not an http or https URL such as https://llm.example.com/api")
	}
	e := &endpoint{base: base, header: http.Header{}}
	if err := e.readCredential(get); err != nil {
		return Upstream{}, err
	}
	if err := e.readCustomHeaders(get("ANTHROPIC_CUSTOM_HEADERS")); err != nil {
		return Upstream{}, err
	}
	for _, name := range []string{
		"ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL",
		"ANTHROPIC_DEFAULT_SONNET_MODEL", "ANTHROPIC_DEFAULT_HAIKU_MODEL", "ANTHROPIC_DEFAULT_FABLE_MODEL",
	} {
		if value := get(name); value != "" {
			e.models = append(e.models, name+"="+value)
		}
	}
	if e.transport, err = newTransport(base, getenv); err != nil {
		return Upstream{}, err
	}
	return Upstream{e}, nil
}

// otherProviders are the CLI's switches that send its requests elsewhere, each with the name of that place.
var otherProviders = []struct{ variable, name string }{
	{"CLAUDE_CODE_USE_BEDROCK", "Bedrock"},
	{"CLAUDE_CODE_USE_MANTLE", "Bedrock's Mantle"},
	{"CLAUDE_CODE_USE_VERTEX", "Vertex"},
	{"CLAUDE_CODE_USE_FOUNDRY", "Foundry"},
	{"CLAUDE_CODE_USE_ANTHROPIC_AWS", "Claude Platform on AWS"},
	{"CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", "Claude Platform on Google Cloud"},
	{"CLAUDE_CODE_USE_GATEWAY", "the CLI's cloud gateway"},
	{"ANTHROPIC_UNIX_SOCKET", "an API on a Unix socket"},
}

// CheckProvider refuses variables that choose a provider which the gateway does
// not serve. To pass over one would send the user's code where they did not mean it to go.
func CheckProvider(getenv func(string) string) error {
	for _, provider := range otherProviders {
		value := strings.ToLower(strings.TrimSpace(getenv(provider.variable)))
		if !slices.Contains([]string{"", "0", "false", "no", "off"}, value) {
			return fmt.Errorf("%s is set, but %s is not supported: unset it, and use %s, "+
				"or ANTHROPIC_BASE_URL for a proxy that speaks the Messages API", provider.variable, provider.name, apiKeyVariable)
		}
	}
	return nil
}

// readCredential follows the CLI: a key and a bearer token are both sent, and
// an OAuth token only when neither is set.
func (e *endpoint) readCredential(get func(string) string) error {
	for _, name := range []string{apiKeyVariable, authTokenVariable, oauthVariable} {
		value := get(name)
		switch {
		case value == "":
			continue
		case !httpguts.ValidHeaderFieldValue(value):
			return fmt.Errorf("%s holds a line break or a control character: set it to the credential alone", name)
		case name == apiKeyVariable:
			e.header.Set("X-Api-Key", value)
		case name == authTokenVariable || e.variable == "":
			e.header.Set("Authorization", "Bearer "+value)
		}
		e.variable = cmp.Or(e.variable, name)
		e.addSecret(value)
	}
	if e.variable == "" {
		return ErrNoCredential
	}
	if e.base.User != nil {
		return errors.New("ANTHROPIC_BASE_URL holds a user name: " +
			"put it in ANTHROPIC_CUSTOM_HEADERS as an Authorization header")
	}
	return nil
}

func (e *endpoint) readCustomHeaders(lines string) error {
	for i, line := range strings.Split(lines, "\n") {
		if strings.TrimSpace(line) == "" {
			continue
		}
		name, value, found := strings.Cut(line, ":")
		name = strings.TrimSpace(name)
		value = strings.TrimSpace(value)
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("line %d of ANTHROPIC_CUSTOM_HEADERS is not of the form \"Name: value\"", i+1)
		}
		e.header.Set(name, value)
		holds := func(word string) bool { return strings.Contains(strings.ToLower(name), word) }
		if slices.ContainsFunc([]string{"auth", "key", "token", "secret", "password", "cookie"}, holds) {
			e.addSecret(strings.TrimPrefix(value, "Bearer "))
		}
	}
	return nil
}

func (e *endpoint) addSecret(value string) {
	if len(value) >= minSecret {
		e.secrets = append(e.secrets, value)
	}
}

// newTransport has no deadline on an answer: a model may be silent for minutes.
// Being a bare transport, it follows no redirect.
func newTransport(base *url.URL, getenv func(string) string) (http.RoundTripper, error) {
	proxyFor, err := hostnet.ProxyFromEnv(getenv)
	if err != nil {
		return nil, err
	}
	proxy, err := proxyFor(base)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:               http.ProxyURL(proxy),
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
	if base.Scheme == "https" || proxy != nil && proxy.Scheme == "https" {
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
	return u.base.Scheme + "://" + u.base.Host + u.base.Path
}

// Secrets returns the credentials, for redaction.
func (u Upstream) Secrets() []string {
	if u.endpoint == nil {
		return nil
	}
	return slices.Clone(u.secrets)
}

// SandboxEnv returns the variables that make the CLI use a gateway that listens
// at addr inside the sandbox: its URL, the host's choice of models, and a
// placeholder of the same kind as the host's credential.
func (u Upstream) SandboxEnv(addr string) []string {
	return append([]string{"ANTHROPIC_BASE_URL=http://" + addr, u.variable + "=" + Placeholder}, u.models...)
}

// mask keeps an endpoint that quotes the credential, as some do in a 401, from
// handing it to the sandbox.
func (e *endpoint) mask(data []byte) []byte {
	for _, secret := range e.secrets {
		if bytes.Contains(data, []byte(secret)) {
			data = bytes.ReplaceAll(data, []byte(secret), []byte("[redacted]"))
		}
	}
	return data
}
