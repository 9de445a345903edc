// Package services keeps a policy's servers running in a sandbox.
package services

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/workspace/launch"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// The pause before each try of a ready command doubles from the first to the longest.
const (
	firstPause   = 100 * time.Millisecond
	longestPause = 400 * time.Millisecond
)

// Group is the services of one sandbox. It is safe for concurrent use.
type Group struct {
	// mu is held while services start or are killed.
	mu  sync.Mutex
	all []*service
}

type service struct {
	policy.Service
	name string
	box  *sandbox.Verified
	dir  *record.Dir
	log  *record.OutputLog
	// latest is nil before the first start.
	latest *instance
	// died describes the first exit that nobody asked for. It is set before an instance's exited is closed.
	died string
}

// instance is one start of a service.
type instance struct {
	process *sandbox.Process
	output  text.Tail
	// wanted is set from when it is ready until we kill it.
	wanted atomic.Bool
	exited chan struct{}
	code   int
}

// New starts nothing yet. openLog gives the log of a service by its name.
func New(box *sandbox.Verified, all map[string]policy.Service, dir *record.Dir, openLog func(string) *record.OutputLog) *Group {
	g := &Group{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		g.all = append(g.all, &service{Service: all[name], name: name, box: box, dir: dir, log: openLog(name)})
	}
	return g
}

// Start starts those that are not running, all at once, and waits until they are ready.
func (g *Group) Start(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	starts, ctx := errgroup.WithContext(ctx)
	for _, s := range g.all {
		if !s.running() {
			starts.Go(func() error { return s.start(ctx) })
		}
	}
	return starts.Wait()
}

// Kill ends every service. They get no time to save their state, which would land in the workdir.
func (g *Group) Kill() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range g.all {
		if s.running() {
			s.latest.wanted.Store(false)
		}
	}
	for _, s := range g.all {
		if s.running() {
			s.latest.kill()
		}
	}
}

// Close kills the services and ends their logs. It returns a warning for each one that died by itself.
func (g *Group) Close() (warnings []string, err error) {
	g.Kill()
	for _, s := range g.all {
		if s.died != "" {
			warnings = append(warnings, s.died)
		}
		err = errors.Join(err, s.log.Close())
	}
	return warnings, err
}

func (s *service) running() bool {
	if s.latest == nil {
		return false
	}
	select {
	case <-s.latest.exited:
		return false
	default:
		return true
	}
}

func (i *instance) kill() {
	_ = i.process.Signal(syscall.SIGKILL) // it fails only if the sandbox has gone, which also ends the wait
	<-i.exited
}

func (s *service) start(ctx context.Context) (err error) {
	began := time.Now()
	if s.latest != nil {
		fmt.Fprintln(s.log, "[sandboxrun: started again]")
	}
	i := &instance{exited: make(chan struct{})}
	output := io.MultiWriter(s.log, &i.output)
	if i.process, err = s.box.Start(ctx, sandbox.Command{Args: launch.Shell(s.Run), Stdout: output, Stderr: output}); err != nil {
		return err
	}
	s.latest = i
	go s.watch(i)

	event := record.Event{Kind: record.KindService, Rule: "services." + s.name, Input: s.Run, Text: "ready"}
	if err = s.awaitReady(ctx, i); err == nil {
		i.wanted.Store(true)
	} else {
		i.kill()
		event.Failed = true
		event.Text = err.Error()
	}
	event.DurationMS = time.Since(began).Milliseconds()
	s.dir.Audit(event)
	return err
}

func (s *service) watch(i *instance) {
	defer close(i.exited)
	var err error
	i.code, err = i.process.Wait()
	if err != nil || s.box.Context().Err() != nil || !i.wanted.Load() {
		return
	}
	death := fmt.Sprintf("the service %s exited with code %d during the run: see %s", s.name, i.code, s.log.Name)
	s.died = cmp.Or(s.died, death)
	s.dir.Audit(record.Event{
		Kind: record.KindService, Rule: "services." + s.name, Input: s.Run, Status: i.code, Failed: true, Text: death,
	})
}

func (s *service) awaitReady(ctx context.Context, i *instance) error {
	limited, cancel := context.WithTimeout(ctx, s.Wait())
	defer cancel()
	go func() {
		select {
		case <-i.exited:
			cancel()
		case <-limited.Done():
		}
	}()
	ready, answer := s.poll(limited)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !s.running() && i.code == 0:
		return s.failure(i, "exited with code 0, but must stay in the foreground")
	case !s.running():
		return s.failure(i, fmt.Sprintf("exited with code %d", i.code))
	case !ready:
		return s.failure(i, fmt.Sprintf("was not ready within %s (`%s` %s)", s.Wait(), s.Ready, answer))
	}
	return nil
}

// poll tries the ready command until it passes or ctx ends. answer tells of the last try that failed.
func (s *service) poll(ctx context.Context) (ready bool, answer string) {
	if s.Ready == "" {
		sleep(ctx, longestPause) // one that cannot start has mostly exited by then
		return true, ""
	}
	answer = "did not end"
	for pause := firstPause; sleep(ctx, pause); pause = min(2*pause, longestPause) {
		var output text.Tail
		code, err := s.box.Run(ctx, sandbox.Command{Args: launch.Shell(s.Ready), Stdout: &output, Stderr: &output})
		if err != nil {
			continue
		}
		if code == 0 {
			return true, ""
		}
		answer = strings.TrimSuffix(fmt.Sprintf("exited with code %d: %s", code, output.Text(s.dir.Redact)), ": ")
	}
	return false, answer
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}

func (s *service) failure(i *instance, what string) error {
	if output := i.output.Text(s.dir.Redact); output != "" {
		what += ". Its output ends:\n" + output
	}
	return fmt.Errorf("the service %s %s", s.name, what)
}
