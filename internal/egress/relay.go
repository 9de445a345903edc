package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
)

// How long a client gets to show its protocol, where that decides only how we
// speak to it or to the upstream proxy.
const sniffTimeout = 250 * time.Millisecond

var buffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// relay connects a client to an allowed target, and reports how that ended.
func (n *Network) relay(c *client, to target) {
	if n.config.HTTP.Reads(hostrule.Rule{Host: to.host, Port: to.port}) {
		n.read(c, to)
		return
	}
	start := time.Now()
	event := Event{Host: to.String()}
	server, err := n.connect(c, to)
	if err == nil {
		event.Received, err = n.exchange(c, server, to)
		event.Sent = server.sent
	}
	if _, denied := errors.AsType[*Denial](err); !denied && n.ctx.Err() != nil {
		err = nil // we hung up ourselves
	}
	if err != nil {
		c.explain(c.speaks(sniffTimeout), err)
	}
	event.Err = err
	event.Duration = time.Since(start)
	n.config.Report(event)
}

// exchange copies both ways until both are done. Its only errors are denials:
// either side may hang up as it likes.
func (n *Network) exchange(c *client, server *server, to target) (received int64, err error) {
	defer server.Close()
	defer context.AfterFunc(n.ctx, func() { _ = server.Close() })()

	var denial *Denial
	sent := make(chan struct{})
	go func() {
		err := forward(server, c, to)
		denial, _ = errors.AsType[*Denial](err)
		close(sent)
		c.allSent()
		if denial != nil {
			_ = server.Close()
		} else {
			closeWrite(server.Conn)
		}
	}()
	received, err = pump(c.Conn, server.Conn)
	select {
	case <-sent:
	default:
		if err != nil {
			_ = c.Close()
			_ = server.Close()
		}
		closeWrite(c.Conn)
		<-sent
	}
	if denial != nil {
		return received, denial
	}
	return received, nil
}

// forward copies the client's bytes to the server, as long as they are
// addressed to the target. One address often serves many names.
func forward(server *server, c *client, to target) error {
	<-c.opening()
	switch c.protocol {
	case protoNone:
		return nil
	case protoHTTP:
		return forwardHTTP(server, c, to)
	case protoTLS:
		hello, name, err := c.readHello()
		if err != nil {
			return err
		}
		// Database clients often send no name, and none is sent for an address.
		if name != "" || to.isWebName() {
			if err := to.checkName("TLS server name", name); err != nil {
				return err
			}
		}
		if _, err := server.Write(hello); err != nil {
			return err
		}
	case protoOther:
		if to.isWebName() {
			return &Denial{Reason: fmt.Sprintf("only TLS and HTTP/1 may be spoken on port %d", to.port)}
		}
	}
	if server.isProxy {
		return &Denial{Reason: "only HTTP may be sent to the upstream proxy"}
	}
	_, err := pump(server, c.in)
	return err
}

// isWebName reports whether the target may be a server that many sites share.
func (t target) isWebName() bool {
	_, isAddr := t.host.Addr()
	return hostrule.IsWebPort(t.port) && t.host != hostrule.Localhost && !isAddr
}

func (t target) checkName(what, name string) error {
	host, err := hostrule.ParseHost(name)
	if err == nil && (host == t.host || t.host == hostrule.Localhost && strings.HasSuffix(string(host), ".localhost")) {
		return nil
	}
	return &Denial{Reason: fmt.Sprintf("the %s is %.256q, not the allowed name %s", what, name, t.host)}
}

// pump is io.Copy that holds a large buffer only while data flows, so that idle
// connections cost little and a download takes few frames of the stream.
func pump(to io.Writer, from io.Reader) (total int64, err error) {
	small := make([]byte, 4<<10)
	buffer := small
	var large *[128 << 10]byte
	for {
		n, readErr := from.Read(buffer)
		if n > 0 {
			n, err = to.Write(buffer[:n])
			total += int64(n)
		}
		switch {
		case err != nil, errors.Is(readErr, io.EOF):
			return total, err
		case readErr != nil:
			return total, readErr
		case large == nil && n == len(small):
			large = buffers.Get().(*[128 << 10]byte)
			buffer = large[:]
		case large != nil && n < len(small):
			buffers.Put(large)
			large = nil
			buffer = small
		}
	}
}

func closeWrite(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}
