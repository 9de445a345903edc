// Package launch holds the options of a sandbox that only sandboxrun's own
// commands set. Being internal, they are no part of the public API.
package launch

import (
	"time"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/internal/workspace/ownimage"
)

// Options go with sandbox.Options.
type Options struct {
	// Base, Seed, Cache, Overlay and Ships are as in workspace.Options.
	Base           *workspace.Base
	Seed           string
	Cache          *workspace.Cache
	Overlay, Ships bool
	// Prepared, if set, is given the workdir before the container starts.
	Prepared func(*workspace.Workspace)
	// Protect and Hide are as in workspace.Options.
	Protect, Hide []string
	// RunsServices says that the caller starts the policy's services, if it starts anything.
	RunsServices bool
	// Secrets are the credentials of the model or its cloud, which a probe shows to be absent.
	Secrets []string
	// Image, if set, is the policy's Dockerfile or dev container, as it was read once for several starts.
	Image *ownimage.Image
	// Audit, if set, gets each event at the sandbox's wall.
	Audit func(record.Event)
	// Held, if set, tells for how long in all rate limits have held the run up.
	// The time limit grows by as much, to twice its length at most.
	Held func() time.Duration
}

// Shell returns the arguments that run a command line of the policy. The agent's
// shell is bash, but an image for exec may have only sh.
func Shell(line string) []string {
	return []string{"/bin/sh", "-c", `if command -v bash >/dev/null; then exec bash --norc -c "$1"; fi; eval "$1"`, "sh", line}
}
