package cli

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/sandboxrun/sandboxrun/internal/batch"
	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
)

const (
	redrawEvery = 250 * time.Millisecond
	barWidth    = 20
	maxIDWidth  = 30
	maxNotes    = 200

	// While the table is drawn, the terminal cuts a long line instead of wrapping
	// it, so the table's height is known whatever the width of its characters.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
	eraseBelow      = "\r\x1b[J"
)

// batchView shows a batch on stderr: a line for each event and, on a terminal,
// a table below them that is kept fresh.
type batchView struct {
	batch   *batch.Batch
	limiter *gateway.Limiter
	live    bool
	stop    chan struct{}
	ticking sync.WaitGroup

	mu     sync.Mutex
	height int // of the table on the screen
	noted  map[string]bool
}

func watchBatch(b *batch.Batch, limiter *gateway.Limiter, jobs int) *batchView {
	v := &batchView{batch: b, limiter: limiter, stop: make(chan struct{}), noted: map[string]bool{}}
	v.live = term.IsTerminal(int(os.Stderr.Fd())) && os.Getenv("TERM") != "dumb"
	p := b.Progress()
	say(fmt.Sprintf("%d to run and %d finished earlier, %d at a time, in %s", p.Total-p.Earlier, p.Earlier, jobs, b.Dir()))
	if p.Changed > 0 {
		warn(fmt.Sprintf("%d ran earlier with other settings or prompts: each starts afresh and loses its records", p.Changed))
	}
	v.ticking.Go(v.tick)
	return v
}

func (v *batchView) tick() {
	for wasPaused := false; ; {
		select {
		case <-v.stop:
			return
		case <-time.After(redrawEvery):
		}
		line := ""
		pause := v.limiter.Paused()
		if pause > 0 && !wasPaused && !v.live {
			line = fmt.Sprintf("sandboxrun: rate limited: every task waits %s", seconds(pause))
		}
		wasPaused = pause > 0
		v.print(line)
	}
}

// close takes the table away. Nothing may be shown afterwards.
func (v *batchView) close() {
	close(v.stop)
	v.ticking.Wait()
	fmt.Fprint(os.Stderr, v.erase())
}

// noteOnce shows what a sandbox reports, unless another has reported the same.
func (v *batchView) noteOnce(text string) {
	v.mu.Lock()
	fresh := !v.noted[text] && len(v.noted) < maxNotes
	if fresh {
		v.noted[text] = true
	}
	v.mu.Unlock()
	if fresh {
		v.event(batch.Event{Kind: batch.Note, Text: text})
	}
}

func (v *batchView) event(e batch.Event) {
	t := e.Task
	p := v.batch.Progress()
	line := fmt.Sprintf("[%d/%d] %s", p.Ended(), p.Total, t.ID)
	if e.Of > 1 {
		line += fmt.Sprintf(" (attempt %d of %d)", t.Attempts, e.Of)
	}
	switch {
	case e.Kind == batch.Note:
		v.print("sandboxrun: " + text.Block(e.Text))
	case e.Kind == batch.Started && !v.live:
		v.print(line + ": started")
	case e.Kind == batch.Ended:
		took := time.Duration(t.DurationMS) * time.Millisecond
		cost := fmt.Sprintf("$%.4f", t.TotalCostUSD)
		if t.CostEstimated {
			cost += " (estimated)"
		}
		line += fmt.Sprintf(": %s, %d changed, %s, %s", t.Status, t.FilesChanged, cost, took.Round(100*time.Millisecond))
		if t.Reason != "" {
			line += fmt.Sprintf(": %.*s", progressWidth, oneLine(t.Reason))
		}
		v.print(text.Line(line))
	}
}

// print writes line, if there is one, and the table under it, in one write so that nothing flickers.
func (v *batchView) print(line string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	text := v.erase()
	if line != "" {
		text += line + "\n"
	}
	if v.live {
		_, rows, _ := term.GetSize(int(os.Stderr.Fd()))
		table := progressTable(v.batch.Progress(), v.limiter.Paused(), rows)
		v.height = len(table)
		text += wrapOff + strings.Join(table, "\n") + "\n" + wrapOn
	}
	if text != "" {
		fmt.Fprint(os.Stderr, text)
	}
}

func (v *batchView) erase() string {
	if v.height == 0 {
		return ""
	}
	return fmt.Sprintf("\x1b[%dA%s", v.height, eraseBelow)
}

// progressTable fits a screen of so many rows, since the cursor cannot go back to what has scrolled off.
func progressTable(p batch.Progress, pause time.Duration, rows int) []string {
	if rows == 0 { // a terminal that was never given a size
		rows = 24
	}
	shown := p.Running[:min(len(p.Running), max(0, rows-5))]
	width := len("TASK")
	for _, r := range shown {
		width = min(maxIDWidth, max(width, len(r.ID)))
	}
	var table []string
	row := func(id, attempt, since, doing string) {
		line := fmt.Sprintf("%-*.*s  %-7s  %6s  %.*s", width, width, id, attempt, since, progressWidth, doing)
		table = append(table, text.Line(line))
	}
	if len(shown) > 0 {
		row("TASK", "ATTEMPT", "TIME", "DOING")
	}
	for _, r := range shown {
		row(r.ID, fmt.Sprintf("%d/%d", r.Attempt, r.Of), seconds(time.Since(r.Since)), doing(r.Last))
	}
	if more := len(p.Running) - len(shown); more > 0 && len(shown) > 0 {
		table = append(table, fmt.Sprintf("and %d more", more))
	}

	filled := barWidth * p.Ended() / max(1, p.Total)
	totals := fmt.Sprintf("%s%s %d/%d, %d failed, $%.2f",
		strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled), p.Ended(), p.Total, p.Failed, p.CostUSD)
	switch {
	case pause > 0:
		totals += ", rate limited for " + seconds(pause)
	case p.Left > 0:
		totals += ", about " + seconds(p.Left) + " left"
	}
	return append(table, totals)
}

func doing(last record.Event) string {
	if last.Kind == "" {
		return "starting"
	}
	label, text := describeEvent(last)
	return oneLine(label + " " + text)
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func seconds(d time.Duration) string { return max(time.Second, d.Round(time.Second)).String() }
