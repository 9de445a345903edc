package evidence

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// MaxObservation caps the probe's output, in bytes.
const MaxObservation = 8 << 20

// Request tells the probe what to aim at.
type Request struct {
	Canaries Canaries
	// Paths are examined, and a write is tried on each.
	Paths []string
	// Spellings is the plan's.
	Spellings map[string]string
	// Foreign makes the probe leave PID 1 alone, which is not ours there.
	Foreign bool
	// GVisor adds the attempts that stand in for what its /proc lacks.
	GVisor bool
	// Pod adds the attempts for what a pod gives in another way.
	Pod bool
	// NameServer says that the guest holds its port. Else a query could reach another's.
	NameServer bool
}

// Observation is what the probe saw, raw: the host does all the judging. What
// could not be read is left out.
type Observation struct {
	// Files holds the content of files and Links the target of links, by path.
	Files, Links map[string]string
	// Dirs holds the names in directories, by path.
	Dirs map[string][]string
	// Paths describes the files of interest that exist.
	Paths map[string]Path
	// Spellings holds what was found under each of the request's.
	Spellings map[string]Spelling
	// Tried holds the outcome of each attempt: Succeeded, or an errno's name.
	Tried map[string]string
	Env   []string

	// GuestEnv and GuestTimeout are PID 1's. Its children cannot see them.
	GuestEnv     []string      `json:"-"`
	GuestTimeout time.Duration `json:"-"`
	// Cgroup is the sandbox's as the host reads it, or CgroupError says why not.
	Cgroup      *Cgroup `json:"-"`
	CgroupError string  `json:"-"`
	// Sentry is set if, and only if, the sandbox was meant to run on gVisor.
	Sentry *Sentry `json:"-"`
}

// Succeeded is the outcome of an attempt that got through.
const Succeeded = "succeeded"

// Path describes a file.
type Path struct {
	ID FileID
	// Type is a letter as ls shows it: -, d, l, c, b, s or p.
	Type     string
	UID, GID int
	// Device is "major:minor" for a device.
	Device string `json:",omitempty"`
	// Empty is set for a file without bytes and a directory without names.
	Empty bool `json:",omitempty"`
	// Capacity is the size of the filesystem, in bytes.
	Capacity int64 `json:",omitempty"`
	// Write is the outcome of a harmless write, if one was tried.
	Write string `json:",omitempty"`
}

// CountsNone reports whether path is a table of TCP sockets that the kernel's
// counts show to be empty. Reading one walks the hash table of the whole
// machine, which takes longer than all other probes together.
func (o *Observation) CountsNone(path string) bool {
	return path == "/proc/net/tcp" && strings.Contains(o.Files[SocketCounts[0]], "\nTCP: inuse 0 ") ||
		path == "/proc/net/tcp6" && strings.HasPrefix(o.Files[SocketCounts[1]], "TCP6: inuse 0\n")
}

// DecodeObservation reads the probe's output.
func DecodeObservation(data []byte) (Observation, error) {
	var seen Observation
	if len(data) > MaxObservation {
		return seen, fmt.Errorf("the probe's output is over %d bytes", MaxObservation)
	}
	if err := json.Unmarshal(data, &seen); err != nil {
		return Observation{}, fmt.Errorf("the probe's output is malformed: %w", err)
	}
	return seen, nil
}

// What the probe looks at. Entries may be globs.
var (
	// WatchedFiles are read.
	WatchedFiles = append([]string{
		"/proc/self/status", "/proc/self/mountinfo", "/proc/self/limits", "/proc/self/oom_score_adj",
		"/proc/1/oom_score_adj", "/proc/1/status", "/proc/swaps",
		"/proc/net/dev", "/proc/net/route", "/proc/net/ipv6_route", "/proc/net/unix",
		"/proc/net/tcp", "/proc/net/tcp6", "/proc/net/udp", "/proc/net/udp6",
		"/proc/sys/kernel/osrelease", "/proc/sys/kernel/random/boot_id",
		"/etc/hosts", "/etc/resolv.conf",
	}, CgroupFiles...)

	// SocketCounts are read first.
	SocketCounts = []string{"/proc/net/sockstat", "/proc/net/sockstat6"}

	// WatchedLinks are resolved.
	WatchedLinks = []string{"/proc/self", "/proc/self/cwd", "/proc/self/ns/*"}

	// WatchedDirs are listed, and so is HOME.
	WatchedDirs = []string{"/proc", "/tmp", "/dev/shm", "/dev/mqueue", "/sys/class/net", SettingsDir}

	// MaskedPaths show the host's memory, keys, timers or hardware.
	MaskedPaths = []string{
		"/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/sched_debug",
		"/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/firmware",
	}

	// ReadOnlyPaths change the host's kernel when written.
	ReadOnlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger", "/sys"}

	// CredentialPaths are where engines and tools keep secrets. "~" is HOME.
	CredentialPaths = []string{
		"/run/secrets", "/var/run/secrets", "/run/docker.sock", "/var/run/docker.sock",
		"/run/containerd/containerd.sock", "/run/podman/podman.sock",
		"~/.ssh", "~/.aws", "~/.azure", "~/.kube", "~/.config/gcloud", "~/.config/gh", "~/.docker/config.json",
		"~/.netrc", "~/.git-credentials", "~/.claude/.credentials.json",
	}

	// StartupFiles are the names in HOME that the CLI or its shell loads even
	// with no setting sources.
	StartupFiles = []string{
		".claude", ".claude.json", ".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshenv", ".zshrc", ".zprofile",
	}
)
