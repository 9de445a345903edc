package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/egress/hostnet"
)

const (
	loginTimeout = time.Minute
	// renewEarly is how long before its end a credential is renewed, unless that is over half of its life.
	renewEarly = 5 * time.Minute
)

// Login fetches a new credential. transport has the host's proxy and certificate authorities.
type Login func(ctx context.Context, transport *http.Transport) (Credential, error)

// Credential is what a Login gives.
type Credential struct {
	// Sign authorizes a request that is otherwise complete.
	Sign    func(req *http.Request, body []byte) error
	Secrets []string
	// Expires is zero if the end is not known.
	Expires time.Time
}

// Connect fetches the first credential, if one has to be fetched. onSecrets is
// told of the secrets so far, and of each new one before it is used.
func (u Upstream) Connect(ctx context.Context, onSecrets func(...string)) error {
	u.onSecrets = onSecrets
	onSecrets(u.Secrets()...)
	_, err := u.current(ctx, nil)
	return err
}

// current returns the credential to use, which is nil for an endpoint with no
// Login. It logs in again if that one is near its end, or is the rejected one.
func (e *endpoint) current(ctx context.Context, rejected *Credential) (*Credential, error) {
	if e.Login == nil {
		return nil, nil
	}
	if err := e.loggingIn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer e.loggingIn.Release(1)

	old := e.credential
	usable := old != nil && old != rejected
	if usable && (old.Expires.IsZero() || time.Now().Before(e.renewAt)) {
		return old, nil
	}
	fresh, err := e.logIn(ctx)
	if err == nil {
		e.credential = fresh
	} else if !usable || time.Now().After(old.Expires.Round(0)) {
		return nil, err
	}
	// Round drops the monotonic reading, whose clock stands still while a laptop sleeps.
	expires := e.credential.Expires.Round(0)
	e.renewAt = expires.Add(-min(renewEarly, time.Until(expires)/2))
	return e.credential, nil
}

func (e *endpoint) logIn(ctx context.Context) (*Credential, error) {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	transport, _ := e.transport.(*http.Transport) // only tests have another kind
	credential, err := e.Login(ctx, transport)
	if err != nil {
		cause := strings.Join(strings.Fields(string(e.mask([]byte(err.Error())))), " ")
		if fix := hostnet.Fix(err); fix != "" {
			cause += ": " + fix
		}
		return nil, fmt.Errorf("no credential for the model: check %s (%.2000s)", e.CredentialName, cause)
	}
	if !slices.ContainsFunc(credential.Secrets, func(secret string) bool { return secret != "" }) {
		return nil, errors.New("no credential for the model: the login gave an empty one: check " + e.CredentialName)
	}
	e.addSecrets(credential.Secrets)
	e.onSecrets(credential.Secrets...)
	return &credential, nil
}

// renewed reports whether the credential that the API has rejected gave way to
// another. A request tries that once: a token may be revoked before its time.
func (c *call) renewed(ctx context.Context) bool {
	if c.credential == nil || c.hasRenewed {
		return false
	}
	c.hasRenewed = true
	fresh, err := c.Upstream.current(ctx, c.credential)
	return err == nil && !slices.Equal(fresh.Secrets, c.credential.Secrets)
}
