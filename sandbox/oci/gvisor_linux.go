package oci

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Unless told, runsc copies the host's interfaces and ignores the seccomp profile.
var gVisorFlags = []string{"--network=none", "--oci-seccomp"}

// adaptToGVisor keeps the filter's ENOSYS. runsc turns every errno into EPERM,
// and glibc makes no thread once clone3 has given that. A call that is to be
// traced, with no tracer, fails with ENOSYS; and ptrace is itself such a call.
func adaptToGVisor(config *specs.Spec) {
	filter := config.Linux.Seccomp
	filter.DefaultAction = specs.ActTrace
	filter.DefaultErrnoRet = nil
	for i, rule := range filter.Syscalls {
		if rule.ErrnoRet != nil && *rule.ErrnoRet == uint(unix.ENOSYS) {
			filter.Syscalls[i].Action = specs.ActTrace
			filter.Syscalls[i].ErrnoRet = nil
		}
	}
}

// socketPipe is os.Pipe for gVisor, which lets any process open PID 1's pipes
// through /proc, but not its sockets.
func socketPipe() (r, w *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "guest"), os.NewFile(uintptr(fds[1]), "guest"), nil
}

// startTied makes runsc, and with it the sandbox, die with the runner. The end
// of stdin is not enough, since gVisor lets a process stop PID 1. The kernel
// ties it to a thread, so the goroutine must last as long as cmd.
func startTied(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	return cmd.Start()
}
