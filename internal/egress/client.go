package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	maxRequestLine = 16 << 10
	maxHead        = 128 << 10
)

type protocol int

const (
	protoNone protocol = iota // the client has closed without a word
	protoOther
	protoTLS
	protoHTTP
)

var (
	requestLine = regexp.MustCompile(`^[^ ]+ [^ ]+ HTTP/1\.\d\r?\n`)
	methods     = []string{"GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "TRACE ", "CONNECT "}

	errMalformed = &Denial{Reason: fmt.Sprintf("the HTTP request is malformed, or its head is over %d KiB", maxHead>>10)}
)

// client is a connection from the sandbox.
type client struct {
	net.Conn
	limit io.LimitedReader // below in, to cap what one request's head can make us hold
	in    *bufio.Reader
	// proxied is the request that was read to learn the target, if the client
	// came through the proxy without CONNECT.
	proxied *http.Request
	// allSent is called when no more of the client's bytes will be passed on.
	allSent func()

	sniffOnce sync.Once
	sniffed   chan struct{}
	protocol  protocol
}

func newClient(conn net.Conn) *client {
	c := &client{Conn: conn, limit: io.LimitedReader{R: conn, N: math.MaxInt64}, sniffed: make(chan struct{})}
	c.in = bufio.NewReaderSize(&c.limit, maxRequestLine)
	return c
}

// opening returns a channel that is closed once c.protocol is known. A client
// may wait for the server to speak first, so that can be never.
func (c *client) opening() <-chan struct{} {
	c.sniffOnce.Do(func() {
		go func() {
			c.protocol = c.sniff()
			close(c.sniffed)
		}()
	})
	return c.sniffed
}

// speaks returns the client's protocol, or protoOther if it stays silent that long.
func (c *client) speaks(timeout time.Duration) protocol {
	select {
	case <-c.opening():
		return c.protocol
	case <-time.After(timeout):
		return protoOther
	}
}

// sniff waits for more bytes only while those so far could begin TLS or HTTP.
func (c *client) sniff() protocol {
	if c.proxied != nil {
		return protoHTTP
	}
	for want := 1; ; want = c.in.Buffered() + 1 {
		_, err := c.in.Peek(want)
		start, _ := c.in.Peek(c.in.Buffered())
		handshake := []byte{0x16, 0x03}
		switch {
		case len(start) == 0:
			return protoNone
		case len(start) > 5 && bytes.HasPrefix(start, handshake) && start[5] == 1: // 1 is ClientHello
			return protoTLS
		case requestLine.Match(start), errors.Is(err, bufio.ErrBufferFull):
			return protoHTTP
		case err != nil:
			return protoOther
		case len(start) <= 5 && couldBegin(start, string(handshake)):
		case !bytes.Contains(start, []byte("\n")) &&
			slices.ContainsFunc(methods, func(method string) bool { return couldBegin(start, method) }):
		default:
			return protoOther
		}
	}
}

func couldBegin(start []byte, prefix string) bool {
	return strings.HasPrefix(prefix, string(start[:min(len(start), len(prefix))]))
}

// readRequest returns the client's next HTTP request.
func (c *client) readRequest() (*http.Request, error) {
	c.limit.N = maxHead
	defer func() { c.limit.N = math.MaxInt64 }()
	req, err := http.ReadRequest(c.in)
	if err != nil {
		return nil, errMalformed // The parser's error is left out, because it quotes headers.
	}
	return req, nil
}

// readHello consumes the TLS ClientHello, and returns its bytes and server name.
func (c *client) readHello() (hello []byte, serverName string, err error) {
	var seen bytes.Buffer
	parsed := errors.New("parsed")
	err = tls.Server(listenOnly{c.Conn, io.TeeReader(c.in, &seen)}, &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			serverName = info.ServerName
			return nil, parsed
		},
	}).Handshake()
	if !errors.Is(err, parsed) {
		return nil, "", &Denial{Reason: "the TLS ClientHello is malformed: " + err.Error()}
	}
	return seen.Bytes(), serverName, nil
}

// listenOnly lets crypto/tls parse a handshake without answering it.
type listenOnly struct {
	net.Conn
	from io.Reader
}

func (l listenOnly) Read(p []byte) (int, error) { return l.from.Read(p) }
func (listenOnly) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }

// explain tells the client why it gets no connection, where its protocol has a way to.
func (c *client) explain(spoken protocol, why error) {
	_, denied := errors.AsType[*Denial](why)
	switch {
	case spoken == protoHTTP:
		status := http.StatusBadGateway
		if denied {
			status = http.StatusForbidden
		}
		body := "sandboxrun: " + why.Error() + "\n"
		_, _ = fmt.Fprintf(c, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n"+
			"Connection: close\r\n\r\n%s", status, http.StatusText(status), len(body), body)
	case spoken == protoTLS && denied:
		_, _ = c.Write([]byte{0x15, 3, 3, 0, 2, 2, 49}) // a fatal alert: access_denied
	}
}
