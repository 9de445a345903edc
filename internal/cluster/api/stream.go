package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// ErrEnded is what reads and writes give once a stream is over. It is never io.EOF, which would pass for the end of an archive.
var ErrEnded = errors.New("the stream to the pod has ended")

// Stream is the stdin and stdout of a first process in a pod.
type Stream struct {
	io.Reader
	io.Writer

	cancel context.CancelFunc
	stderr *text.Head
	done   chan struct{}
	err    error
}

// Connect gives a stream to the guest that awaits one for subcommand, by an exec in the named container.
// That is the only command that we ever exec. The stream ends with ctx.
func (c *Client) Connect(ctx context.Context, pod, container, subcommand string) *Stream {
	request := c.core.Get().Namespace(c.Namespace).Resource("pods").Name(pod).SubResource("exec").
		Param("container", container).Param("stdin", "true").Param("stdout", "true").Param("stderr", "true").
		Param("command", evidence.Guest).Param("command", "pod-hand").Param("command", subcommand)
	fromPod, stdout := io.Pipe()
	stdin, toPod := io.Pipe()
	s := &Stream{Reader: fromPod, Writer: toPod, stderr: text.NewHead(1000), done: make(chan struct{})}
	ctx, s.cancel = context.WithCancel(quiet(ctx))
	go func() {
		defer s.cancel()
		executor, err := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, request.URL().String())
		if err == nil {
			err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: s.stderr})
		}
		s.err = err
		close(s.done)
		stdout.CloseWithError(ErrEnded)
		stdin.CloseWithError(ErrEnded)
	}()
	return s
}

// Close ends the stream, and with it the process.
func (s *Stream) Close() error {
	s.cancel()
	<-s.done
	return nil
}

// Done is closed when the stream has ended.
func (s *Stream) Done() <-chan struct{} { return s.done }

// Ended reports whether Done is closed.
func (s *Stream) Ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// Err waits for the end, and says what broke the stream. It is nil if the process ended.
func (s *Stream) Err() error {
	<-s.done
	if refused, ok := errors.AsType[*httpstream.UpgradeFailureError](s.err); ok {
		return explain(refused.Cause)
	}
	return s.err
}

// Complaint returns the start of the process's stderr.
func (s *Stream) Complaint() string { return strings.TrimSpace(s.stderr.String()) }
