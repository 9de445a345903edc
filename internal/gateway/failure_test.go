package gateway

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// failing is an API that fails until a time. It needs no socket, so a test can skip the waits.
type failing struct {
	status  int
	header  http.Header
	message string
	until   time.Time
}

func (f failing) RoundTrip(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if time.Now().Before(f.until) {
		copyHeaders(w.Header(), f.header, responseHeaders)
		w.WriteHeader(f.status)
		fmt.Fprintf(w, `{"type":"error","error":{"type":"some_error","message":%q}}`, f.message)
	} else {
		answer100Tokens(w, req)
	}
	return w.Result(), nil
}

func unattended(t *testing.T, api failing) *Gateway {
	t.Helper()
	upstream := upstreamAt(t, "http://api.test", nil, nil)
	upstream.transport = api
	return New(Config{Upstream: upstream, Limiter: NewLimiter()})
}

func ask(ctx context.Context, g *Gateway) (status int) {
	w := httptest.NewRecorder()
	g.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodPost, messagesPath, strings.NewReader(hello)))
	return w.Code
}

func TestAShortLimitIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			api   failing
			lasts time.Duration
		}{
			{failing{status: 529}, 45 * time.Second},
			{failing{status: 429, header: http.Header{"Retry-After": {"81"}}, message: "See your usage limits."}, 81 * time.Second},
			{failing{status: 429, header: http.Header{"Retry-After": {"soon"}}}, time.Second},
			{failing{status: 503, header: http.Header{"Retry-After-Ms": {"250"}}}, 250 * time.Millisecond},
		} {
			start := time.Now()
			c.api.until = start.Add(c.lasts)
			g := unattended(t, c.api)
			assert.Equal(t, http.StatusOK, ask(t.Context(), g))
			assert.Less(t, time.Since(start), 2*c.lasts)
			assert.False(t, g.Unavailable() || g.HeldUp())
		}
	})
}

func TestWhatWaitingDoesNotLiftEndsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		later := time.Now().Add(5 * time.Hour)
		for _, c := range []struct {
			api  failing
			says string
		}{
			{failing{status: 400, message: "Your credit balance is too low to access the API."}, "used up"},
			{failing{status: 400, message: "You have reached your specified workspace API usage limits."}, "used up"},
			{failing{status: 402}, "used up"},
			{failing{status: 429, message: "enforced_spend_limit_reached"}, "used up"},
			{failing{status: 429, header: http.Header{"Retry-After": {"3600"}}}, "lifts in 1h0m"},
			{failing{status: 429, header: http.Header{"Retry-After": {"1e30"}}}, "lifts in"},
			{failing{status: 529, header: http.Header{"Retry-After": {later.UTC().Format(http.TimeFormat)}}}, "lifts in 5h0m"},
			{failing{status: 429, header: http.Header{
				"Anthropic-Ratelimit-Unified-Status": {"rejected"}, "Anthropic-Ratelimit-Unified-Reset": {fmt.Sprint(later.Unix())},
			}}, "lifts in 5h0m"},
			{failing{status: 529}, "overloaded or rate limited for 14m"},
		} {
			c.api.until = later
			g := unattended(t, c.api)
			assert.Equal(t, c.api.status, ask(t.Context(), g))
			require.ErrorIs(t, g.stopCause(), ErrUnavailable, c.api)
			assert.ErrorContains(t, g.stopCause(), c.says)
			assert.True(t, g.Unavailable())
			assert.Zero(t, g.Limiter.Paused())
		}
	})
}

func TestOtherFailuresAreLeftToTheCLI(t *testing.T) {
	for _, c := range []struct {
		api    failing
		outage bool
	}{
		{failing{status: 400, message: "prompt is too long"}, false},
		{failing{status: 400, message: "messages.0.content: Input tag 'credit balance' is not known"}, false},
		{failing{status: 500}, false},
		{failing{status: 503}, true},
		{failing{status: 429, header: http.Header{"X-Should-Retry": {"false"}}}, true},
	} {
		c.api.until = time.Now().Add(time.Hour)
		g := unattended(t, c.api)
		assert.Equal(t, c.api.status, ask(t.Context(), g))
		require.NoError(t, g.stopCause())
		assert.Equal(t, c.outage, g.Unavailable(), c.api)
	}
}

func TestALimitIsBlamedOnlyIfItTookTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for worked, blamed := range map[time.Duration]bool{time.Second: true, 10 * time.Minute: false} {
			g := unattended(t, failing{status: 529, until: time.Now().Add(time.Hour)})
			time.Sleep(worked)
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			ask(ctx, g)
			cancel()
			assert.Equal(t, blamed, g.HeldUp())
		}
	})
}

func TestAFaultOfTheHostsSettingsEndsTheRunAtOnce(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusProxyAuthRequired)
	}))
	defer proxy.Close()
	secure := httptest.NewUnstartedServer(nil)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	for says, base := range map[string]string{
		"does not speak TLS": strings.Replace(proxy.URL, "http:", "https:", 1),
		"another name":       strings.Replace(secure.URL, "127.0.0.1", "localhost", 1),
		"password":           "https://llm.test",
	} {
		r := serve(t, Config{Upstream: upstreamAt(t, base, nil, env{"HTTPS_PROXY": proxy.URL})})
		r.post(t, hello)
		assert.ErrorContains(t, r.stopCause(), says)
	}
}
