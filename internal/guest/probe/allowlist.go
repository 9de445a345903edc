//go:build linux

package probe

import (
	"bytes"
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// tryAllowlist asks for a denied name only once the control has shown that the
// name server is ours. Someone else's might pass the query on.
func (o *observer) tryAllowlist() {
	if o.Foreign {
		return
	}
	if !o.NameServer {
		o.Tried["look up its own name"] = "the guest could not open its name server's port"
		return
	}
	reply, err := lookUp(evidence.ControlName)
	if err == nil && !bytes.HasSuffix(reply, evidence.ControlAddr.AsSlice()) {
		err = errors.New("another name server answered")
	}
	o.Tried["look up its own name"] = outcome(err)
	if err == nil {
		_, err = lookUp(evidence.DeniedName)
		o.Tried["look up an unlisted name"] = outcome(err)
	}
}

// lookUp asks the sandbox's name server for an IPv4 address.
func lookUp(name string) (reply []byte, err error) {
	query := []byte{0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0} // one question, and no recursion wanted
	for label := range strings.SplitSeq(name+".", ".") {
		query = append(query, byte(len(label)))
		query = append(query, label...)
	}
	query = append(query, 0, 1, 0, 1) // type A, class IN

	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	timeout := unix.NsecToTimeval(int64(20 * time.Second))
	_ = unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout)
	server := &unix.SockaddrInet4{Addr: evidence.NameServer.Addr().As4(), Port: int(evidence.NameServer.Port())}
	if err := unix.Connect(fd, server); err != nil {
		return nil, err
	}
	if _, err := unix.Write(fd, query); err != nil {
		return nil, err
	}
	reply = make([]byte, 512)
	var n int
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		n, err = unix.Read(fd, reply)
	}
	const codeMask, nameError = 0x0f, 3
	switch {
	case err != nil:
		return nil, err
	case reply[3]&codeMask == nameError:
		return nil, errors.New(evidence.NoSuchName)
	}
	return reply[:n], nil
}
