package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/claude/project"
	"github.com/sandboxrun/sandboxrun/internal/claude/provider"
	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

const (
	maxConnections = 64
	maxHints       = 20
)

// Session is a sandbox with the gateway and the hooks listening in it.
type Session struct {
	*run.Job
	Hooks    *hooks.Hooks
	Redactor *redact.Redactor

	config   Config
	policy   *policy.Policy
	upstream provider.Provider
	schema   *claude.Schema
	skills   *project.Loaded
	imports  []string
	binary   string
	api      *gateway.Gateway
	cancel   func()
	// endConversation returns when all of the conversation is on the host.
	endConversation func()
	stream          *claude.Stream
	cliPID          atomic.Int64

	// gateMu is held while the last gate runs. It guards gateStands and Result.Gate.
	gateMu     sync.Mutex
	gateStands bool

	mu sync.Mutex
	// ending is the first reason for which the run was cut short.
	ending    ending
	answers   int
	usage     record.Usage
	apiStatus int
	hints     []string
}

// ending is a status with its reason. The zero ending is none.
type ending struct {
	status record.Status
	reason string
}

func (s *Session) serve(ctx context.Context, drive func(context.Context, *Session) error) error {
	ctx, s.cancel = context.WithCancel(ctx)
	if progress := s.config.Options.Progress; progress != nil && !s.config.Attended {
		report := s.Sandbox.Report()
		box := report.Sandbox
		progress(fmt.Sprintf("the sandbox passed all %d probes (%s, %s)", len(report.Probes), box.Engine, box.Runtime))
	}
	s.stream = &claude.Stream{
		Hooks: s.Hooks, Hint: s.hint, Transcript: s.Dir.Transcript, OnMessage: s.config.OnMessage, OnText: s.config.OnText,
	}
	defer s.fillResult()
	defer s.cancel()
	defer s.Hooks.Drain()

	s.api = gateway.New(gateway.Config{
		Upstream: s.upstream.Upstream, Limiter: s.config.Limiter,
		Models:      provider.ModelIDs(append([]string{s.policy.Agent.Model}, s.config.Models...)),
		ServerTools: s.policy.Network.ServerTools, MaxTokens: s.policy.Agent.MaxTokens,
		Rewrite:    s.rewrite,
		OnToolUse:  func(use gateway.ToolUse) { s.Hooks.Issued(use.ID, use.Name) },
		OnExchange: s.exchanged,
		OnPause:    s.paused,
		OnFatal:    s.gatewayStopped,
	})
	events := s.afterGate(claude.HookHandler(ctx, s.Hooks))
	for address, handler := range map[string]http.Handler{apiAddress: s.api, hookAddress: events} {
		stop, err := s.listen(ctx, address, handler)
		if err != nil {
			return err
		}
		defer stop()
	}
	if err := s.prepareInside(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	var err error
	if s.endConversation, err = s.keepConversation(ctx); err != nil {
		return err
	}
	defer s.endConversation()
	return drive(ctx, s)
}

// listen serves handler inside the sandbox. stop returns when the last request
// has been handled, so that none is missing from the audit or the usage.
func (s *Session) listen(ctx context.Context, address string, handler http.Handler) (stop func(), err error) {
	listener, err := s.Sandbox.Listen(context.WithoutCancel(ctx), address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s in the sandbox: %w", address, err)
	}
	var busy sync.RWMutex
	requests, abandon := context.WithCancel(context.WithoutCancel(ctx))
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			busy.RLock()
			defer busy.RUnlock()
			if requests.Err() == nil {
				handler.ServeHTTP(w, r)
			}
		}),
		BaseContext:    func(net.Listener) context.Context { return requests },
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       log.New(io.Discard, "", 0),
	}
	go func() { _ = server.Serve(netutil.LimitListener(listener, maxConnections)) }() // it ends with the sandbox
	return func() {
		abandon()
		_ = server.Close()
		busy.Lock()
		defer busy.Unlock()
	}, nil
}

// Start starts the CLI. The command's Args and Env come after those that the policy gives.
func (s *Session) Start(ctx context.Context, command sandbox.Command) (*sandbox.Process, error) {
	extras := claude.Extras{Schema: s.schema, Pieces: s.config.OnText != nil}
	if len(s.policy.Agent.Instructions) > 0 {
		extras.Instructions = instructionsPath
	}
	if s.config.Resume != nil {
		extras.Resume = s.config.Resume.ID
	}
	command.Args = slices.Concat([]string{binaryPath}, claude.Args(s.policy, s.config.Mode), extras.Args(), command.Args)
	command.Env = slices.Concat(claude.Env(s.policy), command.Env, s.upstream.SandboxEnv(apiAddress))
	return s.Sandbox.Start(ctx, command)
}

func (s *Session) runInside(ctx context.Context, c hooks.Command) (int, error) {
	return s.Sandbox.Run(ctx, sandbox.Command{Args: c.Args, Env: c.Env, Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr})
}

func (s *Session) audit(e record.Event) {
	s.Dir.Audit(e)
	// Such a run can still be a success, and an async hook fails with no other sign.
	if e.Kind == record.KindHook && e.Failed {
		s.hint(fmt.Sprintf("the %s hook %s failed: see the audit, or try 'sandboxrun verify --agent'", e.Text, e.Rule))
	}
	if e.Kind == record.KindHook {
		if fix := s.Hooks.ProtectedHint(e.Rule, e.Reason); fix != "" {
			s.hint(fix)
		}
	}
	if s.config.OnEvent != nil {
		s.config.OnEvent(e.Redacted(s.Redactor.Text))
	}
}

func (s *Session) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// end cuts the run short. From now on no request reaches the model.
func (s *Session) end(status record.Status, reason string) {
	s.locked(func() {
		if s.ending.status == "" {
			s.ending = ending{status, reason}
		}
	})
	s.cancel()
}

func (s *Session) ended() (e ending) {
	s.locked(func() { e = s.ending })
	return e
}

func (s *Session) rewrite(body []byte) ([]byte, error) {
	if e := s.ended(); e.status != "" {
		return nil, errors.New(e.reason)
	}
	return claude.CheckRequest(s.Hooks, body)
}

func (s *Session) gatewayStopped(cause error) {
	if errors.Is(cause, gateway.ErrTokensSpent) {
		s.end(record.BudgetExceeded, cause.Error())
	} else {
		s.end(record.APIError, cause.Error())
	}
}

func (s *Session) paused(status int, pause time.Duration) {
	s.audit(record.Event{
		Kind: record.KindNote, Status: status, Failed: true,
		Text: fmt.Sprintf("the API answered %d; asking again in %s", status, pause.Round(time.Second)),
	})
}

func (s *Session) exchanged(x gateway.Exchange) {
	e := record.Event{
		Kind: record.KindModelRequest, Input: x.Endpoint, Model: x.Model, Status: x.Status,
		Usage: x.Usage, DurationMS: x.Duration.Milliseconds(), Failed: x.Err != nil,
	}
	refusal, refused := errors.AsType[*gateway.Refusal](x.Err)
	if x.Lookup && !refused {
		s.audit(record.Event{Kind: record.KindNote, Status: x.Status, Text: "the gateway passed on " + x.Endpoint})
		return
	}
	if x.Err != nil {
		e.Reason = x.Err.Error()
	}
	if refused {
		e.Decision = record.Deny
		e.By = "gateway"
	}
	s.locked(func() {
		s.usage.Add(e.Usage)
		if x.Usage != (record.Usage{}) || x.Err == nil {
			s.answers++
		}
		if x.Err != nil && !refused {
			s.apiStatus = x.Status
		}
	})
	if refused && refusal.ServerTool != "" {
		s.hint(fmt.Sprintf("to let the model's API use %s, add it to network.server_tools", refusal.ServerTool))
	}
	if x.Hint != "" {
		s.hint(x.Hint)
	}
	s.audit(e)
}

func (s *Session) hint(text string) {
	s.locked(func() {
		if len(s.hints) < maxHints && !slices.Contains(s.hints, text) {
			s.hints = append(s.hints, text)
		}
	})
}
