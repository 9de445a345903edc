// Package wire is the protocol between the host and the guest. It runs over
// the container's stdin and stdout, the only way in or out.
//
//	guest ─► host   Banner, once; then both sides speak yamux
//	host ─► guest   opens a stream, sends Message{op, request}
//	guest ─► host   Message{error | answer}
//	both            Data, Stderr, End and Message frames, as the op defines
//
// Only the host opens streams. Even a connection made inside arrives as the
// answer to an Accept, so the host alone decides how much it holds in memory.
package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/hashicorp/yamux"
)

// Banner is the guest's first output. It names the protocol.
const Banner = "sandboxrun guest 1\n"

// ErrProtocol means that the other side broke the protocol or one of its caps.
var ErrProtocol = errors.New("protocol violation on the sandbox's stream")

// Session is one end of the stream.
type Session struct {
	mux        *yamux.Session
	maxMessage int
}

func config() *yamux.Config {
	c := yamux.DefaultConfig()
	c.LogOutput = io.Discard
	// No timer may end a session: the runner can be stopped with Ctrl-Z and
	// a laptop can sleep. A dead peer shows as the end of the pipe.
	c.EnableKeepAlive = false
	c.ConnectionWriteTimeout = math.MaxInt64
	c.StreamOpenTimeout = 0
	c.StreamCloseTimeout = 0
	return c
}

// Dial starts the host's end. When the session ends it closes conn, which
// must end any Read or Write in progress, and does not wait for the rest.
func Dial(conn io.ReadWriteCloser) (*Session, error) {
	in := bufio.NewReaderSize(conn, MaxFrame)
	got := make([]byte, len(Banner))
	if n, err := io.ReadFull(in, got); err != nil || string(got) != Banner {
		return nil, fmt.Errorf("the guest did not announce itself (got %q)", got[:n])
	}
	mux, err := yamux.Client(duplex{&answersOnly{in: in}, unawaited{conn}}, config())
	return &Session{mux, MaxFrame}, err
}

// Close ends every stream.
func (s *Session) Close() error { return s.mux.Close() }

// Done is closed when the session has ended, for whatever reason.
func (s *Session) Done() <-chan struct{} { return s.mux.CloseChan() }

type duplex struct {
	io.Reader
	io.WriteCloser
}

// unawaited closes in the background. Closing a container lasts until it is
// removed, and yamux has every blocked Read and Write spin for that long.
type unawaited struct{ io.WriteCloser }

func (u unawaited) Close() error {
	go u.WriteCloser.Close()
	return nil
}

// The parts of yamux's frame header that answersOnly reads.
const (
	muxHeaderSize   = 12
	muxData         = 0
	muxWindowUpdate = 1
	muxSYN          = 1
)

// answersOnly passes on yamux frames that belong to the host's streams. It
// fails on a new stream or a ping: yamux would allocate for each of those.
type answersOnly struct {
	in   *bufio.Reader
	left uint64 // bytes of the current frame still to pass
}

func (a *answersOnly) Read(p []byte) (int, error) {
	if a.left == 0 {
		header, err := a.in.Peek(muxHeaderSize)
		if err != nil {
			return 0, err
		}
		kind := header[1]
		flags := binary.BigEndian.Uint16(header[2:])
		if kind > muxWindowUpdate || flags&muxSYN != 0 {
			return 0, ErrProtocol
		}
		a.left = muxHeaderSize
		if kind == muxData {
			a.left += uint64(binary.BigEndian.Uint32(header[8:]))
		}
	}
	n, err := a.in.Read(p[:min(uint64(len(p)), a.left)])
	a.left -= uint64(n)
	return n, err
}
