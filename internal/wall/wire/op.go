package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/yamux"
)

// Op is something that the host asks of the guest: a request Q, an answer A.
type Op[Q, A any] string

// None is the request or answer of an op that has none.
type None struct{}

type envelope struct {
	Op    string          `json:",omitempty"`
	Error string          `json:",omitempty"`
	Body  json.RawMessage `json:",omitempty"`
}

// Send writes v as a Message frame.
func Send[T any](s *Stream, v T) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if len(body) > maxRequest {
		return fmt.Errorf("a request of %d bytes is over the limit of %d", len(body), maxRequest)
	}
	return s.WriteFrame(Message, body)
}

// Receive reads a Message frame.
func Receive[T any](s *Stream) (v T, err error) {
	kind, body, err := s.ReadFrame()
	if err == nil && (kind != Message || json.Unmarshal(body, &v) != nil) {
		err = ErrProtocol
	}
	return v, err
}

// Open asks the guest, and returns its answer with the stream still open.
// ctx bounds the wait for the answer only.
func (o Op[Q, A]) Open(ctx context.Context, session *Session, request Q) (*Stream, A, error) {
	var answer A
	conn, err := session.mux.Open()
	if err != nil {
		return nil, answer, err
	}
	s := newStream(conn, session.maxMessage)
	stop := context.AfterFunc(ctx, func() { _ = s.Close() })
	answer, err = o.ask(s, request)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = s.Close()
		return nil, answer, err
	}
	return s, answer, nil
}

func (o Op[Q, A]) ask(s *Stream, request Q) (answer A, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return answer, err
	}
	if err := Send(s, envelope{Op: string(o), Body: body}); err != nil {
		return answer, err
	}
	reply, err := Receive[envelope](s)
	switch {
	case err != nil:
		return answer, err
	case reply.Error != "":
		return answer, errors.New(reply.Error)
	case json.Unmarshal(reply.Body, &answer) != nil:
		return answer, ErrProtocol
	}
	return answer, nil
}

// Call asks the guest and returns its answer.
func (o Op[Q, A]) Call(ctx context.Context, session *Session, request Q) (A, error) {
	s, answer, err := o.Open(ctx, session, request)
	if err == nil {
		_ = s.Close()
	}
	return answer, err
}

// Handlers is the guest's table of ops.
type Handlers map[string]func(*Stream, json.RawMessage) error

// Handle adds o to h. serve calls answer once, and may then go on using the
// stream, which is closed when it returns. An error that it returns instead
// of answering goes to the host.
func (o Op[Q, A]) Handle(h Handlers, serve func(s *Stream, request Q, answer func(A)) error) {
	h[string(o)] = func(s *Stream, body json.RawMessage) error {
		var request Q
		if err := json.Unmarshal(body, &request); err != nil {
			return err
		}
		return serve(s, request, func(answer A) {
			// A stream that cannot be written also fails serve's next use of it.
			body, _ := json.Marshal(answer)
			_ = Send(s, envelope{Body: body})
		})
	}
}

// Serve is the guest's end. It returns when the host has gone.
func (h Handlers) Serve(in io.Reader, out io.WriteCloser) error {
	if _, err := io.WriteString(out, Banner); err != nil {
		return err
	}
	mux, err := yamux.Server(duplex{in, out}, config())
	if err != nil {
		return err
	}
	for {
		conn, err := mux.Accept()
		if err != nil {
			return err
		}
		go h.serve(newStream(conn, maxRequest))
	}
}

func (h Handlers) serve(s *Stream) {
	defer s.Close()
	request, err := Receive[envelope](s)
	if err != nil {
		return
	}
	err = fmt.Errorf("unknown op %q", request.Op)
	if handler, ok := h[request.Op]; ok {
		err = handler(s, request.Body)
	}
	if err != nil {
		_ = Send(s, envelope{Error: err.Error()})
	}
}
