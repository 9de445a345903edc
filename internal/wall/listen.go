package wall

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
)

// maxConnections caps a listener's open connections, and with them what a flood
// can make the host hold. More wait inside the sandbox.
const maxConnections = 256

// Listen listens on a TCP address inside the sandbox, such as "127.0.0.1:0".
// Its connections arrive on the host, and have a CloseWrite method. Any
// process inside can connect, so trust nothing that they carry.
func (p *Proved) Listen(ctx context.Context, address string) (net.Listener, error) {
	stream, bound, err := wire.Listen.Open(ctx, p.box.session, address)
	if err != nil {
		return nil, err
	}
	l := &listener{session: p.box.session, stream: stream, bound: bound, slots: make(chan struct{}, maxConnections)}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l, nil
}

type listener struct {
	session *wire.Session
	stream  *wire.Stream
	bound   string
	slots   chan struct{}
	ctx     context.Context
	cancel  context.CancelFunc
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case l.slots <- struct{}{}:
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
	release := sync.OnceFunc(func() { <-l.slots })
	for {
		stream, ends, err := wire.Accept.Open(l.ctx, l.session, l.bound)
		if err == nil {
			return &conn{stream, ends, release}, nil
		}
		// The guest may only be out of descriptors for now.
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-l.ctx.Done():
		case <-l.session.Done():
		}
		release()
		return nil, net.ErrClosed
	}
}

// Close returns once the address is free again.
func (l *listener) Close() error {
	l.cancel()
	_ = l.stream.SetDeadline(time.Now().Add(windDown))
	if l.stream.CloseWrite() == nil {
		l.stream.AwaitClose()
	}
	return l.stream.Close()
}

func (l *listener) Addr() net.Addr { return tcpAddr(l.bound) }

type conn struct {
	*wire.Stream
	ends    wire.Accepted
	release func()
}

func (c *conn) LocalAddr() net.Addr  { return tcpAddr(c.ends.Local) }
func (c *conn) RemoteAddr() net.Addr { return tcpAddr(c.ends.Remote) }

func (c *conn) Close() error {
	defer c.release()
	return c.Stream.Close()
}

func tcpAddr(text string) net.Addr {
	address, _ := netip.ParseAddrPort(text)
	return net.TCPAddrFromAddrPort(address)
}
