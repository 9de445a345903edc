// Package evidence holds what the judge works from: what was asked for (Plan),
// what the engine says (Facts) and what a process inside saw (Observation).
package evidence

import "time"

// The sandbox's fixed places.
const (
	Workdir     = "/workspace"
	Home        = "/home/sandbox"
	Guest       = "/.sandboxrun/guest"
	SettingsDir = "/etc/claude-code"
	Hostname    = "sandbox"
	// NoncePrefix starts the name of every file that a probe makes or looks for.
	NoncePrefix = ".sandboxrun-nonce-"
)

// Evidence is all that is known of one sandbox.
type Evidence struct {
	Plan  Plan
	Facts Facts
	Seen  Observation
}

// Plan is what the sandbox should be.
type Plan struct {
	// Foreign marks someone else's sandbox. Only Secrets, Canaries and the
	// runner's own facts are set then, and any finite limit passes.
	Foreign bool
	// Used marks a sandbox in which something has run: HOME and /tmp may hold
	// files, and WorkdirID takes the place of the nonce.
	Used      bool
	WorkdirID FileID
	// Pod marks a sandbox that is a container of a pod.
	Pod bool

	UID, GID int
	Limits   Limits
	Env      []string
	// Binds lie over the workdir or beside it, parents first.
	Binds []Bind
	// Spellings maps other spellings of the binds' paths, and of the directories above them, to those paths.
	Spellings map[string]string
	// Settings is the content of each file in SettingsDir, by path.
	Settings map[string]string
	// Secrets are values that must be in no variable.
	Secrets  []string
	Withheld Withheld

	Canaries Canaries
	// Shares says where the engine runs the sandbox.
	Shares Sharing
	// Namespaces, Filesystems and BootID are the runner's own. Filesystems has
	// "major:minor" of its /proc, /dev/pts and the like.
	Namespaces  map[string]string
	Filesystems []string
	BootID      string
	// Root is the runner's root directory.
	Root FileID
}

// Withheld is what stays on the host. The probe is told none of it: the judge does the search.
type Withheld struct {
	// Secrets holds the texts by which each secret is known, by its name.
	Secrets map[string][]string
	// Given holds the content of what the host puts inside, by a name for it.
	Given map[string]string
}

// Sharing is what an engine's containers have in common with the runner.
type Sharing uint8

// What can be shared.
const (
	// Kernel means that owners and the numbers of files mean the same on both sides.
	Kernel Sharing = 1 << iota
	// Processes means that the runner sees the guest under the pid that the engine reports.
	Processes
	// Files means that the binds are the runner's own files, and no copy of them.
	Files

	// Local is what the manual calls a local engine.
	Local = Kernel | Processes
)

// Has reports whether all of these are shared.
func (s Sharing) Has(these Sharing) bool { return s&these == these }

// Limits are the resources that were asked for.
type Limits struct {
	CPUs                   float64
	Memory, Pids, Tmp, Shm int64
	Timeout                time.Duration
	// Disk is for an engine that ships the workdir. Otherwise the host watches it.
	Disk int64
}

// Bind is a mount that carries out a rule or a built-in protection.
type Bind struct {
	Target, Rule     string
	Writable, Hidden bool
	Source           FileID
}

// FileID identifies a file on one kernel.
type FileID struct{ Device, Inode uint64 }

// Canaries are things that the host made for this start, for probes to aim at.
type Canaries struct {
	// Nonce is what each canary holds or says, and ends the nonce file's name.
	Nonce string
	// File is a path on the host, outside the workdir.
	File string
	// Port listens on the host's loopback, and Socket in its abstract namespace.
	Port   int
	Socket string
}

// Facts is the view from outside. What comes from the engine is only a claim:
// it can fail a sandbox, but never pass one.
type Facts struct {
	ImageDigest string
	ImageEnv    []string
	// PID is the guest's on the engine's machine.
	PID int
	// PodUID is the user that our engine code drew for a pod. It takes the place of the plan's.
	PodUID int
	// Mounts are those that our engine code asked for beyond the workdir, the
	// plan's binds and the kernel's filesystems. HOME is one of them.
	Mounts []EngineMount
	// Shipped says that the sources of all binds were copied to the engine's
	// machine. It takes Files out of the plan's Shares.
	Shipped bool
	// Problems are the engine's warnings, and where its account departs from the request.
	Problems []string
}

// EngineMount is a mount that an engine needs.
type EngineMount struct {
	Target string
	// Root is a regular expression for the mount's root within its filesystem.
	Root     string
	Writable bool
}

// KeyVariables are where the host keeps the model's key.
var KeyVariables = []string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"}

// Caveat is in every report.
const Caveat = "Probes show that the sandbox is configured as claimed. They cannot show that the kernel has no bugs, " +
	"nor expose an engine that replaces the probing program itself."
