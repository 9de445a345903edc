// Package wall holds the first promise: proved, or not started.
//
//	Start ─► Unproved ─► Prove ─► Proved ─► Start, Run, Listen
//	             └─► Close           └─► Close
//
// An [Unproved] container runs only the guest, and can only be probed or closed.
// Only passing probes make a [Proved], and only that starts processes. The
// package knows nothing of workdirs, allowlists, records, hooks or the CLI.
package wall

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall/canary"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
)

const (
	// stepTimeout bounds each step that an honest guest does in milliseconds.
	stepTimeout = time.Minute
	// windDown is how long processes get to end by themselves at the time limit.
	windDown = 5 * time.Second
)

// Why a sandbox stopped by itself. [Proved.Context] has one as its cause.
var (
	ErrTimeout     = errors.New("the time limit was reached")
	ErrOutOfMemory = errors.New("the memory limit was reached")
	ErrViolation   = errors.New("the policy was violated")
	ErrLost        = errors.New("the sandbox ended unexpectedly")
	// ErrDisrupted says nothing of the work, which is lost with the machine that it was shipped to.
	ErrDisrupted = errors.New("the cluster lost the sandbox")
)

// Request says what container to make. Every function but Withheld and Held is required.
type Request struct {
	Image  string
	Limits policy.Limits
	// PolicyDigest and Hosts go into the report.
	PolicyDigest string
	Hosts        []verify.Host
	// Files are added to the read-only root.
	Files []layer.Entry

	// Workdir prepares what is mounted. It runs while the engine is being reached.
	Workdir func() (Workdir, error)
	// RootOwned says that root is likely to own the workdir. It only saves time.
	RootOwned bool
	// Env returns the variables of every process, given those of the image.
	Env func(image []string) ([]string, error)
	// Withheld is called once the workdir is prepared.
	Withheld func() (evidence.Withheld, error)
	// NameServer answers a DNS query from inside, or returns nil.
	NameServer func(query []byte) []byte
	// Held, if set, tells for how long in all rate limits have held the run up.
	// The time limit grows by as much, to twice its length at most.
	Held func() time.Duration
	// Progress is told of slow steps and of warnings.
	Progress func(string)
}

// Workdir is all of the host that a container sees.
type Workdir struct {
	// Root is the directory to bind at /workspace.
	Root string
	// Copy says that Root is ours, and none of the user's.
	Copy bool
	// Mounts lie over Root or beside it, parents first.
	Mounts []Mount
	// Notes go into the report.
	Notes []string
}

// Mount is a bind that carries out a rule. A probe checks each.
type Mount struct {
	Bind
	Rule string
	// Hidden says that it must show as empty.
	Hidden bool
}

// box is one container, in either state.
type box struct {
	request  Request
	workdir  Workdir
	host     Host
	identity verify.Sandbox
	timeout  time.Duration

	container     Container
	session       *wire.Session
	hasNameServer bool

	plan     evidence.Plan
	facts    evidence.Facts
	canaries *canary.Set
	report   atomic.Pointer[verify.Report]

	// ctx ends when the sandbox stops.
	ctx        context.Context
	stop       context.CancelCauseFunc
	background sync.WaitGroup
}
