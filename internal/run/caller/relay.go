package caller

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

const (
	maxLine = 64 << 20
	// maxOpen and maxOpenBytes bound the questions that await the caller's answer.
	maxOpen      = 1024
	maxOpenBytes = 256 << 20
)

// relay stands between a caller and the CLI. Each line is one JSON message, and
// either side may send a request that the other answers by its id:
//
//	caller ── user ───────────────────────────────► CLI
//	caller ── control_request ─► checkRequest ────► CLI   initialize, interrupt, ...
//	caller ◄─ control_request ── question ◄──────── CLI   can_use_tool, hook_callback, ...
//	caller ── control_response ► answer, recheck ─► CLI
//	caller ◄─ every other message, redacted ◄────── CLI
type relay struct {
	policy *policy.Policy
	hooks  *hooks.Hooks
	// observe takes the CLI's ordinary messages.
	observe func(line []byte)
	// instruct, if set, puts the policy's instructions before an addition to the system prompt.
	instruct func(ctx context.Context, addition string) (string, error)
	// conceal takes the model's key out of a line for the CLI.
	conceal  func(line []byte) []byte
	toCaller func(line []byte)
	toCLI    io.Writer

	mu        sync.Mutex
	open      map[string][]byte
	openBytes int
}

// fromCaller passes on the caller's lines until they end. An error ends the session.
func (r *relay) fromCaller(ctx context.Context, in io.Reader) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
		if len(line) == 0 {
			continue
		}
		switch m := parse(line); m.text("type") {
		case "user", "keep_alive", "control_cancel_request":
			r.send(line)
		case "control_request":
			if err := r.request(ctx, m); err != nil {
				return err
			}
		case "control_response":
			r.answer(ctx, m)
		case "":
			return errors.New(`a line of the input is not a JSON object with a "type"`)
		default:
			return fmt.Errorf("a message of the type %.100q does not pass into the sandbox", m.text("type"))
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("a line of the input is longer than %d MiB", maxLine>>20)
	}
	return lines.Err()
}

func (r *relay) send(line []byte) {
	_, _ = r.toCLI.Write(slices.Concat(r.conceal(line), []byte("\n"))) // a CLI that has gone is reported by its exit
}

func (r *relay) request(ctx context.Context, m object) error {
	request := parse(m["request"])
	first := request.text("subtype") == "initialize"
	err := checkRequest(r.policy, request)
	if err == nil && first && r.instruct != nil && request.has("appendSystemPrompt") {
		var all string
		all, err = r.instruct(ctx, request.text("appendSystemPrompt"))
		request["appendSystemPrompt"] = jsonedit.Quote(all)
		m["request"] = request.encode()
	}
	if err == nil {
		r.send(m.encode())
		return nil
	}
	r.toCaller(failure(m.text("request_id"), err))
	if first {
		return err // the CLI would go on to the prompt without the caller's hooks
	}
	return nil
}

// failure is the answer that refuses a request.
func failure(id string, err error) []byte {
	return object{"type": jsonedit.Quote("control_response"), "response": object{
		"subtype": jsonedit.Quote("error"), "request_id": jsonedit.Quote(id), "error": jsonedit.Quote("sandboxrun: " + err.Error()),
	}.encode()}.encode()
}

// fromCLI takes one line from the sandbox, where any process may have written it.
// Control messages are not redacted: a callback would hand the masks back as input.
func (r *relay) fromCLI(line []byte) {
	switch m := parse(line); m.text("type") {
	case "control_request":
		if err := r.question(m); err != nil {
			r.send(failure(m.text("request_id"), err))
		} else {
			r.toCaller(m.encode())
		}
	case "control_cancel_request":
		r.settle(m.text("request_id"))
		r.toCaller(m.encode())
	case "control_response":
		// The SDK acts on the requests that an answer says are pending.
		response := parse(m["response"])
		delete(response, "pending_permission_requests")
		delete(response, "pending_user_dialog_requests")
		m["response"] = response.encode()
		r.toCaller(m.encode())
	case "", "transcript_mirror":
	default:
		r.observe(line)
	}
}

// question notes a request of the CLI's, or says why the caller is not to get it.
func (r *relay) question(m object) error {
	id, request := m.text("request_id"), parse(m["request"])
	if !slices.Contains(questions, request.text("subtype")) {
		return errors.New("this request does not pass out of the sandbox")
	}
	// The caller's own tools run on the host, so a deny rule must hold here too.
	if message := parse(request["message"]); message.text("method") == "tools/call" {
		call := parse(message["params"])
		tool := claude.MCPTool(request.text("server_name"), call.text("name"))
		if decision, reason := r.hooks.Judge(tool, call["arguments"], sandbox.Workdir); decision == record.Deny {
			return errors.New(reason)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	size := len(id) + len(m["request"])
	if r.open[id] != nil || len(r.open) >= maxOpen || r.openBytes+size > maxOpenBytes {
		return errors.New("too many requests await an answer, or one with this id does")
	}
	r.open[id], r.openBytes = m["request"], r.openBytes+size
	return nil
}

// settle returns the open question of that id, or nil, and forgets it.
func (r *relay) settle(id string) object {
	r.mu.Lock()
	defer r.mu.Unlock()
	request := r.open[id]
	if request != nil {
		delete(r.open, id)
		r.openBytes -= len(id) + len(request)
	}
	return parse(request)
}

// answer passes on the caller's answer to an open question, and drops any other.
func (r *relay) answer(ctx context.Context, m object) {
	envelope := parse(m["response"])
	question := r.settle(envelope.text("request_id"))
	if question == nil {
		return
	}
	if answer := parse(envelope["response"]); answer != nil {
		envelope["response"] = r.recheck(ctx, question, answer).encode()
	}
	m["response"] = envelope.encode()
	r.send(m.encode())
}
