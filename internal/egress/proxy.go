package egress

import (
	"cmp"
	"io"
	"net/http"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
)

// ProxyAddr is where the HTTP proxy listens inside the sandbox. It is the only
// way to an allowed IP address, since the sandbox has no route to one.
const ProxyAddr = "127.128.0.1:61003"

func (n *Network) serveProxy(c *client) {
	if _, err := c.in.Peek(1); err != nil {
		return
	}
	req, err := c.readRequest()
	if err != nil {
		c.explain(protoHTTP, err)
		return
	}
	to, err := n.proxyTarget(req)
	if err != nil {
		c.explain(protoHTTP, err)
		n.config.Report(Event{Host: req.Host, Err: err})
		return
	}
	if req.Method != http.MethodConnect {
		c.proxied = req
	} else if _, err := io.WriteString(c, "HTTP/1.1 200 OK\r\n\r\n"); err != nil {
		return
	}
	n.relay(c, to)
}

func (n *Network) proxyTarget(req *http.Request) (target, error) {
	if req.Method != http.MethodConnect && req.URL.Scheme != "http" {
		return target{}, &Denial{Reason: "this proxy takes CONNECT and http:// URLs"}
	}
	name, port, err := hostrule.SplitPort(req.Host)
	if err != nil {
		return target{}, &Denial{Reason: err.Error()}
	}
	host, err := hostrule.ParseHost(name)
	if err != nil {
		return target{}, &Denial{Reason: err.Error()}
	}
	to := target{host, cmp.Or(port, 80)}
	if !n.config.Allow.Allows(to.host, to.port) {
		return target{}, unlisted(to)
	}
	return to, nil
}
