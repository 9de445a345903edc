package docker

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/system"
	"golang.org/x/sys/unix"
)

// isLocal reports whether the daemon runs on our kernel and in our PID
// namespace, so that the pids that it reports are ours too.
func isLocal(host string, info system.Info) bool {
	socket, isUnix := strings.CutPrefix(host, "unix://")
	var ours unix.Utsname
	if !isUnix || unix.Uname(&ours) != nil || unix.ByteSliceToString(ours.Release[:]) != info.KernelVersion {
		return false
	}
	peer := readStatus("/proc/" + strconv.Itoa(peerPID(socket)) + "/status")
	if !inOurNamespace.MatchString(peer) {
		return false
	}
	if daemonName.MatchString(peer) {
		return true
	}
	// The socket is systemd's or a proxy's, which may lead anywhere: in a dev
	// container, socat leads out of it. So look for the daemon itself.
	hostname, _ := os.Hostname()
	processes, _ := filepath.Glob("/proc/[0-9]*")
	return info.Name == hostname && slices.ContainsFunc(processes, func(dir string) bool {
		status := readStatus(dir + "/status")
		return daemonName.MatchString(status) && inOurNamespace.MatchString(status)
	})
}

// sharesMounts reports whether the process behind a local socket has our mount namespace.
func sharesMounts(host string) bool {
	ours, err := os.Readlink("/proc/self/ns/mnt")
	theirs, _ := os.Readlink("/proc/" + strconv.Itoa(peerPID(strings.TrimPrefix(host, "unix://"))) + "/ns/mnt")
	return err == nil && ours == theirs
}

// These match a process's status. NSpid has one more number for each namespace below ours.
var (
	daemonName     = regexp.MustCompile(`^Name:.*(dockerd|podman)`)
	inOurNamespace = regexp.MustCompile(`\nNSpid:\t\d+\n`)
)

func readStatus(path string) string {
	status, _ := os.ReadFile(path)
	return string(status)
}

// peerPID returns the process that listens on a socket, or 0 if we cannot see it.
func peerPID(socket string) int {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	if unix.Connect(fd, &unix.SockaddrUnix{Name: socket}) != nil {
		return 0
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0
	}
	return int(peer.Pid)
}
