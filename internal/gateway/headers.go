package gateway

import (
	"bytes"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// Headers cross the gateway by allowlist, so that no credential, cookie or
// routing header does. An entry that ends in "-" is a prefix.
var (
	requestHeaders = []string{
		"Accept", "User-Agent", "Anthropic-Version", "Anthropic-Beta", "Anthropic-Dangerous-Direct-Browser-Access",
		"X-App", "X-Client-Request-Id", "X-Claude-Code-", "X-Stainless-",
	}
	responseHeaders = []string{
		"Content-Type", "Request-Id", "Retry-After", "Retry-After-Ms", "X-Should-Retry", "Anthropic-Ratelimit-",
		"X-Amzn-Requestid", "X-Amzn-Errortype",
	}
)

func copyHeaders(to, from http.Header, allowed []string) {
	for name, values := range from {
		matches := func(entry string) bool {
			return name == entry || strings.HasSuffix(entry, "-") && strings.HasPrefix(name, entry)
		}
		if slices.ContainsFunc(allowed, matches) {
			to[name] = values
		}
	}
}

// newRequest builds the upstream request afresh from the parts of the sandbox's that are allowed, and signs it.
func (c *call) newRequest(from *http.Request, body []byte) (*http.Request, error) {
	req, err := http.NewRequestWithContext(from.Context(), from.Method, c.route.target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	copyHeaders(req.Header, from.Header, requestHeaders)
	req.Header.Set("Content-Type", "application/json")

	betas := req.Header.Values("Anthropic-Beta")
	for _, beta := range c.Upstream.Header.Values("Anthropic-Beta") {
		if !slices.Contains(strings.Split(strings.Join(betas, ","), ","), beta) {
			betas = append(betas, beta)
		}
	}
	maps.Copy(req.Header, c.Upstream.Header)
	if len(betas) > 0 {
		req.Header.Set("Anthropic-Beta", strings.Join(betas, ","))
	}
	if c.credential, err = c.Upstream.current(from.Context(), nil); c.credential == nil {
		return req, err
	}
	return req, c.credential.Sign(req, body)
}
