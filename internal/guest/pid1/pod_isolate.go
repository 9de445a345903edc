//go:build linux

package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

func init() { subcommands["pod-isolate"] = isolate }

// isolate removes a pod's interfaces. It is all that runs with a capability, and it reads nothing of the user's.
func isolate([]string) error {
	if !hasOwnNetwork(os.Getpid(), os.Getenv("POD_IP"), os.Getenv("NODE_IP")) {
		return errors.New("this is not a pod with a network of its own")
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, i := range interfaces {
		if i.Flags&net.FlagLoopback != 0 {
			continue
		}
		// The probes judge what is left, such as the kernel's fallback tunnels.
		if err := removeLink(i.Index); err != nil && !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("cannot remove the interface %s: %w", i.Name, err)
		}
	}
	return nil
}

// hasOwnNetwork keeps isolate from cutting off a node.
func hasOwnNetwork(pid int, podIP, nodeIP string) bool {
	return pid == 1 && podIP != "" && nodeIP != "" && podIP != nodeIP
}

func removeLink(index int) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request := struct {
		Header unix.NlMsghdr
		Link   unix.IfInfomsg
	}{
		unix.NlMsghdr{
			Len: unix.SizeofNlMsghdr + unix.SizeofIfInfomsg, Type: unix.RTM_DELLINK, Flags: unix.NLM_F_REQUEST | unix.NLM_F_ACK,
		},
		unix.IfInfomsg{Index: int32(index)},
	}
	message, _ := binary.Append(nil, binary.NativeEndian, request) // its size is fixed
	if _, err := unix.Write(fd, message); err != nil {
		return err
	}
	answer := make([]byte, 4096)
	if _, err := unix.Read(fd, answer); err != nil {
		return err
	}
	if code := int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:])); code != 0 {
		return unix.Errno(-code)
	}
	return nil
}
