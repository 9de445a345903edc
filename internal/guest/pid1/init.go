//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/guest/probe"
	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
)

// ops is filled by the files that implement them.
var ops = wire.Handlers{}

func init() { subcommands["init"] = runInit }

// runInit serves the host until it goes away or the time is up. PID 1's exit
// makes the kernel kill everything else in the container.
func runInit(args []string) error {
	if len(args) != 1 {
		return errors.New("usage: init TIMEOUT")
	}
	timeout, err := time.ParseDuration(args[0])
	if err != nil {
		return err
	}
	if err := harden(); err != nil {
		return err
	}
	time.AfterFunc(timeout+wire.Grace, func() { os.Exit(124) })

	wire.Hello.Handle(ops, func(_ *wire.Stream, _ wire.None, answer func(wire.Self)) error {
		answer(wire.Self{Env: os.Environ(), Timeout: timeout})
		return nil
	})
	wire.CgroupFiles.Handle(ops, func(_ *wire.Stream, _ wire.None, answer func(map[string]string)) error {
		answer(probe.CgroupFiles())
		return nil
	})
	go reap()

	in, err := pollable(0)
	if err != nil {
		return err
	}
	out, err := pollable(1)
	if err != nil {
		return err
	}
	_ = ops.Serve(bufio.NewReaderSize(in, wire.MaxFrame), out)
	return nil
}

// pollable returns a file whose reads and writes do not tie up a thread.
func pollable(fd int) (*os.File, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, fmt.Errorf("descriptor %d: %w", fd, err)
	}
	return os.NewFile(uintptr(fd), "pipe"), nil
}

// harden protects PID 1 from its children, which have the same uid.
func harden() error {
	// Otherwise a child could open the stream through /proc/1/fd.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot seal the guest: %w", err)
	}
	if err := disarmSignals(); err != nil {
		return err
	}
	debug.SetGCPercent(50)
	startThreads()
	return nil
}

// startThreads makes the threads that the runtime will ever need. At the
// process limit, a Go program that needs one more dies.
func startThreads() {
	const procs, threads = 2, 7
	runtime.GOMAXPROCS(procs)
	var locked, done sync.WaitGroup
	locked.Add(threads)
	for range threads {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
}
