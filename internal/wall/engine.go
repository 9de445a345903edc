package wall

import (
	"context"
	"io"

	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// Engine makes containers. It has no way to run a command: that would be a
// second way in, and an unproved one.
type Engine interface {
	// Host describes the engine's machine, or says why it cannot be used.
	Host(ctx context.Context) (Host, error)
	// Start fails rather than drop any part of spec, and then leaves nothing behind.
	Start(ctx context.Context, spec *Spec) (Container, error)
	// Sweep removes what dead runners left, and containers whose Close failed.
	// It fails if one of them may still run.
	Sweep(ctx context.Context) error
}

// Host is what is known of an engine before a start.
type Host struct {
	Engine, Version, Runtime string
	// Arch is as GOARCH spells it.
	Arch   string
	CPUs   float64
	Memory int64
	// Local says that containers run on the runner's kernel, as processes
	// that the runner can see.
	Local bool
}

// shares counts on the files being ours, until a container says that it was shipped.
func (h Host) shares() evidence.Sharing {
	if h.Local {
		return evidence.Local | evidence.Files
	}
	return evidence.Files
}

// Spec is the container that an engine must make. All else is fixed: a
// read-only root, no network, no capabilities, no new privileges, our seccomp
// profile, a new tmpfs on /tmp and a new directory on disk for HOME. There is
// no field for a capability, a device or a network, so none can be asked for.
type Spec struct {
	// Image is a reference, "rootfs:PATH", or images.Default.
	Image string
	// Layers go on top of the image, in order. They hold the guest.
	Layers []layer.Layer
	// Args starts the guest, as PID 1.
	Args     []string
	UID, GID int
	Limits   evidence.Limits
	// Binds are non-recursive and private. The first is the workdir. One on HOME takes the place of the new directory.
	Binds []Bind
	// Copy says that the workdir is ours, so the engine may ship the binds to
	// another machine. It must then hold them to Limits.Disk, with an error from
	// Close that wraps [ErrViolation], and bring the writable ones back on Close.
	Copy     bool
	Progress func(string)
}

// Bind is a file or directory of the host, mounted in the container.
type Bind struct {
	Source, Target string
	Writable       bool
}

// Container is a running guest. Reads and writes are its stdout and stdin.
type Container interface {
	// Close kills and removes the container, and ends any Read or Write in
	// progress. Every call returns only when that is done, with the same result.
	// After an error that does not wrap [ErrViolation], the container may still run:
	// after [ErrDisrupted], only where it has none of our files.
	io.ReadWriteCloser
	// Inspect gives the view from outside.
	Inspect(ctx context.Context) (evidence.Facts, error)
	// Wait returns once the guest has ended, also after Close. It fails if it
	// cannot tell, so nil means that no process of the container is left.
	Wait(ctx context.Context) (Exit, error)
}

// Exit is how a guest ended.
type Exit struct {
	Code int
	// OutOfMemory is set if the kernel killed a process for the memory limit.
	OutOfMemory bool
	// Stderr is the start of what the guest or the runtime complained of.
	Stderr string
}
