package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/egress/hostnet"
	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/rules/httprule"
)

// reader is the server of one connection to a host whose requests we read.
type reader struct {
	*Network
	to    target
	rules httprule.List
	// scheme is what the client speaks, and so what we speak to the host.
	scheme    string
	transport *http.Transport
	// unread says that a request has begun and has not reached ServeHTTP.
	unread bool
}

// read ends a client's TLS, and passes on those of its requests that the rules let through.
func (n *Network) read(c *client, to target) {
	start := time.Now()
	conn := &readConn{Conn: c.Conn, from: c.in}
	r := &reader{Network: n, to: to, rules: n.config.HTTP.For(to.host, to.port), scheme: "http"}
	var err error
	switch <-c.opening(); c.protocol {
	case protoNone:
	case protoOther:
		err = &Denial{Reason: fmt.Sprintf("%s is listed under http, so only HTTP/1 may be spoken to it", to.host)}
	case protoHTTP:
		if c.proxied != nil {
			conn.from = io.MultiReader(bytes.NewReader(headAgain(c.proxied)), c.in)
		}
		err = r.serve(conn)
	case protoTLS:
		r.scheme = "https"
		err = r.serveTLS(conn)
	}
	n.config.Report(Event{
		Host: to.String(), Err: err, Sent: conn.sent.Load(), Received: conn.received.Load(), Duration: time.Since(start),
	})
}

// headAgain writes out the head of a request that the proxy has taken off the connection.
func headAgain(req *http.Request) []byte {
	req.RequestURI = req.URL.RequestURI()
	req.Header.Set("Connection", "close") // A client would send a request for another host down the same connection.
	head, _ := httputil.DumpRequest(req, false)
	return head
}

func (r *reader) serveTLS(conn net.Conn) error {
	gathered := gather(conn)
	defer gathered.Close()
	secure := tls.Server(gathered, &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if hello.ServerName != "" {
				if err := r.to.checkName("TLS server name", hello.ServerName); err != nil {
					return nil, err
				}
			}
			return r.config.Authority.certify(r.to.host)
		},
	})
	err := secure.Handshake()
	switch _, denied := errors.AsType[*Denial](err); {
	case err == nil:
		return r.serve(secure)
	case denied:
		return err
	case r.ctx.Err() != nil:
		return nil // we hung up ourselves
	}
	return fmt.Errorf("a client's TLS handshake for %s failed (%w): since the host is listed under http, "+
		"the client must speak HTTP/1.1 and trust the authorities in $SSL_CERT_FILE", r.to, err)
}

// serve returns when the connection has ended.
func (r *reader) serve(conn net.Conn) error {
	r.transport = r.newTransport()
	defer r.transport.CloseIdleConnections()
	one := &oneConnection{conn: conn, ended: make(chan struct{})}
	server := &http.Server{
		Handler: r, MaxHeaderBytes: maxHead, DisableGeneralOptionsHandler: true, ErrorLog: unlogged,
		BaseContext: func(net.Listener) context.Context { return r.ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			r.unread = r.unread || state == http.StateActive
			if state == http.StateClosed {
				close(one.ended)
			}
		},
	}
	_ = server.Serve(one) // it always ends with the listener's error
	if r.unread && r.ctx.Err() == nil {
		return errMalformed
	}
	return nil
}

// unlogged keeps the standard library's messages, which quote what both sides sent, off the terminal.
var unlogged = log.New(io.Discard, "", 0)

// newTransport reaches the target and nothing else, whatever a request's URL says.
func (r *reader) newTransport() *http.Transport {
	via := sync.OnceValues(func() (*url.URL, error) {
		if r.config.Upstream == nil || r.to.host == hostrule.Localhost {
			return nil, nil
		}
		return r.config.Upstream(&url.URL{Scheme: r.scheme, Host: r.to.String()})
	})
	return &http.Transport{
		Proxy: func(*http.Request) (*url.URL, error) { return via() },
		DialContext: func(ctx context.Context, network, proxy string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			if upstream, _ := via(); upstream == nil {
				return r.dial(ctx, r.to)
			}
			if err := r.checkBeforeProxy(ctx, r.to.host); err != nil {
				return nil, err
			}
			return new(net.Dialer).DialContext(ctx, network, proxy)
		},
		OnProxyConnectResponse: func(_ context.Context, _ *url.URL, _ *http.Request, answer *http.Response) error {
			if answer.StatusCode == http.StatusProxyAuthRequired {
				return hostnet.ErrProxyLogin
			}
			return nil
		},
		TLSClientConfig: r.config.UpstreamTLS(), TLSHandshakeTimeout: dialTimeout,
		DisableCompression: true, MaxResponseHeaderBytes: maxHead,
	}
}

// readConn counts a client's bytes, and starts with those that were looked at already.
type readConn struct {
	net.Conn
	from           io.Reader
	sent, received atomic.Int64
}

func (c *readConn) Read(p []byte) (int, error) {
	n, err := c.from.Read(p)
	c.sent.Add(int64(n))
	// The server interrupts its own read with a deadline. TLS takes the stream's error for that as final.
	if os.IsTimeout(err) {
		err = os.ErrDeadlineExceeded
	}
	return n, err
}

func (c *readConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.received.Add(int64(n))
	return n, err
}

// oneConnection is a listener that gives one connection, and closes when that has ended.
type oneConnection struct {
	conn     net.Conn
	accepted bool
	ended    chan struct{}
}

func (l *oneConnection) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.conn, nil
	}
	<-l.ended
	return nil, net.ErrClosed
}

func (l *oneConnection) Close() error   { return nil }
func (l *oneConnection) Addr() net.Addr { return l.conn.LocalAddr() }
