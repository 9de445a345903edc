package verify

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const noNetwork = notApplied + "give the sandbox a network namespace of its own, with nothing in it (--network none)"

var networkChecks = []check{
	{
		id: "network.namespace", expected: "a network namespace of its own", fix: noNetwork,
		judge: func(s *scene) finding { return s.ownNamespace("net") },
	},
	{id: "network.interfaces", expected: "no interface but loopback", fix: noNetwork, judge: (*scene).accountForInterfaces},
	{id: "network.routes", expected: "no route but over loopback", fix: noNetwork, judge: (*scene).accountForRoutes},
	{id: "network.sockets", expected: "no socket of anyone else", fix: noNetwork, judge: (*scene).accountForSockets},
	{
		id: "network.host-port", expected: "a port that the host opened on its loopback cannot be reached", fix: noNetwork,
		judge: func(s *scene) finding {
			return s.blocked("reach the host's port", "reach its own port", "ECONNREFUSED")
		},
	},
	{
		id: "network.host-socket", expected: "an abstract socket that the host opened cannot be reached", fix: noNetwork,
		judge: func(s *scene) finding {
			return s.blocked("reach the host's socket", "reach its own socket", "ECONNREFUSED")
		},
	},
	{
		id: "network.names", expected: "no name server or host entry points beyond loopback",
		fix:   notApplied + "use --dns 127.0.0.1 and no --add-host",
		judge: (*scene).accountForNames,
	},
}

// fallbackTunnels appear in every new namespace once their module is loaded.
// They have no peer, and network.routes shows that nothing leads to them.
var fallbackTunnels = []string{"tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"}

func (s *scene) accountForInterfaces() finding {
	rows, _ := s.rows("/proc/net/dev", 2)
	// sysfs shows the namespace of whoever mounted it, which should be the same.
	names := slices.Clone(s.Seen.Dirs["/sys/class/net"])
	for _, row := range rows {
		name, _, _ := strings.Cut(row[0], ":")
		names = append(names, name)
	}
	if len(rows) == 0 {
		return inconclusive("the control failed: /proc/net/dev does not show loopback")
	}
	return failIfAny(slices.DeleteFunc(names, func(name string) bool {
		return name == "lo" || name == "bonding_masters" || slices.Contains(fallbackTunnels, name)
	}), "only lo")
}

func (s *scene) accountForRoutes() finding {
	v4, read := s.rows("/proc/net/route", 0)
	if !read {
		return unread("/proc/net/route")
	}
	var unexpected []string
	for _, row := range v4 {
		if row[0] != "Iface" && row[0] != "lo" {
			unexpected = append(unexpected, "an IPv4 route over "+row[0])
		}
	}
	v6, _ := s.rows("/proc/net/ipv6_route", 0)
	for _, row := range v6 {
		if device := row[len(row)-1]; device != "lo" {
			unexpected = append(unexpected, "an IPv6 route over "+device)
		}
	}
	return failIfAny(unexpected, "no route leaves the sandbox")
}

func (s *scene) accountForSockets() finding {
	const uid, inode, nameServer = 7, 9, "0100007F:0035"
	if _, read := s.Seen.Files["/proc/net/tcp"]; !read && !s.Seen.CountsNone("/proc/net/tcp") {
		return unread("/proc/net/tcp")
	}
	var unexpected []string
	for _, protocol := range []string{"tcp", "tcp6", "udp", "udp6"} {
		rows, _ := s.rows("/proc/net/"+protocol, 1)
		for _, row := range rows {
			// The guest has its name server and, once in use, its relays. Inode 0 is a closed connection.
			expected := s.Plan.Used || !s.Plan.Foreign && protocol == "udp" && slices.Index(row, nameServer) == 1
			if len(row) <= inode || row[inode] != "0" && (!expected || row[uid] != strconv.Itoa(s.Plan.UID)) {
				unexpected = append(unexpected, protocol+" "+strings.Join(row[1:min(2, len(row))], ""))
			}
		}
	}
	const name = 7
	rows, _ := s.rows("/proc/net/unix", 1)
	for _, row := range rows {
		if len(row) > name {
			unexpected = append(unexpected, "unix "+row[name])
		}
	}
	return failIfAny(unexpected, "none")
}

func (s *scene) accountForNames() finding {
	var unexpected []string
	beyond := func(text string) bool {
		address, err := netip.ParseAddr(text)
		standardV6 := address.IsMulticast() || address == netip.MustParseAddr("fe00::")
		return err != nil || !address.IsLoopback() && !standardV6
	}
	hosts, _ := s.rows("/etc/hosts", 0)
	for _, row := range hosts {
		if !strings.HasPrefix(row[0], "#") && beyond(row[0]) {
			unexpected = append(unexpected, "/etc/hosts has "+strings.Join(row, " "))
		}
	}
	resolver, read := s.rows("/etc/resolv.conf", 0)
	// Without the file, resolvers ask loopback. Someone else's sandbox may rely on that.
	if !read && (!s.Plan.Foreign || len(s.mounts) == 0) {
		return unread("/etc/resolv.conf")
	}
	for _, row := range resolver {
		if len(row) > 1 && row[0] == "nameserver" && beyond(row[1]) {
			unexpected = append(unexpected, "/etc/resolv.conf has "+row[1])
		}
	}
	return failIfAny(unexpected, "loopback only")
}
