package wire

import "net/netip"

// DNS listens on the sandbox's name server address until the stream closes. The
// guest sends each query as a Datagram, and the host sends the replies.
const DNS Op[None, None] = "dns"

// Datagram is a DNS message, and the process's socket that it is from or for.
type Datagram struct {
	Peer   netip.AddrPort
	Packet []byte
}
