package cli

import (
	"fmt"
	"os"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run/agent"
	"github.com/sandboxrun/sandboxrun/internal/text"
)

// liveText prints the agent's text as it arrives.
type liveText struct {
	out *os.File

	mu     sync.Mutex
	stream text.Stream
	shown  bool
}

// attach takes the agent's text out of the progress lines, and prints it itself.
func (l *liveText) attach(config *agent.Config) {
	progress := config.OnEvent
	config.OnEvent = func(e record.Event) {
		if e.Kind != record.KindText {
			progress(e)
		}
	}
	config.OnText = func(piece string) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.shown = true
		fmt.Fprint(l.out, l.stream.Next(piece))
	}
}

// endLine ends a line that was cut short.
func (l *liveText) endLine() {
	l.mu.Lock()
	defer l.mu.Unlock()
	fmt.Fprint(l.out, l.stream.End())
}
