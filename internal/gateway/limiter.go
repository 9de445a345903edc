package gateway

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	firstPause = time.Second
	maxBackoff = time.Minute
	// maxWait is the longest that we wait for one answer. Limits by the minute
	// lift far sooner, and those by the hour or the month far later.
	maxWait = 15 * time.Minute
)

// Limiter makes gateways, such as those of a batch, back off together. When the
// API says to slow down, each of them holds its requests and then sends them
// again, so no CLI uses up its retries. A nil Limiter never waits.
type Limiter struct {
	mu      sync.Mutex
	until   time.Time
	backoff time.Duration
	// total is the length of all pauses up to until, and unanswered that of those since the last answer.
	total, unanswered time.Duration
}

// NewLimiter returns a Limiter that is not paused.
func NewLimiter() *Limiter { return new(Limiter) }

// Paused returns how much longer requests are held.
func (l *Limiter) Paused() time.Duration {
	if l == nil {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(0, time.Until(l.until))
}

// Held returns for how long requests have been held so far, over all pauses.
func (l *Limiter) Held() time.Duration {
	if l == nil {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.total - max(0, time.Until(l.until))
}

// Wait returns once no pause is in force. Waiters leave at different times, so
// that they do not all run into the limit again.
func (l *Limiter) Wait(ctx context.Context) error {
	for pause := l.Paused(); pause > 0; pause = l.Paused() {
		select {
		case <-time.After(pause + rand.N(min(pause/4, 5*time.Second)+1)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// answered notes that the API has taken a request.
func (l *Limiter) answered() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.backoff /= 2
	l.unanswered = 0
}

// slowDown pauses for as long as the API asked, or else for twice as long as last
// time. It returns an error, and starts no pause, if the wait would be too long.
func (l *Limiter) slowDown(asked time.Duration) error {
	if l == nil {
		return nil
	}
	if asked > maxWait {
		return fmt.Errorf("its rate limit lifts in %s: try again then", asked.Round(time.Minute))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	left := max(0, l.until.Sub(now))
	if asked <= 0 && left == 0 { // during a pause, another request has met the same limit
		l.backoff = min(max(2*l.backoff, firstPause), maxBackoff)
		asked = l.backoff
	}
	if asked <= left {
		return nil
	}
	longer := asked - left
	if l.unanswered+longer > maxWait {
		return fmt.Errorf("it has been overloaded or rate limited for %s: try again later", l.unanswered.Round(time.Second))
	}
	l.total += longer
	l.unanswered += longer
	l.until = now.Add(asked)
	return nil
}
