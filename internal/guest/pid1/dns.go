//go:build linux

package main

import (
	"net"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
)

func init() { wire.DNS.Handle(ops, relayDNS) }

// relayDNS understands nothing of DNS: the host answers from the allowlist.
func relayDNS(s *wire.Stream, _ wire.None, answer func(wire.None)) error {
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(evidence.NameServer))
	if err != nil {
		return err
	}
	defer conn.Close()
	answer(wire.None{})
	go func() {
		query := make([]byte, 512) // what follows the question is of no interest
		for {
			n, peer, err := conn.ReadFromUDPAddrPort(query)
			if err != nil || wire.Send(s, wire.Datagram{Peer: peer, Packet: query[:n]}) != nil {
				return
			}
		}
	}()
	for {
		reply, err := wire.Receive[wire.Datagram](s)
		if err != nil {
			return err
		}
		_, _ = conn.WriteToUDPAddrPort(reply.Packet, reply.Peer) // the asker may have gone
	}
}
