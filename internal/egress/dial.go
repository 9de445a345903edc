package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
)

const dialTimeout = 30 * time.Second

// server is a connection to a target, or to the upstream proxy that stands for it.
type server struct {
	net.Conn
	sent int64
	// isProxy says that there is no tunnel: each request names its target.
	isProxy            bool
	proxyAuthorization string
}

func (s *server) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	s.sent += int64(n)
	return n, err
}

func (n *Network) connect(c *client, to target) (*server, error) {
	ctx, cancel := context.WithTimeout(n.ctx, dialTimeout)
	defer cancel()
	s, err := n.connectUpstream(ctx, c, to)
	if s == nil && err == nil {
		s = new(server)
		s.Conn, err = n.dial(ctx, to)
	}
	if err != nil {
		return nil, to.dialError(err)
	}
	return s, nil
}

// dialError tells a closed address, which is a denial, from a fault.
func (t target) dialError(err error) error {
	if refused, ok := errors.AsType[*hostrule.AddressError](err); ok {
		denial := &Denial{Reason: fmt.Sprintf("%s resolves to an address that is closed: %v", t.host, refused)}
		if refused.Private {
			denial.Range = netip.PrefixFrom(refused.Addr, refused.Addr.BitLen()).String()
		}
		return denial
	}
	if denial, ok := errors.AsType[*Denial](err); ok {
		return denial
	}
	return fmt.Errorf("cannot reach %s: %w", t, err)
}

// dialDirect judges each address between the socket's creation and its connect
// call, so a name that changes its address cannot slip past the check.
func dialDirect(ranges hostrule.Ranges) func(context.Context, target) (net.Conn, error) {
	checked := net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		addr, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return ranges.Check(addr.Addr())
	}}
	return func(ctx context.Context, to target) (net.Conn, error) {
		if to.host == hostrule.Localhost {
			return dialLoopback(ctx, to.port)
		}
		if _, isAddr := to.host.Addr(); isAddr { // the policy names this very address
			return new(net.Dialer).DialContext(ctx, "tcp", to.String())
		}
		return checked.DialContext(ctx, "tcp", to.String())
	}
}

// dialLoopback asks no resolver what localhost means.
func dialLoopback(ctx context.Context, port uint16) (net.Conn, error) {
	var dialer net.Dialer
	suffix := ":" + strconv.Itoa(int(port))
	conn, err := dialer.DialContext(ctx, "tcp", "127.0.0.1"+suffix)
	if err != nil {
		if conn, err := dialer.DialContext(ctx, "tcp", "[::1]"+suffix); err == nil {
			return conn, nil
		}
	}
	return conn, err
}
