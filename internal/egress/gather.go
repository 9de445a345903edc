package egress

import (
	"bufio"
	"bytes"
	"net"
	"sync"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
)

// gatherConn joins writes that come faster than they leave. TLS writes each
// record by itself, and a frame of the stream costs much the same for one as for four.
type gatherConn struct {
	net.Conn
	// queue ends with nil. ended is closed once that is reached, or a write has failed.
	queue     chan []byte
	ended     chan struct{}
	closeOnce sync.Once
}

func gather(conn net.Conn) *gatherConn {
	c := &gatherConn{Conn: conn, queue: make(chan []byte, 8), ended: make(chan struct{})}
	go c.send()
	return c
}

func (c *gatherConn) send() {
	defer close(c.ended)
	defer c.Conn.Close()
	out := bufio.NewWriterSize(c.Conn, wire.MaxFrame)
	for {
		piece := <-c.queue
		_, err := out.Write(piece)
		if piece == nil || len(c.queue) == 0 {
			err = out.Flush()
		}
		if piece == nil || err != nil {
			return
		}
	}
}

func (c *gatherConn) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if !c.enqueue(bytes.Clone(p)) {
		return 0, net.ErrClosed
	}
	return len(p), nil
}

func (c *gatherConn) enqueue(piece []byte) bool {
	select {
	case c.queue <- piece:
		return true
	case <-c.ended:
		return false
	}
}

// Close returns when all that was written has left.
func (c *gatherConn) Close() error {
	c.closeOnce.Do(func() { c.enqueue(nil) })
	<-c.ended
	return nil
}

// SetWriteDeadline does nothing: TLS ends with a deadline that has passed, which would cut off what is still queued.
func (c *gatherConn) SetWriteDeadline(time.Time) error { return nil }
