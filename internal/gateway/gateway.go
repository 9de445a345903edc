// Package gateway is the sandbox's only way to the model. It runs on the host,
// adds the credential, and refuses what would make the API a way out. Any
// process in the sandbox can call it, so it trusts no part of a request.
package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

const (
	// maxRequest is the API's own limit.
	maxRequest = 32 << 20
	// Requests wait their turn while the bodies in memory weigh this much. The
	// least weight lets 32 run at once.
	maxInFlight = 2 * maxRequest
	leastWeight = maxInFlight / 32
)

// Causes that Config.OnFatal is given, wrapped.
var (
	ErrRejected    = errors.New("the API rejected the credential")
	ErrUnavailable = errors.New("the API takes no requests for now")
	ErrTokensSpent = errors.New("agent.max_tokens is spent")
)

// Config sets up a Gateway. Only Upstream is required. The functions are called
// concurrently, and the request waits for them.
type Config struct {
	Upstream Upstream
	// ServerTools is the policy's network.server_tools.
	ServerTools []string
	// Models are the ids that the run names. At a cloud, an id that does not show
	// that it is Claude's, such as an ARN, is refused unless it has been named.
	Models []string
	// MaxTokens caps input plus output, cached input included. 0 is no cap.
	MaxTokens int64
	// Limiter waits out rate limits for a run that nobody watches, and a batch
	// shares one. Without it, rate limits and a spent credit reach the CLI.
	Limiter *Limiter

	// Rewrite gets each body that has passed the checks: a JSON object that
	// jsonedit reads as the API does. An error refuses the request.
	Rewrite func(body []byte) ([]byte, error)
	// OnToolUse is told of each tool call before the sandbox gets it.
	OnToolUse func(ToolUse)
	// OnExchange is told of each request, refused ones too, when it has ended.
	OnExchange func(Exchange)
	// OnPause is told when an answer with that status makes a request wait.
	OnPause func(status int, pause time.Duration)
	// OnFatal is called at most once, with why no request can succeed, before the
	// sandbox learns of it. Every later request is refused.
	OnFatal func(error)
}

// Exchange is one request and what became of it. Its texts are untrusted.
type Exchange struct {
	// Endpoint is the method and the path.
	Endpoint string
	Model    string
	// Lookup says that the request only asked which models there are.
	Lookup bool
	// Hint, if set, says what to check after this failure.
	Hint string
	// Status is what the sandbox was answered.
	Status int
	Usage  record.Usage
	// Duration includes Held, the time spent waiting for the Limiter.
	Duration, Held time.Duration
	// Err is nil for a complete answer with status 200, and a *Refusal if the
	// request never left the host.
	Err error
}

// Gateway is the http.Handler for one run. Its server must have no write
// timeout, since an answer may be silent for minutes.
type Gateway struct {
	Config
	started time.Time
	memory  *semaphore.Weighted
	spent   atomic.Int64
	// reached says that the API has answered, with any status.
	reached  atomic.Bool
	stopOnce sync.Once
	stopped  atomic.Pointer[error]

	mu sync.Mutex
	// The cost so far, of the models whose prices we know and of the others.
	knownUSD, guessedUSD float64
	held                 time.Duration
	// These two describe the last request that passed the checks.
	lastWasOutage, lastWasHeld bool
}

// New returns a gateway that has spent no tokens.
func New(config Config) *Gateway {
	return &Gateway{Config: config, started: time.Now(), memory: semaphore.NewWeighted(maxInFlight)}
}

// call is one request on its way through a Gateway.
type call struct {
	*Gateway
	exchange Exchange
	route    route
	// credential is the one that signed the request, if it was fetched.
	credential *Credential
	hasRenewed bool
	// uncounted is how many bytes the model has read or written since the last
	// usage report. Hanging up before that report must not make them free.
	uncounted int64
	// outage says that the request failed as any other would have.
	outage bool
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start := time.Now()
	c := &call{Gateway: g, exchange: Exchange{Endpoint: r.Method + " " + r.URL.Path}}
	err := c.serve(w, r)
	begun := c.exchange.Status != 0
	if err != nil {
		c.exchange.Err = err
		if !begun {
			c.exchange.Status = g.writeError(w, err)
		}
	}
	g.spend(c.uncounted / bytesPerToken)
	c.bill()
	c.noteEnding()
	c.exchange.Duration = time.Since(start)
	if g.OnExchange != nil {
		g.OnExchange(c.exchange)
	}
	if err != nil && begun {
		panic(http.ErrAbortHandler) // a stream that broke off must not look complete
	}
}

func (c *call) noteEnding() {
	if _, refused := errors.AsType[*Refusal](c.exchange.Err); refused || c.route.lookup {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held += c.exchange.Held
	c.lastWasOutage = c.outage
	c.lastWasHeld = errors.Is(c.exchange.Err, errStillHeld)
}

func (c *call) serve(w http.ResponseWriter, r *http.Request) (err error) {
	if c.route, err = c.Upstream.API.route(r, c.Upstream.Base); err != nil {
		return err
	}
	c.exchange.Model = c.route.model
	c.exchange.Lookup = c.route.lookup
	if c.route.model != "" {
		if err := c.checkModel(c.route.model); err != nil {
			return err
		}
	}
	if c.route.lookup {
		return c.lookUp(w, r)
	}
	weight := max(r.ContentLength, leastWeight)
	if r.ContentLength < 0 {
		weight = maxRequest
	}
	if weight > maxRequest {
		return errTooLarge
	}
	if err := c.memory.Acquire(r.Context(), weight); err != nil {
		return err
	}
	defer c.memory.Release(weight)

	body, err := c.readBody(w, r)
	if err != nil {
		return err
	}
	for {
		if err := c.waitTurn(r.Context()); err != nil {
			return err
		}
		if again, err := c.forward(w, r, body); !again {
			return err
		}
	}
}

var (
	errTooLarge = &Refusal{
		Status: http.StatusRequestEntityTooLarge,
		Reason: fmt.Sprintf("the request is larger than %d MiB", maxRequest>>20),
	}
	errAbandoned = errors.New("the caller hung up before the answer")
	errStillHeld = errors.New("the API's rate limit still held")
)

// readBody returns the body as it may be sent on.
func (c *call) readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	buffer := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	_, err := buffer.ReadFrom(http.MaxBytesReader(w, r.Body, maxRequest))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, errTooLarge
	} else if err != nil {
		return nil, malformed("the request broke off: %v", err)
	}
	if !c.route.wrapped {
		return c.checkBody(buffer.Bytes())
	}
	body, err := unwrap(buffer.Bytes())
	if err != nil {
		return nil, err
	}
	body, err = c.checkBody(body)
	return wrap(body), err
}

// checkBody screens and rewrites a request to the Messages API.
func (c *call) checkBody(body []byte) ([]byte, error) {
	model, err := screen(c.ServerTools).check(body)
	c.exchange.Model = cmp.Or(c.route.model, model)
	if err == nil {
		err = c.checkModel(cmp.Or(model, c.route.model))
	}
	if err != nil || c.Rewrite == nil {
		return body, err
	}
	if body, err = c.Rewrite(body); err != nil {
		return nil, malformed("%v", err)
	}
	return body, nil
}

// forward sends the request once. Unless it is to be sent again, the sandbox gets the answer.
func (c *call) forward(w http.ResponseWriter, r *http.Request, body []byte) (again bool, err error) {
	req, err := c.newRequest(r, body)
	c.outage = err != nil && r.Context().Err() == nil // no run could log in
	if err != nil {
		return false, err
	}
	resp, err := c.Upstream.transport.RoundTrip(req)
	abandoned := err != nil && r.Context().Err() != nil
	reachedModel := abandoned || err == nil && resp.StatusCode == http.StatusOK
	if reachedModel && !c.route.counting {
		c.uncounted = int64(len(body))
	}
	if abandoned {
		return false, errAbandoned
	} else if err != nil {
		return false, c.unreachable(err)
	}
	defer resp.Body.Close()
	c.reached.Store(true)

	switch {
	case resp.StatusCode == http.StatusOK:
		c.Limiter.answered()
		return false, c.relay(w, resp)
	case resp.StatusCode/100 == 3:
		return false, fmt.Errorf("%s answered with a redirect, which is never followed: "+
			"set %s to the final address", c.Upstream, c.Upstream.BaseName)
	}
	return c.relayFailure(r.Context(), w, resp)
}

func (c *call) waitTurn(ctx context.Context) error {
	if c.Limiter.Paused() > 0 {
		start := time.Now()
		err := c.Limiter.Wait(ctx)
		c.exchange.Held += time.Since(start)
		if err != nil {
			return fmt.Errorf("%w: %w", errStillHeld, err)
		}
	}
	if c.MaxTokens > 0 && c.spent.Load() >= c.MaxTokens {
		c.stopForTokens()
	}
	if cause := c.stopCause(); cause != nil {
		return &Refusal{Status: http.StatusForbidden, Reason: cause.Error()}
	}
	return nil
}

func (g *Gateway) spend(tokens int64) {
	if spent := g.spent.Add(tokens); g.MaxTokens > 0 && spent > g.MaxTokens {
		g.stopForTokens()
	}
}

func (g *Gateway) stopForTokens() {
	g.stop(fmt.Errorf("%w: %d tokens used of %d", ErrTokensSpent, g.spent.Load(), g.MaxTokens))
}

func (g *Gateway) stop(cause error) {
	g.stopOnce.Do(func() {
		g.stopped.Store(&cause)
		if g.OnFatal != nil {
			g.OnFatal(cause)
		}
	})
}

func (g *Gateway) stopCause() error {
	if cause := g.stopped.Load(); cause != nil {
		return *cause
	}
	return nil
}

// writeError answers in the API's own format, so that the CLI shows the reason.
func (g *Gateway) writeError(w http.ResponseWriter, err error) (status int) {
	status = http.StatusBadGateway
	kind := "api_error"
	refusal, refused := errors.AsType[*Refusal](err)
	if refused {
		status = refusal.Status
		kind = map[int]string{
			http.StatusBadRequest:            "invalid_request_error",
			http.StatusForbidden:             "permission_error",
			http.StatusNotFound:              "not_found_error",
			http.StatusRequestEntityTooLarge: "request_too_large",
		}[status]
	}
	if refused || g.stopCause() != nil {
		w.Header().Set("X-Should-Retry", "false")
	}
	message := jsonedit.Quote("sandboxrun gateway: " + err.Error())
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, `{"type":"error","error":{"type":%q,"message":%s}}`, kind, g.Upstream.mask(message))
	return status
}
