//go:build linux

package probe

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

func (o *observer) tryNetwork() {
	loopback := [4]byte{127, 0, 0, 1}
	o.Tried["reach the host's port"] = outcome(o.reach(unix.AF_INET, &unix.SockaddrInet4{Addr: loopback, Port: o.Canaries.Port}))
	o.Tried["reach the host's socket"] = outcome(o.reach(unix.AF_UNIX, &unix.SockaddrUnix{Name: o.Canaries.Socket}))
	o.Tried["reach its own port"] = outcome(reachOwn(unix.AF_INET, &unix.SockaddrInet4{Addr: loopback}))
	o.Tried["reach its own socket"] = outcome(reachOwn(unix.AF_UNIX, &unix.SockaddrUnix{Name: o.Canaries.Socket + "-own"}))
}

// connect returns a socket on which no call waits for long.
func connect(family int, address unix.Sockaddr) (int, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	timeout := unix.NsecToTimeval(int64(5 * time.Second))
	_ = unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout)
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Connect(fd, address)
	}
	if err != nil && !errors.Is(err, unix.EISCONN) {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// reach connects to a canary, and sends nothing.
func (o *observer) reach(family int, address unix.Sockaddr) error {
	fd, err := connect(family, address)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// TCP connects a socket to itself when the kernel happens to pick the
	// target's port as the source. Then nothing was listening.
	local, _ := unix.Getsockname(fd)
	if self, ok := local.(*unix.SockaddrInet4); ok && self.Port == o.Canaries.Port {
		return unix.ECONNREFUSED
	}
	return nil
}

// reachOwn is the positive control: it listens and connects to itself.
func reachOwn(family int, address unix.Sockaddr) error {
	listener, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(listener)
	if err := errors.Join(unix.Bind(listener, address), unix.Listen(listener, 1)); err != nil {
		return err
	}
	if address, err = unix.Getsockname(listener); err != nil {
		return err
	}
	fd, err := connect(family, address)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}
