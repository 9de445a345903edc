package sandbox

import (
	"context"
	"io"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// These types mirror those of internal/wall/engine.go, which has an engine's whole contract. They are no aliases,
// since an alias of an internal type hides its fields from go doc, and apidiff takes it for a break.

// Engine makes containers: pass one of package docker, oci or kubernetes to [Start].
// You can wrap one of those, but not write your own, since the probes rest on types that
// are internal.
type Engine interface {
	// Host describes the engine's machine, or says why it cannot be used.
	Host(ctx context.Context) (Host, error)
	// Start fails rather than drop any part of spec, and then leaves nothing behind.
	Start(ctx context.Context, spec *Spec) (Container, error)
	// Sweep removes what dead runners left, and containers whose Close failed. It fails if one may still run.
	Sweep(ctx context.Context) error
}

// Host is what is known of an engine's machine before a start.
type Host struct {
	Engine, Version, Runtime string
	// Arch is as GOARCH spells it.
	Arch   string
	CPUs   float64
	Memory int64
	// Local says that containers are processes that the caller can see, on its kernel.
	Local bool
}

// Spec is the container that an engine must make. It cannot ask for privilege.
type Spec struct {
	Image string
	// Build, if set, makes the image where it is missing.
	Build *images.Build
	// Layers go on top of the image, in order.
	Layers []layer.Layer
	// Args starts PID 1.
	Args     []string
	UID, GID int
	Limits   evidence.Limits
	// Binds start with the workdir.
	Binds []Bind
	// Copy says that the workdir is a copy, which may be sent to another machine.
	Copy bool
	// Run is the name of the run's directory. It only labels the container.
	Run string
	// Sharing is for an engine that keeps what sandboxes have in common in a registry.
	Sharing  layer.Sharing
	Progress func(string)
}

// Bind is a file or directory of the host, mounted in the container.
type Bind struct {
	Source, Target string
	Writable       bool
}

// Container is a running PID 1. Reads and writes are its stdout and stdin, and Close removes it.
type Container interface {
	io.ReadWriteCloser
	// Inspect gives the view from outside.
	Inspect(ctx context.Context) (evidence.Facts, error)
	// Wait returns once the container has ended, also after Close. It fails if it cannot tell.
	Wait(ctx context.Context) (Exit, error)
}

// Exit is how a container ended.
type Exit struct {
	Code int
	// OutOfMemory is set if the kernel killed a process for the memory limit.
	OutOfMemory bool
	// Stderr is the start of what PID 1 or the runtime complained of.
	Stderr string
}

// wallEngine hands an Engine to the wall. It converts types, and changes nothing.
type wallEngine struct{ Engine }

func (e wallEngine) Host(ctx context.Context) (wall.Host, error) {
	host, err := e.Engine.Host(ctx)
	return wall.Host(host), err
}

func (e wallEngine) Start(ctx context.Context, s *wall.Spec) (wall.Container, error) {
	spec := &Spec{
		Image: s.Image, Layers: s.Layers, Args: s.Args, UID: s.UID, GID: s.GID,
		Limits: s.Limits, Copy: s.Copy, Progress: s.Progress,
	}
	for _, bind := range s.Binds {
		spec.Binds = append(spec.Binds, Bind(bind))
	}
	container, err := e.Engine.Start(ctx, spec)
	if err != nil {
		return nil, err
	}
	return wallContainer{container}, nil
}

type wallContainer struct{ Container }

func (c wallContainer) Wait(ctx context.Context) (wall.Exit, error) {
	exit, err := c.Container.Wait(ctx)
	return wall.Exit(exit), err
}
