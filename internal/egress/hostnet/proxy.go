// Package hostnet reads how this machine reaches the network: through which
// proxy, and trusting which certificate authorities.
package hostnet

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// Proxy returns the upstream proxy for a URL, or nil for a direct connection.
type Proxy func(*url.URL) (*url.URL, error)

// ProxyFromEnv reads HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY, in upper
// or lower case. A malformed value is an error: going direct instead would pass
// by the company's proxy unnoticed.
func ProxyFromEnv(getenv func(string) string) (Proxy, error) {
	_, noProxy := firstSet(getenv, "NO_PROXY")
	config := httpproxy.Config{NoProxy: noProxy}
	var err error
	if config.HTTPSProxy, err = proxyURL(firstSet(getenv, "HTTPS_PROXY", "ALL_PROXY")); err != nil {
		return nil, err
	}
	if config.HTTPProxy, err = proxyURL(firstSet(getenv, "HTTP_PROXY", "ALL_PROXY")); err != nil {
		return nil, err
	}
	return config.ProxyFunc(), nil
}

func firstSet(getenv func(string) string, names ...string) (name, value string) {
	for _, upper := range names {
		for _, name := range []string{upper, strings.ToLower(upper)} {
			if value := strings.TrimSpace(getenv(name)); value != "" {
				return name, value
			}
		}
	}
	return "", ""
}

func proxyURL(name, value string) (string, error) {
	if value == "" {
		return "", nil
	}
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	u, err := url.Parse(value)
	if err != nil || u.Hostname() == "" || !slices.Contains([]string{"http", "https", "socks5", "socks5h"}, u.Scheme) {
		// The value is left out, because it may hold a password.
		return "", fmt.Errorf("%s is not an http, https or socks5 URL such as http://proxy.example.com:3128", name)
	}
	return value, nil
}
