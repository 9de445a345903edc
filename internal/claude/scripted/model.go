// Package scripted is a stand-in for the Messages API that plays a fixed script.
// It lets the real CLI be driven with no key and at no cost.
package scripted

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Model is an http.Handler for the Messages endpoints, under any path prefix.
// It picks a step by counting the answers already in the conversation, so it
// serves many conversations at once. After its last step it says "Done."
type Model struct {
	// Forget keeps requests from being recorded, for long benchmarks.
	Forget bool

	mu       sync.Mutex
	scripts  []script
	requests []Request
}

type script struct {
	match string
	steps []Step
	seen  []int // how often a request has reached each step
}

// New returns a model that plays steps in every conversation.
func New(steps ...Step) *Model { return new(Model).On("", steps...) }

// On adds a script for conversations whose first prompt contains match, such as
// one task of a batch or a subagent. The last script that matches is played.
func (m *Model) On(match string, steps ...Step) *Model {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.scripts = append(m.scripts, script{match, steps, make([]int, len(steps))})
	return m
}

// Requests returns the requests so far, oldest first.
func (m *Model) Requests() []Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

// Last returns the latest request, which holds its whole conversation, or the
// zero Request.
func (m *Model) Last() Request {
	if requests := m.Requests(); len(requests) > 0 {
		return requests[len(requests)-1]
	}
	return Request{}
}

// Saw reports whether text occurs in the body of any request, as JSON spells it.
func (m *Model) Saw(text string) bool {
	return slices.ContainsFunc(m.Requests(), func(r Request) bool { return strings.Contains(r.Body, text) })
}

func (m *Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	counting := strings.HasSuffix(r.URL.Path, "/v1/messages/count_tokens")
	if r.Method != http.MethodPost || !counting && !strings.HasSuffix(r.URL.Path, "/v1/messages") {
		writeError(w, http.StatusNotFound)
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	req, err := parseRequest(r, body)
	if err != nil {
		writeError(w, http.StatusBadRequest)
		return
	}
	if counting {
		writeJSON(w, http.StatusOK, object{"input_tokens": DefaultUsage.InputTokens})
		return
	}

	step := m.next(req)
	if step.Before != nil {
		step.Before(r.Context(), req)
	}
	switch {
	case r.Context().Err() != nil:
	case step.Status != 0:
		if step.RetryAfter > 0 {
			w.Header().Set("Retry-After", strconv.Itoa(int(step.RetryAfter.Seconds())))
		}
		writeError(w, step.Status)
	case req.stream:
		writeStream(r.Context(), w, req.Model, step)
	default:
		writeJSON(w, http.StatusOK, message(req.Model, step))
	}
}

func (m *Model) next(req Request) Step {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.Forget {
		m.requests = append(m.requests, req)
	}
	for _, s := range slices.Backward(m.scripts) {
		if !strings.Contains(req.Prompt, s.match) {
			continue
		}
		// A request without tools is the CLI's own, for a title or a summary.
		if req.Turn >= len(s.steps) || len(req.Tools) == 0 && len(s.steps[req.Turn].Calls) > 0 {
			break
		}
		step := s.steps[req.Turn]
		if s.seen[req.Turn]++; step.Times > 0 && s.seen[req.Turn] > step.Times {
			step.Status = 0
		}
		return step
	}
	return Say("Done.")
}
