package e2e

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// Left to itself, the CLI gives up at the third 529.
func TestSingleRunWaitsOutOverloadAndPaysTheCLIsPrice(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.model(scripted.Step{
		Text: "Done.", Status: 529, Times: 4, RetryAfter: time.Second,
		Usage: record.Usage{InputTokens: 1000, OutputTokens: 1000, CacheCreationInputTokens: 1000, CacheReadInputTokens: 1000},
	})
	i := u.run("run", "Go.").ends(record.Success)
	assert.Contains(t, i.Stderr, "the API answered 529; asking again in 1s")
	assert.False(t, i.result().CostEstimated)
	usd, known := gateway.Price(i.events(record.KindModelRequest)[0].Model, i.result().Usage)
	assert.True(t, known, "the price list lacks the CLI's default model")
	assert.InDelta(t, i.result().TotalCostUSD, usd, 1e-9)
}

func TestUntrustedCertificateEndsARunAtOnce(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	api := httptest.NewUnstartedServer(u.model())
	api.Config.ErrorLog = log.New(io.Discard, "", 0)
	api.StartTLS()
	defer api.Close()
	u.Env = append(u.Env, "ANTHROPIC_BASE_URL="+api.URL)
	i := u.run("run", "Go.").ends(record.APIError)
	assert.Contains(t, i.result().Reason, "set SSL_CERT_FILE or NODE_EXTRA_CA_CERTS")
	assert.Len(t, i.events(record.KindModelRequest), 1)
	assert.NotContains(t, i.Stdout+i.Stderr+i.result().Reason, "temporary") // The transcript may have the CLI's own words.
}

func TestBatchStopsWhileTheAPIIsUnavailableAndResumes(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model(scripted.Step{Status: 429, RetryAfter: 10 * time.Minute})
	var spent atomic.Bool
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !spent.Load() {
			m.ServeHTTP(w, r)
			return
		}
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w,
			`{"type":"error","error":{"type":"invalid_request_error","message":"Your credit balance is too low."}}`)
	}))
	defer api.Close()
	u.Env = append(u.Env, "ANTHROPIC_BASE_URL="+api.URL)
	args := []string{"batch", "--out=out", "--jobs=1", u.tasks("id: a, prompt: Go.", "id: b, prompt: Go.")}

	spent.Store(true)
	assert.Contains(t, u.run(args...).exits(1).Stderr, "credit or spending limit is used up")
	assert.Equal(t, []string{"a api_error 1", "b not_started 0"}, u.outcomes("out"))

	spent.Store(false)
	assert.Contains(t, u.run(append(args, "--timeout=10s")...).exits(124).Stderr, "waiting for the API's rate limit")
	assert.Equal(t, []string{"a timeout 1", "b not_started 0"}, u.outcomes("out"))

	m.On("")
	u.run(args...).exits(0)
	assert.Equal(t, []string{"a success 1", "b success 1"}, u.outcomes("out"))
}
