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
	"time"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

const (
	maxLine = 64 << 20
	// maxOpen and maxOpenBytes bound the questions that await the caller's answer.
	maxOpen      = 1024
	maxOpenBytes = 256 << 20
)

// Relay stands between a caller and the CLI. Each line is one JSON message, and
// either side may send a request that the other answers by its id:
//
//	caller ── user ───────────────────────────────► CLI
//	caller ── control_request ─► checkRequest ────► CLI   initialize, interrupt, ...
//	caller ◄─ control_request ── question ◄──────── CLI   can_use_tool, hook_callback, ...
//	caller ── control_response ► answer, recheck ─► CLI
//	caller ◄─ every other message, redacted ◄────── CLI
type Relay struct {
	// Cwd is where the CLI starts.
	Cwd   string
	Hooks *hooks.Hooks
	// Observe takes the CLI's ordinary messages.
	Observe func(line []byte)
	// AddInstructions puts text after the policy's instructions, and returns both.
	AddInstructions func(ctx context.Context, text string) (string, error)
	// WithoutKey takes the model's key out of a line for the CLI.
	WithoutKey func(line []byte) []byte
	ToCaller   func(line []byte)
	ToCLI      io.Writer

	mu        sync.Mutex
	open      map[string][]byte
	openBytes int
}

// FromCaller passes on the caller's lines until they end. An error ends the session.
func (r *Relay) FromCaller(ctx context.Context, in io.Reader) error {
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

func (r *Relay) send(line []byte) {
	_, _ = r.ToCLI.Write(slices.Concat(r.WithoutKey(line), []byte("\n"))) // a CLI that has gone is reported by its exit
}

func (r *Relay) request(ctx context.Context, m object) error {
	request := parse(m["request"])
	first := request.text("subtype") == "initialize"
	err := checkRequest(r.Hooks.Policy, request)
	if err == nil && first && len(r.Hooks.Policy.Agent.Instructions) > 0 && request.has("appendSystemPrompt") {
		var all string
		all, err = r.AddInstructions(ctx, request.text("appendSystemPrompt"))
		request["appendSystemPrompt"] = jsonedit.Quote(all)
		m["request"] = request.encode()
	}
	if err == nil {
		r.send(m.encode())
		return nil
	}
	r.ToCaller(failure(m.text("request_id"), err))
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

// FromCLI takes one line from the sandbox, where any process may have written it.
// Control messages are not redacted: a callback would hand the masks back as input.
func (r *Relay) FromCLI(line []byte) {
	switch m := parse(line); m.text("type") {
	case "control_request":
		if err := r.question(m); err != nil {
			r.send(failure(m.text("request_id"), err))
		} else {
			r.ToCaller(m.encode())
		}
	case "control_cancel_request":
		r.takeQuestion(m.text("request_id"))
		r.ToCaller(m.encode())
	case "control_response":
		// The SDK acts on the requests that an answer says are pending.
		response := parse(m["response"])
		delete(response, "pending_permission_requests")
		delete(response, "pending_user_dialog_requests")
		m["response"] = response.encode()
		r.ToCaller(m.encode())
	case "", "transcript_mirror":
	default:
		r.Observe(line)
	}
}

// question notes a request of the CLI's, or says why the caller is not to get it.
func (r *Relay) question(m object) error {
	id := m.text("request_id")
	request := parse(m["request"])
	if !slices.Contains(questions, request.text("subtype")) {
		return errors.New("this request does not pass out of the sandbox")
	}
	// The caller's own tools run on the host, so a deny rule must hold here too.
	if message := parse(request["message"]); message.text("method") == "tools/call" {
		call := parse(message["params"])
		tool := claude.MCPTool(request.text("server_name"), call.text("name"))
		if ruling := r.Hooks.Judge(claude.ReadCall(tool, call["arguments"])); ruling.Decision == record.Deny {
			return errors.New(ruling.Reason)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	size := len(id) + len(m["request"])
	if r.open[id] != nil || len(r.open) >= maxOpen || r.openBytes+size > maxOpenBytes {
		return errors.New("too many requests await an answer, or one with this id does")
	}
	if r.open == nil {
		r.open = map[string][]byte{}
	}
	r.open[id] = m["request"]
	r.openBytes += size
	return nil
}

// takeQuestion returns the open question of that id, or nil, and forgets it.
func (r *Relay) takeQuestion(id string) object {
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
func (r *Relay) answer(ctx context.Context, m object) {
	envelope := parse(m["response"])
	question := r.takeQuestion(envelope.text("request_id"))
	if question == nil {
		return
	}
	if answer := parse(envelope["response"]); answer != nil {
		envelope["response"] = r.recheck(ctx, question, answer).encode()
	}
	m["response"] = envelope.encode()
	r.send(m.encode())
}

// FromSDK is [Request.FromSDK] for arguments that may not parse.
func FromSDK(args []string) bool {
	i := slices.Index(args, "--input-format")
	return slices.Contains(args, "--input-format="+formatStream) || i >= 0 && i+1 < len(args) && args[i+1] == formatStream
}

// Refuse answers an SDK's first request with err, for a CLI that never started.
// The Python SDK puts that in its exception, but not what is on stderr.
func Refuse(in io.Reader, out io.Writer, err error) {
	first := make(chan object, 1)
	go func() {
		line, _ := bufio.NewReader(io.LimitReader(in, maxLine)).ReadBytes('\n')
		first <- parse(line)
	}()
	select {
	case m := <-first:
		if m.text("type") == "control_request" {
			_, _ = out.Write(text.JSONLine(failure(m.text("request_id"), err)))
		}
	case <-time.After(2 * time.Second):
	}
}
