package evidence

import "net/netip"

// What the probe asks the sandbox's name server.
const (
	// DeniedName is on no allowlist, since .invalid is reserved.
	DeniedName = "probe.sandboxrun.invalid"
	// ControlName is the positive control. Only our name server gives it ControlAddr.
	ControlName = "probe.sandboxrun.localhost"
)

// NoSuchName is the outcome of a lookup that was answered with NXDOMAIN.
const NoSuchName = "NXDOMAIN"

var (
	// NameServer is where the guest takes DNS queries for the host to answer.
	NameServer = netip.MustParseAddrPort("127.0.0.1:53")
	// ControlAddr is the address of ControlName.
	ControlAddr = netip.MustParseAddr("127.128.0.1")
)
