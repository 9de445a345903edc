// Package cloud fetches short-lived credentials for the gateway, with each
// cloud's own library. Every login starts the library's search afresh, so a file
// that has been rotated is read again; the gateway decides when to log in.
//
// The libraries read the process's own variables, and end their search at the
// cloud's metadata address. So their tests run only where there is no route out.
package cloud

import (
	"net/http"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/gateway"
)

func bearer(token string, expires time.Time) gateway.Credential {
	sign := func(req *http.Request, _ []byte) error {
		req.Header.Set("Authorization", "Bearer "+token)
		return nil
	}
	return gateway.Credential{Sign: sign, Secrets: []string{token}, Expires: expires}
}

// newClient follows no redirect, which could carry an identity to another host.
// It has a time limit of its own, since not every library heeds its context.
func newClient(transport *http.Transport) *http.Client {
	return &http.Client{
		Transport: transport, Timeout: 30 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}
