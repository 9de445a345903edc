package hostrule

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Rule is one allowlist entry: HOST, HOST:PORT, *.DOMAIN or *.DOMAIN:PORT.
type Rule struct {
	Host Host
	// Wildcard makes the rule match the names below Host, at any depth, and
	// not Host itself.
	Wildcard bool
	// Port 0 means the web ports, 80 and 443.
	Port uint16
}

// IsWebPort reports whether an entry without a port covers this one.
func IsWebPort(port uint16) bool { return port == 80 || port == 443 }

// Parse reads one entry. Its error names the cause and, where it can, what to
// write instead.
func Parse(entry string) (Rule, error) {
	entry = strings.TrimSpace(entry)
	if err := checkShape(entry); err != nil {
		return Rule{}, err
	}
	name, port, err := SplitPort(entry)
	if err != nil {
		return Rule{}, err
	}
	name, wildcard := strings.CutPrefix(name, "*.")
	if strings.Contains(name, "*") {
		return Rule{}, errors.New("* can only stand for the start of a name, as in *.example.com")
	}
	host, err := ParseHost(name)
	if err != nil {
		return Rule{}, err
	}
	rule := Rule{Host: host, Wildcard: wildcard, Port: port}
	if err := rule.checkReachable(); err != nil {
		return Rule{}, err
	}
	return rule, nil
}

// checkShape recognises what people write in place of an entry.
func checkShape(entry string) error {
	if u, err := url.Parse(entry); err == nil && u.Host != "" {
		return fmt.Errorf("an entry is a host, not a URL: write %q", u.Host)
	}
	switch {
	case strings.ContainsAny(entry, ", \t"):
		return errors.New("an entry is one host: give each host its own entry")
	case strings.Contains(entry, "/"):
		return errors.New("an entry is a whole host, with no path or prefix length: name it as in pkg.example.com")
	case strings.HasPrefix(entry, ".") && len(entry) > 1:
		return fmt.Errorf("write %q for the names below a domain", "*"+entry)
	}
	return nil
}

func (r Rule) checkReachable() error {
	addr, isAddr := r.Host.Addr()
	switch {
	case r.Wildcard && (isAddr || r.Host == Localhost):
		return fmt.Errorf("%s has no names below it: leave out the *", r.Host)
	case strings.HasSuffix(string(r.Host), ".localhost"), addr.IsLoopback(), addr.IsUnspecified():
		return errors.New("write localhost:PORT to reach a port of this machine")
	case isAddr && classify(addr) == forbidden:
		return fmt.Errorf("%s is a link-local, multicast or cloud metadata address, which no policy can allow", addr)
	}
	return nil
}

// SplitPort splits HOST or HOST:PORT. A missing port is 0.
func SplitPort(hostport string) (host string, port uint16, err error) {
	bareIPv6 := strings.Count(hostport, ":") > 1 && !strings.Contains(hostport, "]:")
	if bareIPv6 || !strings.Contains(hostport, ":") {
		return hostport, 0, nil
	}
	host, digits, err := net.SplitHostPort(hostport)
	if err != nil {
		return "", 0, fmt.Errorf("%q is not HOST or HOST:PORT", hostport)
	}
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || number == 0 {
		return "", 0, fmt.Errorf("the port must be one number from 1 to 65535, not %q", digits)
	}
	return host, uint16(number), nil
}

// String returns the entry in its canonical spelling.
func (r Rule) String() string {
	entry := string(r.Host)
	if r.Wildcard {
		entry = "*." + entry
	}
	if r.Port == 0 {
		return entry
	}
	return net.JoinHostPort(entry, strconv.Itoa(int(r.Port)))
}

// Ports returns the ports that the rule opens.
func (r Rule) Ports() []uint16 {
	if r.Port == 0 {
		return []uint16{80, 443}
	}
	return []uint16{r.Port}
}

func (r Rule) matches(host Host) bool {
	if r.Wildcard {
		return strings.HasSuffix(string(host), "."+string(r.Host))
	}
	return host == r.Host
}

// List is an allowlist. The empty list denies everything.
type List []Rule

// ParseList parses every entry, and fails on the first bad one.
func ParseList(entries []string) (List, error) {
	list := make(List, 0, len(entries))
	for _, entry := range entries {
		rule, err := Parse(entry)
		if err != nil {
			return nil, fmt.Errorf("allowed host %q: %w", entry, err)
		}
		list = append(list, rule)
	}
	return list, nil
}

// Ports returns the ports of host that the list opens, in ascending order.
func (l List) Ports(host Host) []uint16 {
	var ports []uint16
	for _, rule := range l {
		if rule.matches(host) {
			ports = append(ports, rule.Ports()...)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// Allows reports whether the list opens this port of this host.
func (l List) Allows(host Host, port uint16) bool {
	return slices.Contains(l.Ports(host), port)
}
