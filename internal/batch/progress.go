package batch

import (
	"time"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

// Kind says what an Event is about.
type Kind int

// The kinds of event.
const (
	Started Kind = iota // an attempt; Task has only its ID and Attempts
	Ended               // an attempt
	Note                // Text concerns the whole batch
)

// Event is one step of a batch.
type Event struct {
	Kind Kind
	Task record.Task
	// Of is how many attempts the task may have.
	Of   int
	Text string
}

// Counts says how many tasks have ended, and how.
type Counts struct {
	Total, Succeeded, Failed int
	// Earlier is how many had ended before this invocation.
	Earlier int
	// Changed is how many have records of another prompt, setting or policy, which a start replaces.
	Changed int
}

// Ended is how many tasks have had their last attempt.
func (c Counts) Ended() int { return c.Succeeded + c.Failed }

func (c *Counts) add(status record.Status) {
	if status == record.Success {
		c.Succeeded++
	} else {
		c.Failed++
	}
}

// Running is an attempt in progress.
type Running struct {
	ID          string
	Attempt, Of int
	Since       time.Time
	// Last is the latest tool call or run of the gate, if there has been one.
	Last record.Event
}

// Progress is a batch at one moment.
type Progress struct {
	Counts
	Running []Running
	// CostUSD is that of the attempts that have ended.
	CostUSD float64
	// Left is an estimate, or 0 while there is nothing to base one on.
	Left time.Duration
}

// Progress may be called while the batch runs.
func (b *Batch) Progress() Progress {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := Progress{Counts: b.counts, CostUSD: b.summary.TotalCostUSD}
	for _, r := range b.running {
		p.Running = append(p.Running, *r)
	}
	done := p.Ended() - p.Earlier
	left := p.Total - p.Ended()
	if done > 0 && left > 0 {
		each := b.worked / time.Duration(done)
		work := each * time.Duration(left)
		for _, r := range p.Running {
			work -= min(each, time.Since(r.Since))
		}
		p.Left = max(time.Second, work/time.Duration(min(left, b.config.Jobs)))
	}
	return p
}
