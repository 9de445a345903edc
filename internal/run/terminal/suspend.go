package terminal

import (
	"bytes"
	"io"
	"os"
	"os/signal"
	"regexp"
	"sync/atomic"
	"syscall"
	"time"
)

// linuxContinue is SIGCONT in the sandbox, whatever its number on this host.
const linuxContinue = syscall.Signal(18)

// ctrlZ is the key as it comes plain, from kitty's protocol and from xterm's.
var ctrlZ = regexp.MustCompile(`\x1a|\x1b\[122[;:]|;122~`)

// suspension notices when a program has suspended itself. It has no shell in
// the sandbox to fall back to, so we stop in its place. That takes both the
// user's key and the program's words: the sandbox alone cannot stop us.
type suspension struct {
	keys   io.Reader
	screen io.Writer
	words  []byte

	pressed atomic.Bool
	due     chan struct{}
}

func (s *suspension) Read(p []byte) (int, error) {
	n, err := s.keys.Read(p)
	if ctrlZ.Match(p[:n]) {
		s.pressed.Store(true)
	}
	return n, err
}

func (s *suspension) Write(p []byte) (int, error) {
	n, err := s.screen.Write(p)
	if len(s.words) > 0 && bytes.Contains(p, s.words) && s.pressed.Swap(false) {
		select {
		case s.due <- struct{}{}:
		default:
		}
	}
	return n, err
}

// stopJob stops our process group as Ctrl-Z would, and returns when it goes on.
func stopJob() {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	_ = syscall.Kill(0, syscall.SIGTSTP) // our own group exists
	select {
	case <-continued:
	case <-time.After(time.Second): // the kernel stops no group that has no shell to wake it
	}
}
