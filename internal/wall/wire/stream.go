package wire

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// Kind says what a frame holds. A frame is its kind, a 32-bit length and that
// many bytes.
type Kind byte

// The kinds of frame.
const (
	Data    Kind = iota + 1 // a connection's bytes, or a process's stdin or stdout
	Stderr                  // a process's stderr
	End                     // no more Data in this direction
	Message                 // one JSON value
)

const (
	// MaxFrame caps every frame that the host reads.
	MaxFrame = 64 << 10
	// maxRequest caps a message to the guest. It is above the kernel's limit
	// on a command's arguments.
	maxRequest = 8 << 20
	headerSize = 5
)

// Stream is one op's conversation. As a net.Conn it carries Data frames.
//
// Close means that nobody listens any more; CloseWrite only ends one
// direction. yamux alone cannot tell those apart.
type Stream struct {
	net.Conn
	maxMessage int

	readMu sync.Mutex
	frame  []byte // the frame being read, kept across a deadline
	unread []byte
	ended  bool

	writeMu sync.Mutex
	out     []byte

	closeOnce sync.Once
	closed    chan struct{}
}

func newStream(conn net.Conn, maxMessage int) *Stream {
	return &Stream{Conn: conn, maxMessage: maxMessage, closed: make(chan struct{})}
}

// ReadFrame returns the next frame. The bytes are valid until the next read.
func (s *Stream) ReadFrame() (Kind, []byte, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	return s.readFrame()
}

func (s *Stream) readFrame() (Kind, []byte, error) {
	if err := s.fill(headerSize); err != nil {
		return 0, nil, err
	}
	kind := Kind(s.frame[0])
	size := int64(binary.BigEndian.Uint32(s.frame[1:]))
	limit := MaxFrame
	if kind == Message {
		limit = s.maxMessage
	}
	if kind < Data || kind > Message || size > int64(limit) {
		return 0, nil, ErrProtocol
	}
	if err := s.fill(headerSize + int(size)); err != nil {
		return 0, nil, err
	}
	body := s.frame[headerSize:]
	s.frame = s.frame[:0]
	return kind, body, nil
}

// fill reads until the current frame has n bytes.
func (s *Stream) fill(n int) error {
	if cap(s.frame) < n {
		s.frame = append(make([]byte, 0, n), s.frame...)
	}
	for len(s.frame) < n {
		if s.isClosed() {
			return net.ErrClosed
		}
		got, err := s.Conn.Read(s.frame[len(s.frame):n])
		s.frame = s.frame[:len(s.frame)+got]
		if err != nil && !s.isClosed() {
			return err
		}
	}
	return nil
}

func (s *Stream) isClosed() bool {
	select {
	case <-s.closed:
		return true
	default:
		return false
	}
}

func (s *Stream) Read(p []byte) (int, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	for len(s.unread) == 0 {
		if s.ended {
			return 0, io.EOF
		}
		kind, body, err := s.readFrame()
		switch {
		case err != nil:
			return 0, err
		case kind == Data:
			s.unread = body
		case kind == End:
			s.ended = true
		default:
			return 0, ErrProtocol
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// WriteFrame sends one frame. It is safe for concurrent use.
func (s *Stream) WriteFrame(kind Kind, body []byte) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.out = binary.BigEndian.AppendUint32(append(s.out[:0], byte(kind)), uint32(len(body)))
	s.out = append(s.out, body...)
	_, err := s.Conn.Write(s.out)
	return err
}

func (s *Stream) Write(p []byte) (int, error) {
	for done := 0; done < len(p); done += MaxFrame {
		if err := s.WriteFrame(Data, p[done:min(done+MaxFrame, len(p))]); err != nil {
			return done, err
		}
	}
	return len(p), nil
}

// CloseWrite ends this direction and leaves the other open.
func (s *Stream) CloseWrite() error { return s.WriteFrame(End, nil) }

// Close ends the stream, and any Read or Write in progress.
func (s *Stream) Close() error {
	s.closeOnce.Do(func() {
		close(s.closed)
		_ = s.SetReadDeadline(time.Unix(1, 0))
		// In the background, since a peer that is stuck must not hold us up.
		go s.drain()
	})
	return nil
}

// drain drops what the peer still sends, so that it gets to see the close.
func (s *Stream) drain() {
	_ = s.Conn.Close()
	s.readMu.Lock()
	s.frame = nil
	s.unread = nil
	s.readMu.Unlock()
	for {
		_ = s.SetReadDeadline(time.Time{})
		if _, err := io.Copy(io.Discard, s.Conn); !errors.Is(err, yamux.ErrTimeout) {
			return
		}
	}
}

// AwaitClose blocks until either side closes the stream, dropping any frames.
func (s *Stream) AwaitClose() {
	for {
		if _, _, err := s.ReadFrame(); err != nil {
			return
		}
	}
}

// HalfCloser is a connection whose directions end separately, as TCP's do.
type HalfCloser interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Splice copies between s and conn until both directions have ended or either
// side is gone, and closes both. It returns the bytes written to each.
func (s *Stream) Splice(conn HalfCloser) (toStream, toConn int64) {
	sent := make(chan struct{})
	received := make(chan struct{})
	go func() {
		defer close(sent)
		var err error
		if toStream, err = io.Copy(s, conn); err == nil && s.CloseWrite() == nil {
			<-received
		}
		_ = s.Close()
	}()
	toConn, err := io.Copy(conn, s)
	close(received)
	if err == nil && conn.CloseWrite() == nil {
		s.AwaitClose()
	}
	_ = s.Close()
	_ = conn.Close()
	<-sent
	return toStream, toConn
}
