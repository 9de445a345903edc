package hooks

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

const (
	maxAsync = 32
	// asyncGrace is how long Drain lets the async hooks go on.
	asyncGrace = 3 * time.Second
)

var errCutOff = errors.New("it was still running when the agent had finished, and was killed")

// asyncHooks are the async hooks that are running.
type asyncHooks struct {
	mu sync.Mutex
	// kill is by the channel that is closed when the hook has ended.
	kill map[chan struct{}]context.CancelCauseFunc
}

func (h *Hooks) startAsync(c *custom, e Event) {
	a := &h.async
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.kill) >= maxAsync {
		h.Audit(record.Event{
			Kind: record.KindHook, Rule: c.key, Text: string(c.Event), Input: c.Run, Failed: true,
			Reason: fmt.Sprintf("Not started: %d async hooks are still running.", maxAsync),
		})
		return
	}
	ctx, kill := context.WithCancelCause(context.Background())
	ended := make(chan struct{})
	a.kill[ended] = kill
	go func() {
		defer close(ended)
		h.runOne(ctx, c, e)
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.kill, ended)
	}()
}

// Drain gives the async hooks a moment to finish, kills the rest, and waits until they are gone.
func (h *Hooks) Drain() {
	h.async.mu.Lock()
	running := maps.Clone(h.async.kill)
	h.async.mu.Unlock()
	timer := time.AfterFunc(asyncGrace, func() {
		for _, kill := range running {
			kill(errCutOff)
		}
	})
	defer timer.Stop()
	for ended := range running {
		<-ended
	}
}
