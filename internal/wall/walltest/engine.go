// Package walltest is a fake engine for unit tests. It plays the guest's side of
// the stream in the test's own process, isolates nothing and runs no program.
// Only test files may import it, which a test of the module checks.
package walltest

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
)

// Engine makes containers whose probe reports a sound sandbox.
type Engine struct {
	// Weaken, if set, changes what the probe reports.
	Weaken func(*evidence.Observation)
	// Exec, if set, plays every process but the probe, and returns its exit code.
	Exec func(Process) int
	// OOMKills is what the cgroup has counted.
	OOMKills int
	// Stuck, if set, is the error of an engine that can neither remove a container nor wait for it.
	Stuck error

	mu      sync.Mutex
	started [][]string
	live    int
}

// Process is a command that the host has asked for.
type Process struct {
	Args, Env []string
	// Workdir is the host's directory that is bound at /workspace.
	Workdir string
	Stdio   io.ReadWriter
	// Gone is closed with the container.
	Gone <-chan struct{}

	container *container
}

// Workdir returns a new workdir, and gives the test a state directory of its own.
func Workdir(t *testing.T) string {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	dir := t.TempDir()
	if os.Geteuid() == 0 { // root's own would need an idmapped mount
		require.NoError(t, os.Chown(dir, 1000, 1000))
	}
	return dir
}

// Started lists the processes that were asked for, less the probe.
func (e *Engine) Started() [][]string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.started)
}

// Live counts the containers that have not been closed.
func (e *Engine) Live() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.live
}

func (e *Engine) locked(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change()
}

// ForWall is the Engine as package wall takes it.
type ForWall struct{ *Engine }

// Host implements wall.Engine.
func (ForWall) Host(context.Context) (wall.Host, error) {
	return wall.Host{Engine: "fake", Runtime: "none", Arch: "amd64", CPUs: 2, Memory: 8 << 30}, nil
}

// Sweep implements wall.Engine.
func (e *Engine) Sweep(context.Context) error { return e.Stuck }

// Start implements wall.Engine.
func (e ForWall) Start(_ context.Context, spec *wall.Spec) (wall.Container, error) {
	fromGuest, guestOut := io.Pipe()
	guestIn, toGuest := io.Pipe()
	c := &container{Reader: fromGuest, Writer: toGuest, engine: e.Engine, spec: spec, gone: make(chan struct{})}
	c.waiting = map[string]chan call{}
	c.end = sync.OnceFunc(func() {
		close(c.gone)
		_ = guestOut.Close()
		_ = guestIn.Close()
		e.locked(func() { e.live-- })
	})
	e.locked(func() { e.live++ })
	go func() { _ = c.handlers().Serve(guestIn, guestOut) }()
	return c, nil
}

type container struct {
	io.Reader
	io.Writer
	engine *Engine
	spec   *wall.Spec
	end    func()
	gone   chan struct{}

	waiting map[string]chan call
}

func (c *container) Close() error {
	c.end()
	return c.engine.Stuck
}

func (c *container) Inspect(context.Context) (evidence.Facts, error) {
	return evidence.Facts{Mounts: []evidence.EngineMount{{Target: evidence.Home, Writable: true}}}, nil
}

func (c *container) Wait(context.Context) (wall.Exit, error) {
	<-c.gone
	return wall.Exit{}, c.engine.Stuck
}

func (c *container) handlers() wire.Handlers {
	h := wire.Handlers{}
	always(h, wire.Hello, wire.Self{Timeout: c.spec.Limits.Timeout})
	always(h, wire.CgroupFiles, cgroupFiles(c.spec.Limits, c.engine.OOMKills))
	always(h, wire.KillAll, wire.None{})
	always(h, wire.Signal, wire.None{})
	always(h, wire.DNS, wire.None{})
	wire.Listen.Handle(h, func(_ *wire.Stream, address string, answer func(string)) error {
		answer(address)
		return nil
	})
	wire.Accept.Handle(h, c.accept)
	wire.Spawn.Handle(h, c.spawn)
	return h
}

func always[Q, A any](h wire.Handlers, op wire.Op[Q, A], value A) {
	op.Handle(h, func(_ *wire.Stream, _ Q, answer func(A)) error {
		answer(value)
		return nil
	})
}

func (c *container) spawn(s *wire.Stream, command wire.Command, answer func(wire.Spawned)) error {
	p := Process{
		Args: wire.Strings(command.Args), Env: wire.Strings(command.Env),
		Workdir: c.spec.Binds[0].Source, Stdio: s, Gone: c.gone, container: c,
	}
	exec := c.probe
	if !slices.Equal(p.Args, []string{evidence.Guest, "probe"}) {
		c.engine.locked(func() { c.engine.started = append(c.engine.started, p.Args) })
		exec = c.engine.Exec
	}
	answer(wire.Spawned{PID: 2})
	var exit wire.Exit
	if exec != nil {
		exit.Code = exec(p)
	}
	return wire.Send(s, exit)
}

func (c *container) probe(p Process) int {
	var request evidence.Request
	if json.NewDecoder(p.Stdio).Decode(&request) != nil {
		return 2
	}
	seen := sound(c.spec, p.Env)
	seen.Spellings = map[string]evidence.Spelling{}
	for other := range request.Spellings {
		seen.Spellings[other] = evidence.Spelling{Open: "ENOENT"}
	}
	nonce := evidence.NoncePrefix + request.Canaries.Nonce
	if content, err := os.ReadFile(filepath.Join(p.Workdir, nonce)); err == nil {
		seen.Files[evidence.Workdir+"/"+nonce] = string(content)
	}
	if c.engine.Weaken != nil {
		c.engine.Weaken(seen)
	}
	if json.NewEncoder(p.Stdio).Encode(seen) != nil {
		return 2
	}
	return 0
}
