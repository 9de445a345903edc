// Package hostrule parses and matches the entries of a network allowlist, and
// says which addresses an allowed name may lead to.
package hostrule

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"golang.org/x/net/idna"
)

// Host is a DNS name or an IP address in its one canonical spelling, so that
// two Hosts are the same host exactly when they are equal.
type Host string

// Localhost is the loopback interface of the machine that runs the sandbox.
const Localhost Host = "localhost"

// maxSpelling bounds the work of the IDNA mapping. A name has at most 253
// characters, and a character at most four bytes.
const maxSpelling = 1024

var (
	// Underscores and "r3--x" are not valid in IDNA, but real hosts have them.
	toASCII = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.Transitional(false),
		idna.StrictDomainName(false), idna.CheckHyphens(false))
	validName = regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}$`)
	// The C library reads 2130706433, 0x7f.1 and 0177.0.0.1 as addresses.
	endsInNumber = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// ParseHost normalises a name or an address that has no port. Letter case, a
// trailing dot, Unicode forms and the IPv6 spellings of an address are folded.
// Octal, hexadecimal and shortened IPv4 addresses are refused, because programs
// disagree on what they mean.
func ParseHost(spelling string) (Host, error) {
	if spelling == "" {
		return "", errors.New("the host name is empty")
	}
	if len(spelling) > maxSpelling {
		return "", errors.New("the host name is longer than 253 characters")
	}
	if strings.Contains(spelling, ":") {
		return parseAddress(spelling)
	}
	name, err := toASCII.ToASCII(spelling)
	name = strings.TrimSuffix(name, ".")
	switch {
	case len(name) > 253:
		return "", errors.New("the host name is longer than 253 characters")
	case err != nil || !validName.MatchString(name):
		return "", fmt.Errorf("%q is not a host name such as pkg.example.com", spelling)
	case endsInNumber.MatchString(name):
		return parseAddress(name)
	}
	return Host(name), nil
}

func parseAddress(spelling string) (Host, error) {
	bare := spelling
	if strings.HasPrefix(bare, "[") && strings.HasSuffix(bare, "]") {
		bare = bare[1 : len(bare)-1]
	}
	addr, err := netip.ParseAddr(bare)
	if err != nil || addr.Zone() != "" {
		return "", fmt.Errorf("%q is neither a name nor an address written like 192.0.2.7 or [2001:db8::7]", spelling)
	}
	addr = addr.Unmap()
	if addr == netip.AddrFrom4([4]byte{127, 0, 0, 1}) || addr == netip.IPv6Loopback() {
		return Localhost, nil
	}
	return Host(addr.String()), nil
}

// Addr returns the host's address if it is an address rather than a name.
func (h Host) Addr() (netip.Addr, bool) {
	addr, err := netip.ParseAddr(string(h))
	return addr, err == nil
}

// Entry returns the narrowest usual allowlist entry that covers the port of
// this host. Port 0 stands for a port that is not known.
func (h Host) Entry(port uint16) string {
	if h != Localhost && IsWebPort(port) {
		port = 0
	}
	return Rule{Host: h, Port: port}.String()
}
