package hostrule

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

type class int

const (
	public class = iota
	private
	forbidden
)

var (
	forbiddenRanges = mustRanges(
		"0.0.0.0/8", // Linux sends 0.0.0.0 to loopback
		// Cloud metadata services that lie outside the link-local range.
		"100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::254/128", "fd20:ce::254/128",
	)
	privateRanges = mustRanges(
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10",
		// Not routed on the Internet, and so used for VPNs and clusters.
		"100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "64:ff9b:1::/48",
	)
	// IPv6 addresses that a router turns into the IPv4 address they contain.
	endsInIPv4 = mustRanges("::/96", "::ffff:0:0:0/96", "64:ff9b::/96")
	sixToFour  = netip.MustParsePrefix("2002::/16")
)

// Ranges are the private addresses that an allowed name may resolve to.
type Ranges []netip.Prefix

// ParseRange reads one entry of private_ranges: a prefix, or a single address.
func ParseRange(entry string) (netip.Prefix, error) {
	entry = strings.TrimSpace(entry)
	if addr, err := netip.ParseAddr(entry); err == nil {
		entry = fmt.Sprintf("%s/%d", entry, addr.BitLen())
	}
	prefix, err := netip.ParsePrefix(entry)
	if err != nil || prefix.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%q is not an address range such as 10.20.0.0/16", entry)
	}
	prefix = prefix.Masked()
	// A range that merely includes forbidden addresses is fine: they stay closed.
	wide := prefix.Addr().IsUnspecified() && prefix.Bits() < 8
	if !wide && classify(prefix.Addr()) == forbidden {
		return netip.Prefix{}, fmt.Errorf("no name may lead to %s, which is loopback, link-local, multicast "+
			"or cloud metadata: allow localhost:PORT to reach a port of this machine", prefix)
	}
	return prefix, nil
}

// ParseRanges parses every entry, and fails on the first bad one.
func ParseRanges(entries []string) (Ranges, error) {
	ranges := make(Ranges, 0, len(entries))
	for _, entry := range entries {
		prefix, err := ParseRange(entry)
		if err != nil {
			return nil, err
		}
		ranges = append(ranges, prefix)
	}
	return ranges, nil
}

func mustRanges(prefixes ...string) Ranges {
	ranges := make(Ranges, len(prefixes))
	for i, prefix := range prefixes {
		ranges[i] = netip.MustParsePrefix(prefix)
	}
	return ranges
}

// AddressError says that a name led to an address that it may not lead to.
type AddressError struct {
	Addr netip.Addr
	// Private is true when an entry in private_ranges would allow Addr.
	Private bool
}

func (e *AddressError) Error() string {
	if e.Private {
		return fmt.Sprintf("%s is a private address outside network.private_ranges", e.Addr)
	}
	return fmt.Sprintf("%s is a loopback, link-local, multicast or cloud metadata address", e.Addr)
}

// Check returns an *AddressError unless an allowed name may lead to addr.
func (r Ranges) Check(addr netip.Addr) error {
	addr = destination(addr)
	kind := classify(addr)
	if kind == public || kind == private && r.contains(addr) {
		return nil
	}
	return &AddressError{Addr: addr, Private: kind == private}
}

func (r Ranges) contains(addr netip.Addr) bool {
	return slices.ContainsFunc(r, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// destination returns the address at which a packet for addr ends up.
func destination(addr netip.Addr) netip.Addr {
	addr = addr.WithZone("").Unmap()
	bytes := addr.As16()
	switch {
	case addr.IsLoopback(), addr.IsUnspecified():
		return addr
	case endsInIPv4.contains(addr):
		return netip.AddrFrom4([4]byte(bytes[12:]))
	case sixToFour.Contains(addr):
		return netip.AddrFrom4([4]byte(bytes[2:6]))
	}
	return addr
}

func classify(addr netip.Addr) class {
	addr = destination(addr)
	switch {
	case !addr.IsGlobalUnicast(), forbiddenRanges.contains(addr):
		return forbidden
	case privateRanges.contains(addr):
		return private
	}
	return public
}
