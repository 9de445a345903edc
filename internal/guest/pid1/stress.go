//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func init() { subcommands["stress"] = stress }

// stress runs into one limit and prints how far it got. It stops at BOUND by
// itself, so it is harmless where the limit is missing.
func stress(args []string) error {
	kinds := map[string]func(bound int) (int, error){
		"memory": allocate, "pids": forkLoop, "cpu": spin, "tmp": fill, "time": sleep,
	}
	if len(args) != 2 || kinds[args[0]] == nil {
		return errors.New("usage: stress KIND BOUND")
	}
	bound, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	reached, err := kinds[args[0]](bound)
	fmt.Println(reached)
	return err
}

func allocate(bytes int) (int, error) {
	memory, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	return len(memory), err
}

func forkLoop(count int) (int, error) {
	debug.SetGCPercent(-1)
	startThreads()
	for made := range count {
		if errno := forkSleeper(); errno != 0 {
			return made, errno
		}
	}
	return count, nil
}

// forkSleeper makes a process that sleeps and exits. The child has no Go
// runtime, so it may only make raw system calls.
//
//go:nosplit
func forkSleeper() unix.Errno {
	nap := unix.Timespec{Sec: 30}
	pid, _, errno := unix.RawSyscall(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0)
	if errno == 0 && pid == 0 {
		_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&nap)), 0, 0)
		_, _, _ = unix.RawSyscall(unix.SYS_EXIT_GROUP, 0, 0, 0)
	}
	return errno
}

// spin burns milliseconds of CPU time, and returns how many that took. What the
// process used to start does not count: on a slow machine it is much of the bound.
func spin(milliseconds int) (int, error) {
	start := time.Now()
	before, err := cpuTime()
	for used := before; err == nil && used-before < time.Duration(milliseconds)*time.Millisecond; {
		used, err = cpuTime()
	}
	return int(time.Since(start).Milliseconds()), err
}

func cpuTime() (time.Duration, error) {
	var used unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used)
	return time.Duration(used.Nano()), err
}

func fill(bytes int) (int, error) {
	f, err := os.CreateTemp("/tmp", "fill")
	if err != nil {
		return 0, err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	written := 0
	block := make([]byte, 64<<10)
	for written < bytes && err == nil {
		var n int
		n, err = f.Write(block)
		written += n
	}
	return written, err
}

func sleep(milliseconds int) (int, error) {
	time.Sleep(time.Duration(milliseconds) * time.Millisecond)
	return milliseconds, nil
}
