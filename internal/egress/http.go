package egress

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
)

// forwardHTTP checks every request on a connection, not only the first. Each is
// written out afresh, so that the server cannot split the bytes into other
// requests than we did.
func forwardHTTP(server *server, c *client, to target) error {
	if req := c.proxied; req != nil {
		// A client would send a request for another host down the same connection.
		req.Header.Set("Connection", "close")
		return forwardRequest(server, req, to)
	}
	for upgraded := false; ; {
		next, err := c.in.Peek(2)
		if err != nil {
			return nil //nolint:nilerr // the client is done
		}
		// A WebSocket client sets the mask bit, which no request line has there.
		if upgraded && next[1]&0x80 != 0 && !server.isProxy {
			_, err := pump(server, c.in)
			return err
		}
		req, err := c.readRequest()
		if err != nil {
			return err
		}
		if err := forwardRequest(server, req, to); err != nil {
			return err
		}
		upgraded = req.Header.Get("Upgrade") != ""
	}
}

func forwardRequest(server *server, req *http.Request, to target) error {
	if req.Method == http.MethodConnect {
		return &Denial{Reason: "an allowed host may not be used as a proxy"}
	}
	authority := req.Host
	if authority == "" { // HTTP/1.0
		authority = to.String()
	}
	name, _, err := hostrule.SplitPort(authority)
	if err != nil {
		name = authority
	}
	if err := to.checkName("Host header", name); err != nil {
		return err
	}
	if _, err := server.Write(head(server, req, to, authority)); err != nil {
		return err
	}
	if len(req.TransferEncoding) == 0 {
		_, err := pump(server, req.Body)
		return err
	}
	chunks := httputil.NewChunkedWriter(server)
	if _, err := pump(chunks, req.Body); err != nil {
		return err
	}
	if err := chunks.Close(); err != nil {
		return err
	}
	_, err = io.WriteString(server, "\r\n")
	return err
}

// head returns the request line and the headers as the server is to see them.
func head(server *server, req *http.Request, to target, authority string) []byte {
	path := req.RequestURI
	if !strings.HasPrefix(path, "/") {
		path = cmp.Or(req.URL.EscapedPath(), "/")
		if req.URL.RawQuery != "" {
			path += "?" + req.URL.RawQuery
		}
	}
	header := req.Header
	header.Del("Proxy-Authorization")
	header.Del("Proxy-Connection")
	// After any other upgrade, such as to HTTP/2, we could not see the Host.
	if !strings.EqualFold(strings.Join(header.Values("Upgrade"), ","), "websocket") {
		header.Del("Upgrade")
	}
	if len(req.TransferEncoding) > 0 {
		header.Set("Transfer-Encoding", "chunked")
	} else {
		header.Del("Transfer-Encoding")
	}
	if server.isProxy {
		path = "http://" + strings.TrimSuffix(to.String(), ":80") + "/" + strings.TrimPrefix(path, "/")
		header.Del("Max-Forwards") // at 0 the proxy answers TRACE itself, quoting its credential
		if server.proxyAuthorization != "" {
			header.Set("Proxy-Authorization", server.proxyAuthorization)
		}
	}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%s %s %s\r\nHost: %s\r\n", req.Method, path, req.Proto, authority)
	_ = header.Write(&out) // a bytes.Buffer takes everything
	out.WriteString("\r\n")
	return out.Bytes()
}
