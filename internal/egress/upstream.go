package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/proxy"

	"github.com/sandboxrun/sandboxrun/internal/egress/hostnet"
	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
)

// Behind a proxy the host often has no DNS for outside names.
const lookupTimeout = 2 * time.Second

// connectUpstream returns nil, and no error, if the host uses no proxy for the target.
func (n *Network) connectUpstream(ctx context.Context, c *client, to target) (*server, error) {
	if n.config.Upstream == nil || to.host == hostrule.Localhost {
		return nil, nil
	}
	via, err := n.config.Upstream(&url.URL{Scheme: "https", Host: to.String()})
	viaPlain, errPlain := n.config.Upstream(&url.URL{Scheme: "http", Host: to.String()})
	if err := errors.Join(err, errPlain); err != nil || via == nil && viaPlain == nil {
		return nil, err
	}
	timeout := sniffTimeout
	if to.isWebName() {
		timeout = dialTimeout / 2
	}
	// Most proxies tunnel only to port 443, and want plain HTTP as requests.
	plain := c.speaks(timeout) == protoHTTP
	if plain {
		via = viaPlain
	}
	if via == nil {
		return nil, nil
	}
	if err := n.checkBeforeProxy(ctx, to.host); err != nil {
		return nil, err
	}
	s, err := n.dialProxy(ctx, via, to, plain)
	if err != nil {
		if fix := hostnet.Fix(err); fix != "" {
			err = fmt.Errorf("%w: %s", err, fix)
		}
		return nil, fmt.Errorf("through the proxy %s: %w", via.Host, err)
	}
	return s, nil
}

// checkBeforeProxy judges the addresses that the host can see. The proxy
// resolves the name again, so the last word is its own.
func (n *Network) checkBeforeProxy(ctx context.Context, host hostrule.Host) error {
	if _, isAddr := host.Addr(); isAddr {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addrs, _ := n.resolve(ctx, "ip", string(host))
	for _, addr := range addrs {
		if err := n.config.Ranges.Check(addr); err != nil {
			return err
		}
	}
	return nil
}

func (n *Network) dialProxy(ctx context.Context, via *url.URL, to target, plain bool) (*server, error) {
	if strings.HasPrefix(via.Scheme, "socks5") {
		return dialSOCKS(ctx, via, to)
	}
	dial := new(net.Dialer).DialContext
	port := "80"
	if via.Scheme == "https" {
		dial = (&tls.Dialer{Config: n.config.UpstreamTLS()}).DialContext
		port = "443"
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), port)))
	if err != nil {
		return nil, err
	}
	var authorization string
	if via.User != nil {
		password, _ := via.User.Password()
		authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password))
	}
	if plain {
		return &server{Conn: conn, isProxy: true, proxyAuthorization: authorization}, nil
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := tunnel(conn, to, authorization); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &server{Conn: conn}, nil
}

func tunnel(conn net.Conn, to target, authorization string) error {
	req := &http.Request{
		Method: http.MethodConnect, URL: &url.URL{Opaque: to.String()}, Host: to.String(), Header: http.Header{},
	}
	if authorization != "" {
		req.Header.Set("Proxy-Authorization", authorization)
	}
	if err := req.Write(conn); err != nil {
		return err
	}
	answer := bufio.NewReader(byteAtATime{io.LimitReader(conn, maxHead)})
	resp, err := http.ReadResponse(answer, req) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return err
	}
	if resp.StatusCode == http.StatusProxyAuthRequired {
		return hostnet.ErrProxyLogin
	}
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %.100s", resp.Status)
	}
	return nil
}

// byteAtATime keeps a buffer from swallowing the greeting of a server that speaks first.
type byteAtATime struct{ io.Reader }

func (b byteAtATime) Read(p []byte) (int, error) { return b.Reader.Read(p[:min(len(p), 1)]) }

func dialSOCKS(ctx context.Context, via *url.URL, to target) (*server, error) {
	var raw rawDialer
	socks, err := proxy.FromURL(via, &raw)
	if err != nil {
		return nil, err
	}
	if _, err := socks.(proxy.ContextDialer).DialContext(ctx, "tcp", to.String()); err != nil {
		return nil, err
	}
	return &server{Conn: raw.conn}, nil
}

// rawDialer remembers its connection, since the SOCKS wrapper hides CloseWrite.
type rawDialer struct{ conn net.Conn }

func (r *rawDialer) Dial(network, addr string) (conn net.Conn, err error) {
	r.conn, err = net.DialTimeout(network, addr, dialTimeout)
	return r.conn, err
}
