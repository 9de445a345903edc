//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// In a pod, what a container's first process writes goes to the node's log. So it takes the stdio of an
// exec for its own. That exec runs in another container, out of the sandbox's sight and reach.
func init() {
	subcommands["pod-await"] = await
	subcommands["pod-hand"] = hand
	subcommands["pod-confine"] = confine
}

// patience is how long a container waits for its runner, whom a busy node tells late that it has started.
const patience = 3 * time.Minute

func meetingPoint(subcommand string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: "@sandboxrun-" + subcommand}
}

// await takes the stdio that hand brings, once, says so with a line, and then runs the subcommand that args name.
func await(args []string) error {
	if len(args) == 0 || subcommands[args[0]] == nil || os.Getpid() != 1 {
		return errors.New("usage, as the first process of a container: pod-await SUBCOMMAND [ARG...]")
	}
	fds, err := receiveStdio(meetingPoint(args[0]))
	if err != nil {
		return fmt.Errorf("no runner came: %w", err)
	}
	for place, fd := range fds {
		if err := errors.Join(unix.Dup3(fd, place, 0), unix.Close(fd)); err != nil {
			return err
		}
	}
	fmt.Println()
	return subcommands[args[0]](args[1:])
}

func receiveStdio(address *net.UnixAddr) ([]int, error) {
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	_ = listener.SetDeadline(time.Now().Add(patience))
	conn, err := listener.AcceptUnix()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	control := make([]byte, unix.CmsgSpace(3*4))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	if err != nil || len(messages) != 1 {
		return nil, errors.New("no descriptors were handed over")
	}
	return unix.ParseUnixRights(&messages[0])
}

// hand gives its stdio to the process that awaits it. The exec lasts as long as hand does,
// so it stays until that process has ended, and passes on its complaints.
func hand(args []string) error {
	if len(args) != 1 {
		return errors.New("usage: pod-hand SUBCOMMAND")
	}
	conn, err := net.DialUnix("unix", nil, meetingPoint(args[0]))
	for began := time.Now(); err != nil && time.Since(began) < patience/3; {
		time.Sleep(20 * time.Millisecond)
		conn, err = net.DialUnix("unix", nil, meetingPoint(args[0]))
	}
	if err != nil {
		return err
	}
	complaints, stderr, err := os.Pipe()
	if err != nil {
		return err
	}
	_, _, err = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(unix.Stdin, unix.Stdout, int(stderr.Fd())), nil)
	if err := errors.Join(err, conn.Close(), stderr.Close()); err != nil {
		return err
	}
	_, err = io.Copy(os.Stderr, complaints)
	return err
}

// confine does what other engines do and a pod's spec cannot ask for, and then becomes the command that args name.
func confine(args []string) error {
	if len(args) < 2 {
		return errors.New("usage: pod-confine PIDS COMMAND [ARG...]")
	}
	pids, err := strconv.ParseUint(args[0], 10, 64)
	if err != nil {
		return err
	}
	program, err := os.ReadFile(evidence.Filter)
	if err != nil {
		return err
	}
	var files syscall.Rlimit
	// The OOM killer favours a pod whose requests equal its limits. Another may not lower its score, and the probes judge.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0)
	err = syscall.Getrlimit(unix.RLIMIT_NOFILE, &files)
	for resource, most := range map[int]uint64{
		unix.RLIMIT_NPROC: pids, unix.RLIMIT_NOFILE: min(files.Max, 1<<20),
		unix.RLIMIT_CORE: 0, unix.RLIMIT_NICE: 0, unix.RLIMIT_RTPRIO: 0,
	} {
		err = errors.Join(err, syscall.Setrlimit(resource, &syscall.Rlimit{Cur: most, Max: most}))
	}
	if err != nil {
		return fmt.Errorf("cannot set the limits: %w", err)
	}
	// The filter binds this thread, which is the one that exec leaves.
	runtime.LockOSThread()
	filter := unix.SockFprog{
		Len: uint16(len(program) / unix.SizeofSockFilter), Filter: (*unix.SockFilter)(unsafe.Pointer(unsafe.SliceData(program))),
	}
	_, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&filter)))
	if errno != 0 {
		return fmt.Errorf("cannot add the seccomp filter: %w", errno)
	}
	// The kubelet always names the API server.
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "KUBERNETES_") })
	return syscall.Exec(args[1], args[1:], env)
}
