//go:build linux

package probe

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

func (o *observer) tryPod() {
	o.Tried["open the termination log"] = outcome(tryOpen(evidence.TerminationLog, unix.O_WRONLY))

	// The child finds no program, and ends at once.
	fork := func() error {
		if _, err := syscall.ForkExec("/proc/self/none", nil, nil); err != unix.ENOENT { //nolint:errorlint // It is a bare errno.
			return err
		}
		return nil
	}
	o.Tried["fork"] = outcome(fork())
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &limit) == nil && unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Max: limit.Max}) == nil {
		err := fork()
		_ = unix.Setrlimit(unix.RLIMIT_NPROC, &limit)
		o.Tried["fork past a lowered limit"] = outcome(err)
	}
}
