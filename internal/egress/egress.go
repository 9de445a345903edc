// Package egress gives a sandbox that has only a loopback interface the hosts
// of an allowlist. It runs on the host.
//
//	sandbox                          host
//	DNS query for pkg.example.com ─► Answer: is it listed? Give it 127.128.0.7
//	                                 and listen there, inside, on its ports.
//	connect to 127.128.0.7:443    ─► check the TLS server name or Host header,
//	                                 resolve, check the address, dial, copy.
//
// A name is resolved only after a connection to it has been allowed. For a host
// under http, bytes are not copied: we end the client's TLS and judge each request.
package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandboxrun/sandboxrun/internal/egress/hostnet"
	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/rules/httprule"
)

// maxConnections bounds what a flood can make the host hold.
const maxConnections = 512

// Config says what a Network allows and how it reaches both sides.
type Config struct {
	// Allow holds every host that can be reached, also those of HTTP.
	Allow  hostrule.List
	Ranges hostrule.Ranges
	// HTTP holds the rules of the hosts whose requests are read, and Key names
	// the policy's key for more of them. Any rule needs Authority and Secrets.
	HTTP      httprule.List
	Key       string
	Authority *Authority
	Secrets   *Secrets
	// Listen listens inside the sandbox. Its connections need a CloseWrite method.
	Listen func(ctx context.Context, addr string) (net.Listener, error)
	// ServeProxy also offers the allowed hosts through an HTTP proxy at ProxyAddr.
	ServeProxy bool
	// Upstream, if not nil, chooses the host's proxy. UpstreamTLS is for an https one, and for the hosts of HTTP.
	Upstream    hostnet.Proxy
	UpstreamTLS func() *tls.Config
	// Report is told of each denial, and of each connection and request when it
	// ends. It is called concurrently, and never after Close.
	Report func(Event)
}

// Event is a connection, a lookup or a request, and what became of it.
type Event struct {
	// Host is the name, with the port if that is known.
	Host string
	// Err is a *Denial if we refused, and another error if the host could not be reached.
	Err            error
	Sent, Received int64
	Duration       time.Duration
	// Method is set for a request. Path lacks the query, and Status is what the client got.
	Method, Path string
	Status       int
	// Warning is for the user, about a request that was passed on.
	Warning string
}

// Denial is a refusal by the policy, as opposed to a fault.
type Denial struct {
	Reason string
	// Entry is the allowlist entry, and Range the entry of private_ranges, that
	// would lift the denial. Both are empty if nothing would.
	Entry, Range string
}

func (d *Denial) Error() string { return d.Reason }

// target is where a connection is meant to go.
type target struct {
	host hostrule.Host
	port uint16
}

func (t target) String() string { return net.JoinHostPort(string(t.host), strconv.Itoa(int(t.port))) }

// Network is one phase's access to the network.
type Network struct {
	config  Config
	dial    func(context.Context, target) (net.Conn, error)
	resolve func(ctx context.Context, network, name string) ([]netip.Addr, error)
	names   nameTable

	// open has a unit for each connection, and sending for each whose client may send more.
	open, sending *semaphore.Weighted

	ctx    context.Context
	cancel context.CancelFunc
	mu     sync.Mutex // orders the start of work against Close
	work   sync.WaitGroup
}

// Open starts to serve the allowlist. It costs nothing for an empty one: names
// get their listeners when they are first looked up.
func Open(config Config) (*Network, error) {
	n := &Network{config: config, dial: dialDirect(config.Ranges), resolve: net.DefaultResolver.LookupNetIP}
	n.open = semaphore.NewWeighted(maxConnections)
	n.sending = semaphore.NewWeighted(maxConnections)
	n.ctx, n.cancel = context.WithCancel(context.Background())
	if err := n.listenFixed(); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *Network) listenFixed() error {
	for _, port := range n.config.Allow.Ports(hostrule.Localhost) {
		to := target{hostrule.Localhost, port}
		serve := func(c *client) { n.relay(c, to) }
		if err := n.listen(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port), serve); err != nil {
			return fmt.Errorf("cannot forward %s: %w", to, err)
		}
		// Some clients try only ::1 for localhost. A sandbox may have no IPv6.
		_ = n.listen(netip.AddrPortFrom(netip.IPv6Loopback(), port), serve)
	}
	if n.config.ServeProxy {
		return n.listen(netip.MustParseAddrPort(ProxyAddr), n.serveProxy)
	}
	return nil
}

// listen serves addr inside the sandbox until Close.
func (n *Network) listen(addr netip.AddrPort, serve func(*client)) error {
	listener, err := n.config.Listen(n.ctx, addr.String())
	if err != nil {
		return err
	}
	accept := func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			n.whileOpen(conn, func() { n.admit(conn, serve) })
		}
	}
	if !n.whileOpen(listener, accept) {
		return errors.New("the network has been closed")
	}
	return nil
}

func (n *Network) admit(conn net.Conn, serve func(*client)) {
	if !n.open.TryAcquire(1) {
		n.config.Report(Event{Err: fmt.Errorf("a connection was dropped, since %d were open already", maxConnections)})
		return
	}
	defer n.open.Release(1)
	if n.sending.Acquire(n.ctx, 1) != nil {
		return
	}
	c := newClient(conn)
	c.allSent = sync.OnceFunc(func() { n.sending.Release(1) })
	defer c.allSent()
	serve(c)
}

// Flush waits until all that clients have sent has been passed on and they have
// hung up, or until ctx ends.
func (n *Network) Flush(ctx context.Context) {
	if n.sending.Acquire(ctx, maxConnections) == nil {
		n.sending.Release(maxConnections)
	}
}

// whileOpen runs use in the background, and closes the resource when that
// returns or the network is closed. It reports whether use was started.
func (n *Network) whileOpen(resource io.Closer, use func()) bool {
	release := sync.OnceFunc(func() { _ = resource.Close() })
	if !n.begin() {
		release()
		return false
	}
	go func() {
		defer n.work.Done()
		defer release()
		defer context.AfterFunc(n.ctx, release)()
		use()
	}()
	return true
}

// begin registers work that Close must wait for, unless it is too late.
func (n *Network) begin() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return false
	}
	n.work.Add(1)
	return true
}

// Close ends every listener and connection, and returns when all are reported.
func (n *Network) Close() {
	n.mu.Lock()
	n.cancel()
	n.mu.Unlock()
	n.work.Wait()
}

// unlisted is the denial of a host, or of one port of it. Port 0 is an unknown port.
func unlisted(to target) *Denial {
	entry := to.host.Entry(to.port)
	denial := &Denial{Reason: entry + " is not on the allowlist"}
	if _, err := hostrule.Parse(entry); err == nil {
		denial.Entry = entry
	}
	return denial
}
