//go:build linux

package main

import (
	"errors"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
)

// child is a process that the host asked for.
type child struct {
	exited   chan int
	terminal *os.File
}

// children is locked across fork, wait and kill, so that a pid found in it is
// still that child's.
var children = struct {
	sync.Mutex
	byPID map[int]*child
}{byPID: map[int]*child{}}

func init() {
	wire.Signal.Handle(ops, func(_ *wire.Stream, r wire.SignalRequest, answer func(wire.None)) error {
		withChild(r.PID, func(*child) { _ = unix.Kill(-r.PID, syscall.Signal(r.Signal)) })
		answer(wire.None{})
		return nil
	})
	wire.Resize.Handle(ops, func(_ *wire.Stream, r wire.ResizeRequest, answer func(wire.None)) error {
		withChild(r.PID, func(c *child) { _ = resize(c.terminal, r.Size) })
		answer(wire.None{})
		return nil
	})
	wire.KillAll.Handle(ops, killAll)
}

func withChild(pid int, use func(*child)) {
	children.Lock()
	defer children.Unlock()
	if c := children.byPID[pid]; c != nil {
		use(c)
	}
}

func startChild(path string, args []string, attr *syscall.ProcAttr, c *child) (int, error) {
	children.Lock()
	defer children.Unlock()
	pid, err := syscall.ForkExec(path, args, attr)
	if err != nil {
		return 0, err
	}
	children.byPID[pid] = c
	// Out of memory, the kernel should take any process before PID 1.
	_ = os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", []byte("1000"), 0)
	return pid, nil
}

// reap collects every child, orphans included: a zombie holds one of the pids.
func reap() {
	died := make(chan os.Signal, 1)
	signal.Notify(died, unix.SIGCHLD)
	for {
		collect()
		<-died
	}
}

// collect reaps the dead, and reports whether any child is still alive.
func collect() (alive bool) {
	children.Lock()
	defer children.Unlock()
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WALL, nil)
		if pid <= 0 {
			return !errors.Is(err, unix.ECHILD)
		}
		if c := children.byPID[pid]; c != nil {
			delete(children.byPID, pid)
			code := status.ExitStatus()
			if status.Signaled() {
				code = 128 + int(status.Signal())
			}
			c.exited <- code
		}
	}
}

func killAll(_ *wire.Stream, _ wire.None, answer func(wire.None)) error {
	// Outside a PID namespace of our own, kill(-1) would reach the host.
	if os.Getpid() != 1 {
		return errors.New("the guest is not PID 1")
	}
	for deadline := time.Now().Add(30 * time.Second); collect(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("a process in the sandbox survived SIGKILL")
		}
		_ = unix.Kill(-1, unix.SIGKILL)
	}
	answer(wire.None{})
	return nil
}
