package egress

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

const (
	// maxNames bounds the listeners that a wildcard entry can be made to open.
	maxNames = 500
	// A resolver asks for IPv4 and IPv6 at once, which is one denial, not two.
	sameLookup = time.Second
	answerTTL  = 3600
)

// allowedName is a name that was looked up, with the loopback address that stands for it.
type allowedName struct {
	addr      netip.Addr
	listening []uint16
	used      bool
}

type nameTable struct {
	mu      sync.Mutex
	allowed map[hostrule.Host]*allowedName
	denied  map[string]time.Time
}

// Answer returns the reply to a DNS query from the sandbox, or nil if it is no
// query. It is answered from the allowlist alone: nothing is asked of anyone.
func (n *Network) Answer(query []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	question, err := parser.Question()
	if err != nil {
		return nil
	}
	reply := dnsmessage.Message{
		Header: dnsmessage.Header{
			ID: header.ID, Response: true, Authoritative: true,
			RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
		},
		Questions: []dnsmessage.Question{question},
	}
	var addr netip.Addr
	addr, reply.RCode = n.lookUp(strings.TrimSuffix(question.Name.String(), "."))
	if addr.IsValid() && question.Type == dnsmessage.TypeA {
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: answerTTL},
			Body:   &dnsmessage.AResource{A: addr.As4()},
		}}
	}
	packed, _ := reply.Pack() // a question that cannot be quoted gets no reply
	return packed
}

func (n *Network) lookUp(name string) (netip.Addr, dnsmessage.RCode) {
	if !n.begin() {
		return netip.Addr{}, dnsmessage.RCodeNameError
	}
	defer n.work.Done()

	host, err := hostrule.ParseHost(name)
	switch {
	case err != nil:
		n.denyLookup(name, &Denial{Reason: err.Error()})
	case host == evidence.ControlName:
		return evidence.ControlAddr, dnsmessage.RCodeSuccess
	case host == hostrule.Localhost, strings.HasSuffix(string(host), ".localhost"):
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), dnsmessage.RCodeSuccess // RFC 6761
	case n.config.Allow.Ports(host) == nil:
		// The probe's lookup and reverse lookups are routine, and ask for no host.
		if host != evidence.DeniedName && !strings.HasSuffix(string(host), ".arpa") {
			n.denyLookup(string(host), unlisted(target{host: host}))
		}
	default:
		addr, err := n.addressOf(host)
		if err != nil {
			n.denyLookup(string(host), err)
			return netip.Addr{}, dnsmessage.RCodeServerFailure
		}
		return addr, dnsmessage.RCodeSuccess
	}
	return netip.Addr{}, dnsmessage.RCodeNameError
}

func (n *Network) denyLookup(name string, why error) {
	t := &n.names
	t.mu.Lock()
	repeated := time.Since(t.denied[name]) < sameLookup
	if !repeated {
		if t.denied == nil || len(t.denied) >= maxNames {
			t.denied = map[string]time.Time{}
		}
		t.denied[name] = time.Now()
	}
	t.mu.Unlock()
	if !repeated {
		n.config.Report(Event{Host: name, Err: why})
	}
}

// addressOf returns the address of an allowed name, once its ports listen.
func (n *Network) addressOf(host hostrule.Host) (netip.Addr, error) {
	t := &n.names
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.allowed[host]
	if s == nil {
		if len(t.allowed) >= maxNames {
			return netip.Addr{}, fmt.Errorf("more than %d different allowed names have been looked up", maxNames)
		}
		if t.allowed == nil {
			t.allowed = map[hostrule.Host]*allowedName{}
		}
		number := len(t.allowed) + 1
		s = &allowedName{addr: netip.AddrFrom4([4]byte{127, 128, byte(number / 250), byte(number%250 + 1)})}
		t.allowed[host] = s
	}
	var failure error
	for _, port := range n.config.Allow.Ports(host) {
		if slices.Contains(s.listening, port) {
			continue
		}
		err := n.listen(netip.AddrPortFrom(s.addr, port), func(c *client) {
			t.markUsed(s)
			n.relay(c, target{host, port})
		})
		if err != nil {
			failure = fmt.Errorf("cannot open port %d for %s; a server in the sandbox that listens on "+
				"every address must move to 127.0.0.1: %w", port, host, err)
			continue
		}
		s.listening = append(s.listening, port)
	}
	if len(s.listening) == 0 {
		return netip.Addr{}, failure
	}
	return s.addr, nil
}

func (t *nameTable) markUsed(s *allowedName) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.used = true
}

// Unused returns the allowed names that were looked up and never connected to.
// The usual cause is a port that is not allowed: the sandbox's kernel refuses
// such a connection, so we do not see it.
func (n *Network) Unused() []hostrule.Host {
	t := &n.names
	t.mu.Lock()
	defer t.mu.Unlock()
	var unused []hostrule.Host
	for host, s := range t.allowed {
		if !s.used && len(s.listening) > 0 {
			unused = append(unused, host)
		}
	}
	slices.Sort(unused)
	return unused
}
