//go:build linux

package main

import (
	"context"
	"net"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
)

// listeners maps a bound address to its net.Listener.
var listeners sync.Map

func init() {
	wire.Listen.Handle(ops, listen)
	wire.Accept.Handle(ops, accept)
}

func listen(s *wire.Stream, address string, answer func(string)) error {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	bound := listener.Addr().String()
	listeners.Store(bound, listener)
	defer listeners.Delete(bound)
	answer(bound)
	_, _, _ = s.ReadFrame() // The host's End, or its close.
	return nil
}

func accept(s *wire.Stream, address string, answer func(wire.Accepted)) error {
	entry, _ := listeners.Load(address)
	listener, ok := entry.(*net.TCPListener)
	if !ok {
		return net.ErrClosed
	}
	conn, err := listener.AcceptTCP()
	if err != nil {
		return err
	}
	answer(wire.Accepted{Local: conn.LocalAddr().String(), Remote: conn.RemoteAddr().String()})
	s.Splice(conn)
	return nil
}
