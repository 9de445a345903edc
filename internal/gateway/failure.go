package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/egress/hostnet"
)

const statusOverloaded = 529

var (
	// The API tells a spent credit from a bad request, and a spending cap from a rate limit, only by its words.
	creditSpent = regexp.MustCompile(`(?i)credit balance|usage limit|spend(ing)?[ _](limit|cap)|billing_error|` +
		`budget( has been |_)exceeded|out of extra usage|organization has been disabled|insufficient_quota`)
	// Its complaint about a field may quote anything that the sandbox put there.
	aboutAField = regexp.MustCompile(`^(messages|system|tools)\b`)

	// outageStatuses say nothing of the request: any other would get them too.
	outageStatuses = []int{
		http.StatusPaymentRequired, http.StatusTooManyRequests, statusOverloaded,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
	}
)

// failure is an answer of the API with another status than 200.
type failure struct {
	status int
	header http.Header
	body   []byte
	// message is the API's own, or else names the status.
	message string
}

// isCreditSpent reports whether the account can pay for no more requests.
func (f failure) isCreditSpent() bool {
	worded := creditSpent.Match(f.body) && !aboutAField.MatchString(f.message)
	switch f.status {
	case http.StatusPaymentRequired:
		return true
	case http.StatusBadRequest:
		return worded
	case http.StatusTooManyRequests:
		return worded && f.retryAfter() <= 0
	}
	return false
}

// asksToWait reports whether the same request is to be sent again later.
func (f failure) asksToWait() bool {
	limited := f.status == http.StatusTooManyRequests || f.status == statusOverloaded || f.status >= 500 && f.retryAfter() > 0
	return limited && f.header.Get("X-Should-Retry") != "false"
}

// retryAfter is how long the API asks us to wait, or 0 if it does not say.
func (f failure) retryAfter() time.Duration {
	seconds := func(n float64) time.Duration {
		const year = 365 * 24 * 3600 // far below what overflows
		return time.Duration(min(n, year) * float64(time.Second))
	}
	if ms, err := strconv.ParseFloat(f.header.Get("Retry-After-Ms"), 64); err == nil {
		return seconds(ms / 1000)
	}
	if n, err := strconv.ParseFloat(f.header.Get("Retry-After"), 64); err == nil {
		return seconds(n)
	}
	if date, err := http.ParseTime(f.header.Get("Retry-After")); err == nil {
		return time.Until(date)
	}
	// A subscription that has reached its limit is told when the next period starts.
	reset, err := strconv.ParseInt(f.header.Get("Anthropic-Ratelimit-Unified-Reset"), 10, 64)
	if err == nil && f.header.Get("Anthropic-Ratelimit-Unified-Status") == "rejected" {
		return time.Until(time.Unix(reset, 0))
	}
	return 0
}

// judge decides what follows a failure: a pause and the same request again, the
// end of the run, or nothing but passing it on.
func (c *call) judge(ctx context.Context, f failure) (again bool) {
	c.outage = slices.Contains(outageStatuses, f.status)
	switch {
	case f.status == http.StatusUnauthorized || c.Upstream.API.rejects(f):
		if c.renewed(ctx) {
			return true
		}
		c.stop(fmt.Errorf("%w: check %s (%s says: %s)", ErrRejected, c.Upstream.CredentialName, c.Upstream, f.message))
	case c.Limiter == nil: // a person or a program sees the failure, and decides
	case f.isCreditSpent():
		c.stop(fmt.Errorf("%w: its credit or spending limit is used up (%s says: %s)", ErrUnavailable, c.Upstream, f.message))
	case f.asksToWait():
		err := c.Limiter.slowDown(f.retryAfter())
		if err != nil {
			c.stop(fmt.Errorf("%w: %w (%s says: %s)", ErrUnavailable, err, c.Upstream, f.message))
			return false
		}
		if c.OnPause != nil {
			c.OnPause(f.status, c.Limiter.Paused())
		}
		return true
	}
	return false
}

// unreachable words the error of a request that got no answer. A fault of this
// machine's settings ends the run, unless those settings have worked before.
func (c *call) unreachable(err error) error {
	fix := hostnet.Fix(err)
	if fix == "" {
		op, ok := errors.AsType[*net.OpError](err)
		c.outage = ok && (op.Op == "dial" || op.Op == "proxyconnect")
		return fmt.Errorf("cannot reach %s: %w", c.Upstream, err)
	}
	c.outage = true
	err = fmt.Errorf("cannot reach %s: %w: %s", c.Upstream, err, fix)
	if !c.reached.Load() {
		c.stop(err)
	}
	return err
}

// Unavailable reports whether the API, when it was last asked, would have failed
// any other run too: it rejected the credential, was out of reach, or took no requests.
func (g *Gateway) Unavailable() bool {
	if cause := g.stopCause(); cause != nil {
		return !errors.Is(cause, ErrTokensSpent)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lastWasOutage
}

// HeldUp reports whether rate limits held the last request, and have taken so much
// of the gateway's time that they are to blame if the run's time is up.
func (g *Gateway) HeldUp() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lastWasHeld && g.held > time.Since(g.started)/4
}
