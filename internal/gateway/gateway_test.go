package gateway

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

const (
	fakeKey = "fake-key-for-tests"
	hello   = `{"model":"m","messages":[{"role":"user","content":"hi"}]}`
)

type env map[string]string

func (e env) get(name string) string { return e[name] }

// rig is a gateway in front of an API on loopback.
type rig struct {
	*Gateway
	url       string
	exchanges chan Exchange
	fatal     chan error
}

func newRig(t testing.TB, config Config, e *Endpoint, api http.HandlerFunc) *rig {
	t.Helper()
	upstream := httptest.NewServer(api)
	t.Cleanup(upstream.Close)
	config.Upstream = upstreamAt(t, upstream.URL+"/llm/", e, nil)
	return serve(t, config)
}

// upstreamAt completes an endpoint. nil is Anthropic's API with a key.
func upstreamAt(t testing.TB, base string, e *Endpoint, variables env) Upstream {
	t.Helper()
	if e == nil {
		e = &Endpoint{API: Messages{}, Header: http.Header{"X-Api-Key": {fakeKey}}, Secrets: []string{fakeKey}}
	}
	e.BaseName = "ANTHROPIC_BASE_URL"
	e.CredentialName = "ANTHROPIC_API_KEY"
	var err error
	e.Base, err = url.Parse(base)
	require.NoError(t, err)
	switch api := e.API.(type) {
	case Bedrock:
		e.API = Bedrock{Control: e.Base.JoinPath("control")}
	case Vertex:
		e.API = Vertex{Project: api.Project, Regions: map[string]*url.URL{"eu": e.Base}}
	}
	upstream, err := NewUpstream(*e, variables.get)
	require.NoError(t, err)
	require.NoError(t, upstream.Connect(t.Context(), func(...string) {}))
	return upstream
}

func serve(t testing.TB, config Config) *rig {
	t.Helper()
	r := &rig{exchanges: make(chan Exchange, 100), fatal: make(chan error, 2)}
	config.OnExchange = func(e Exchange) { r.exchanges <- e }
	config.OnFatal = func(err error) { r.fatal <- err }
	r.Gateway = New(config)
	server := httptest.NewServer(r.Gateway)
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func (r *rig) open(ctx context.Context, method, path string, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, r.url+path, body)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"X-Api-Key", "Authorization", "Cookie", "Anthropic-Workspace-Id", "X-Forwarded-Host"} {
		req.Header.Set(name, "from-inside")
	}
	req.Header.Set("Anthropic-Beta", "some-beta")
	return http.DefaultTransport.RoundTrip(req)
}

func (r *rig) do(t *testing.T, method, path string, body io.Reader) (status int, header http.Header, answer string) {
	t.Helper()
	resp, err := r.open(t.Context(), method, path, body)
	require.NoError(t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, resp.Header, string(data)
}

func (r *rig) post(t *testing.T, body string) (status int, header http.Header, answer string) {
	t.Helper()
	return r.do(t, http.MethodPost, messagesPath+"?beta=true&key=from-inside", strings.NewReader(body))
}

func writeEvents(w http.ResponseWriter, events ...string) {
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	for _, data := range events {
		fmt.Fprintf(w, "event: e\r\ndata: %s\r\n\r\n", data)
	}
	_ = http.NewResponseController(w).Flush()
}

const (
	startEvent = `{"type":"message_start","message":{"content":[],"usage":` +
		`{"input_tokens":10,"cache_creation_input_tokens":20,"cache_read_input_tokens":30,"output_tokens":1}}}`
	toolEvent  = `{"type":"content_block_start","content_block":{"type":"tool_use","id":"t1","name":"Bash","input":{}}}`
	deltaEvent = `{"type":"message_delta","usage":{"input_tokens":null,"output_tokens":40}}`
)

func answer100Tokens(w http.ResponseWriter, _ *http.Request) { writeEvents(w, startEvent, deltaEvent) }

func TestCredentialsAreReplaced(t *testing.T) {
	seen := make(chan *http.Request, 1)
	own := http.Header{"X-Api-Key": {"key"}, "X-Team": {"blue"}, "Anthropic-Beta": {"some-beta", "own-beta"}}
	r := newRig(t, Config{}, &Endpoint{API: Messages{}, Header: own}, func(w http.ResponseWriter, req *http.Request) {
		seen <- req
		w.Header().Set("Set-Cookie", "session=1")
		w.Header().Set("Request-Id", "req_1")
	})
	_, header, _ := r.post(t, hello)
	req := <-seen
	assert.Equal(t, "/llm/v1/messages?beta=true", req.RequestURI)
	assert.Equal(t, "key blue", req.Header.Get("X-Api-Key")+" "+req.Header.Get("X-Team"))
	assert.Equal(t, "some-beta,own-beta", req.Header.Get("Anthropic-Beta"))
	assert.NotContains(t, fmt.Sprint(req.Header), "from-inside")
	assert.Empty(t, header.Get("Set-Cookie"))
	assert.Equal(t, "req_1", header.Get("Request-Id"))
}

func TestRefusedRequestsNeverLeave(t *testing.T) {
	config := Config{Rewrite: func([]byte) ([]byte, error) { return nil, errors.New("no") }}
	r := newRig(t, config, nil, func(http.ResponseWriter, *http.Request) { t.Error("the API was called") })
	for _, c := range []struct {
		method, path string
		body         io.Reader
		status       int
	}{
		{"GET", messagesPath, nil, 404},
		{"POST", "/v1/files", nil, 404},
		{"POST", "/v1/messages/batches", nil, 404},
		{"POST", "/v1/messages/../files", nil, 404},
		{"POST", "/v1/oauth/token", nil, 404},
		{"POST", messagesPath, strings.NewReader(`{"tools":[{"type":"web_fetch_20250910"}]}`), 403},
		{"POST", countTokensPath, strings.NewReader(`{"mcp_servers":[{}]}`), 403},
		{"POST", messagesPath, strings.NewReader(`{`), 400},
		{"POST", messagesPath, strings.NewReader(hello), 400},
		{"POST", messagesPath, strings.NewReader(strings.Repeat(" ", maxRequest+1)), 413},
		{"POST", messagesPath, io.MultiReader(strings.NewReader(strings.Repeat(" ", maxRequest+1))), 413},
	} {
		status, _, answer := r.do(t, c.method, c.path, c.body)
		assert.Equal(t, c.status, status, c.path)
		assert.Contains(t, answer, `"message":"sandboxrun gateway: `)
		var refusal *Refusal
		assert.ErrorAs(t, (<-r.exchanges).Err, &refusal)
	}
}

func TestRewriteIsWhatIsSent(t *testing.T) {
	config := Config{Rewrite: func([]byte) ([]byte, error) { return []byte(`{"masked":1}`), nil }}
	r := newRig(t, config, nil, func(w http.ResponseWriter, req *http.Request) { _, _ = io.Copy(w, req.Body) })
	_, _, answer := r.post(t, hello)
	assert.JSONEq(t, `{"masked":1}`, answer)
}

func TestRedirectIsNotFollowed(t *testing.T) {
	var calls atomic.Int32
	r := newRig(t, Config{}, nil, func(w http.ResponseWriter, req *http.Request) {
		calls.Add(1)
		http.Redirect(w, req, "/elsewhere", http.StatusTemporaryRedirect)
	})
	status, header, answer := r.post(t, hello)
	assert.Equal(t, http.StatusBadGateway, status)
	assert.Empty(t, header.Get("Location"))
	assert.Contains(t, answer, "ANTHROPIC_BASE_URL")
	assert.EqualValues(t, 1, calls.Load())
}

func TestRejectedKeyIsFatalAndNotQuoted(t *testing.T) {
	r := newRig(t, Config{}, nil, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprintf(w, `{"type":"error","error":{"type":"authentication_error","message":"bad key %s"}}`, fakeKey)
	})
	status, header, answer := r.post(t, hello)
	assert.Equal(t, http.StatusUnauthorized, status)
	assert.Equal(t, "false", header.Get("X-Should-Retry"))
	assert.Contains(t, answer, "bad key [redacted]")
	err := <-r.fatal
	require.ErrorIs(t, err, ErrRejected)
	assert.ErrorContains(t, err, "ANTHROPIC_API_KEY")
	assert.NotContains(t, err.Error(), fakeKey)
}

// The API sends nothing more until the client has the event, so any buffering hangs.
func TestEventsArriveAtOnceAndAreSeenFirst(t *testing.T) {
	arrived, tools := make(chan struct{}), make(chan ToolUse, 1)
	r := newRig(t, Config{OnToolUse: func(use ToolUse) { tools <- use }}, nil, func(w http.ResponseWriter, _ *http.Request) {
		writeEvents(w, startEvent, toolEvent)
		<-arrived
		writeEvents(w, deltaEvent)
	})
	resp, err := r.open(t.Context(), http.MethodPost, messagesPath, strings.NewReader(hello))
	require.NoError(t, err)
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	for range 6 {
		require.True(t, lines.Scan())
	}
	require.Len(t, tools, 1)
	assert.Equal(t, ToolUse{"t1", "Bash"}, <-tools)
	close(arrived)
	exchange := <-r.exchanges
	require.NoError(t, exchange.Err)
	assert.Equal(t, "m", exchange.Model)
	assert.Equal(t, record.Usage{InputTokens: 10, OutputTokens: 40, CacheCreationInputTokens: 20, CacheReadInputTokens: 30},
		exchange.Usage)
}

func TestWholeAnswersAreObservedToo(t *testing.T) {
	tools := make(chan ToolUse, 2)
	r := newRig(t, Config{OnToolUse: func(use ToolUse) { tools <- use }}, nil, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"content":[{"type":"server_tool_use","id":"s"},{"type":"tool_use","id":"t2","name":"Read"}],
			"usage":{"input_tokens":5,"output_tokens":6,"iterations":[
			{"type":"compaction","input_tokens":100,"output_tokens":10},{"type":"message","input_tokens":5,"output_tokens":6}]}}`)
	})
	r.post(t, hello)
	assert.Equal(t, record.Usage{InputTokens: 105, OutputTokens: 16}, (<-r.exchanges).Usage)
	assert.Equal(t, ToolUse{"t2", "Read"}, <-tools)
	assert.Empty(t, tools)
}

func TestBrokenStreamDoesNotLookComplete(t *testing.T) {
	r := newRig(t, Config{}, nil, func(w http.ResponseWriter, _ *http.Request) {
		writeEvents(w, startEvent)
		panic(http.ErrAbortHandler)
	})
	resp, err := r.open(t.Context(), http.MethodPost, messagesPath, strings.NewReader(hello))
	require.NoError(t, err)
	defer resp.Body.Close()
	_, err = io.ReadAll(resp.Body)
	require.Error(t, err)
	assert.Error(t, (<-r.exchanges).Err)
}

func TestMaxTokens(t *testing.T) {
	for limit, served := range map[int64]int{99: 1, 100: 1, 101: 2} {
		r := newRig(t, Config{MaxTokens: limit}, nil, answer100Tokens)
		for range served {
			assert.Empty(t, r.fatal)
			status, _, _ := r.post(t, hello)
			assert.Equal(t, http.StatusOK, status)
		}
		status, _, answer := r.post(t, hello)
		assert.Equal(t, http.StatusForbidden, status)
		assert.Contains(t, answer, "max_tokens")
		require.ErrorIs(t, <-r.fatal, ErrTokensSpent)
		assert.Empty(t, r.fatal)
	}
}

func TestHangingUpBeforeTheUsageIsNotFree(t *testing.T) {
	r := newRig(t, Config{MaxTokens: 500}, nil, func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		writeEvents(w, startEvent, fmt.Sprintf(`{"delta":{"text":%q}}`, strings.Repeat("word", 1000)))
		<-req.Context().Done()
	})
	resp, err := r.open(t.Context(), http.MethodPost, messagesPath, strings.NewReader(hello))
	require.NoError(t, err)
	lines := bufio.NewScanner(resp.Body)
	for range 6 {
		require.True(t, lines.Scan())
	}
	require.NoError(t, resp.Body.Close())
	assert.ErrorIs(t, <-r.fatal, ErrTokensSpent)
}

func TestRateLimitHoldsEveryGatewayAndFailsNone(t *testing.T) {
	const pause = 150 * time.Millisecond
	for _, status := range []int{http.StatusTooManyRequests, statusOverloaded, http.StatusServiceUnavailable} {
		var limitedAt atomic.Pointer[time.Time]
		api := func(w http.ResponseWriter, req *http.Request) {
			if limitedAt.CompareAndSwap(nil, new(time.Now())) {
				w.Header().Set("Retry-After", fmt.Sprint(pause.Seconds()))
				w.WriteHeader(status)
				return
			}
			assert.GreaterOrEqual(t, time.Since(*limitedAt.Load()), pause)
			answer100Tokens(w, req)
		}
		config := Config{Limiter: NewLimiter()}
		first, second := newRig(t, config, nil, api), newRig(t, config, nil, api)
		got, _, _ := first.post(t, hello)
		assert.Equal(t, http.StatusOK, got)

		limitedAt.Store(new(time.Now()))
		require.NoError(t, config.Limiter.slowDown(pause))
		got, _, _ = second.post(t, hello)
		assert.Equal(t, http.StatusOK, got)
	}
}

func TestRateLimitReachesARunThatIsWatched(t *testing.T) {
	r := newRig(t, Config{}, nil, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	status, header, _ := r.post(t, hello)
	assert.Equal(t, http.StatusTooManyRequests, status)
	assert.Equal(t, "7", header.Get("Retry-After"))
}
