package egress

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
)

// rig is a Network whose sandbox is a set of loopback ports, and whose every
// allowed name leads to one server on loopback. It resolves nothing.
type rig struct {
	*Network
	t      *testing.T
	events chan Event
	inside sync.Map // an address in the sandbox, to the port that stands for it
}

func newRig(t *testing.T, server net.Addr, config Config, allow ...string) *rig {
	t.Helper()
	r := &rig{t: t, events: make(chan Event, 1000)}
	var err error
	config.Allow, err = hostrule.ParseList(allow)
	require.NoError(t, err)
	config.Report = func(e Event) { r.events <- e }
	config.Listen = func(_ context.Context, addr string) (net.Listener, error) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err == nil {
			r.inside.Store(addr, listener.Addr().String())
		}
		return listener, err
	}
	r.Network, err = Open(config)
	require.NoError(t, err)
	t.Cleanup(r.Close)
	r.resolve = func(context.Context, string, string) ([]netip.Addr, error) { return nil, io.EOF }
	r.dial = func(_ context.Context, to target) (net.Conn, error) {
		if server == nil {
			t.Errorf("%s was dialled", to)
			return nil, io.EOF
		}
		return net.Dial("tcp", server.String())
	}
	return r
}

func (r *rig) ask(name string, kind dnsmessage.Type) dnsmessage.Message {
	r.t.Helper()
	query, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 7},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name + "."), Type: kind, Class: dnsmessage.ClassINET}},
	}).Pack()
	require.NoError(r.t, err)
	var reply dnsmessage.Message
	require.NoError(r.t, reply.Unpack(r.Answer(query)))
	require.EqualValues(r.t, 7, reply.ID)
	return reply
}

// open connects as a process in the sandbox would.
func (r *rig) open(name string, port int) *net.TCPConn {
	r.t.Helper()
	answers := r.ask(name, dnsmessage.TypeA).Answers
	require.Len(r.t, answers, 1)
	return r.openAddr(fmt.Sprintf("%s:%d", netip.AddrFrom4(answers[0].Body.(*dnsmessage.AResource).A), port))
}

func (r *rig) openAddr(addr string) *net.TCPConn {
	r.t.Helper()
	actual, listening := r.inside.Load(addr)
	require.True(r.t, listening, addr)
	conn, err := net.Dial("tcp", actual.(string))
	require.NoError(r.t, err)
	require.NoError(r.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

func (r *rig) denial() *Denial {
	r.t.Helper()
	var denial *Denial
	require.ErrorAs(r.t, (<-r.events).Err, &denial)
	return denial
}

// talk sends text, ends that direction, and returns all that comes back.
func talk(t *testing.T, conn *net.TCPConn, text string) string {
	t.Helper()
	go func() {
		_, _ = io.WriteString(conn, text)
		_ = conn.CloseWrite()
	}()
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

func expect(t *testing.T, conn io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(conn, got)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func serveTCP(t *testing.T, serve func(net.Conn)) net.Addr {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr()
}

// echo shows a test exactly what reached the server.
func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func serveTLS(t *testing.T) *httptest.Server {
	t.Helper()
	server := httptest.NewTLSServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	return server
}
