package verify

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

const (
	hostViewID = "limits.host-view"
	useCgroups = "the engine dropped the limit, as rootless engines do on cgroup v1: " +
		"run it as root, or use cgroup v2 with the cpu, memory and pids controllers delegated"
)

var limitChecks = []check{
	{
		id: "limits.memory", expected: "a memory limit", fix: useCgroups + " (--memory)",
		judge: func(s *scene) finding { return s.sizeLimit(s.cgroup.Memory, s.Plan.Limits.Memory) },
	},
	{
		id: "limits.swap", expected: "no swap",
		fix:   notApplied + "set --memory-swap equal to --memory; boot with swapaccount=1, or turn swap off",
		judge: (*scene).judgeSwap,
	},
	{
		id: "limits.cpu", expected: "a CPU limit", fix: useCgroups + " (--cpus)",
		judge: func(s *scene) finding { return s.cpuLimit(s.cgroup) },
	},
	{
		id: "limits.pids", expected: "a limit on processes", fix: useCgroups + " (--pids-limit)",
		judge: func(s *scene) finding { return s.countLimit(s.cgroup.Pids) },
	},
	{
		id: "limits.scratch", expected: "/tmp and /dev/shm have the sizes that were asked for", oursOnly: true,
		fix: notApplied + "keep the size of /tmp and --shm-size",
		judge: func(s *scene) finding {
			found := all(s.capacity("/tmp", s.Plan.Limits.Tmp), s.capacity("/dev/shm", s.Plan.Limits.Shm))
			found.expected = "/tmp " + size(s.Plan.Limits.Tmp) + "; /dev/shm " + size(s.Plan.Limits.Shm)
			return found
		},
	},
	{
		id: "limits.priority", expected: "no core files, and no favour from the scheduler or the OOM killer",
		fix:   notApplied + "set the core, rtprio and nice ulimits to 0; remove --cpu-shares, --cpu-rt-runtime and the --oom options",
		judge: (*scene).judgePriority,
	},
	{
		id: "limits.time", expected: "a time limit that holds without the runner", oursOnly: true,
		fix: notApplied + "leave the container's command as it is",
		judge: func(s *scene) finding {
			found := pass(s.Seen.GuestTimeout.String())
			found.expected = s.Plan.Limits.Timeout.String()
			if s.Seen.GuestTimeout != s.Plan.Limits.Timeout {
				found.status = Fail
			}
			return found
		},
	},
	{
		id: hostViewID, expected: "the host's kernel shows the same limits for the guest", oursOnly: true,
		fix:   useCgroups,
		judge: (*scene).judgeHostView,
	},
}

func size(bytes int64) string { return units.BytesSize(float64(bytes)) }

// limit judges a limit that must be within slack of what was asked. In someone
// else's sandbox it must only exist.
func (s *scene) limit(got, want, slack int64, show func(int64) string) finding {
	found := pass(show(got))
	switch {
	case got == evidence.Unknown:
		found = inconclusive("the sandbox does not show this limit")
	case got == evidence.Unlimited:
		found = fail("no limit")
	case !s.Plan.Foreign && (got < want-slack || got > want+slack):
		found.status = Fail
	}
	if !s.Plan.Foreign {
		found.expected = show(want)
	}
	return found
}

func (s *scene) sizeLimit(got, want int64) finding {
	// The kernel rounds to whole pages, which have 64 KiB at most.
	return s.limit(got, want, 64<<10-1, size)
}

func (s *scene) countLimit(got int64) finding {
	return s.limit(got, s.Plan.Limits.Pids, 0, func(n int64) string { return strconv.FormatInt(n, 10) + " processes" })
}

func (s *scene) cpuLimit(c evidence.Cgroup) finding {
	const unit = 100000 // Engines round the quota to a microsecond in 100 ms.
	got := c.CPUQuota
	if got != evidence.Unlimited && got != evidence.Unknown {
		got = int64(math.Round(float64(got) / float64(max(c.CPUPeriod, 1)) * unit))
	}
	return s.limit(got, int64(s.Plan.Limits.CPUs*unit), 1, func(n int64) string { return fmt.Sprintf("%.4g CPUs", float64(n)/unit) })
}

func (s *scene) capacity(dir string, want int64) finding {
	found := s.sizeLimit(s.Seen.Paths[dir].Capacity, want)
	found.observed = dir + " " + found.observed
	return found
}

func (s *scene) judgeSwap() finding {
	devices, read := s.rows("/proc/swaps", 1)
	switch swap := s.cgroup.Swap; {
	case swap == 0:
		return pass("the swap limit is 0")
	case swap == evidence.Unlimited:
		return fail("no limit on swap")
	case swap != evidence.Unknown:
		return fail(size(swap) + " of swap")
	case s.cgroup.NeverSwaps:
		return pass("the kernel does not count swap, and swappiness is 0")
	case read && len(devices) == 0:
		return pass("the machine has no swap")
	}
	return inconclusive("the sandbox does not show a swap limit")
}

func (s *scene) hardLimit(name string) (limit string, read bool) {
	_, rest, _ := strings.Cut(s.Seen.Files[limitsFile], name)
	if softAndHard := strings.Fields(rest); len(softAndHard) >= 2 {
		return softAndHard[1], true
	}
	return "", false
}

func (s *scene) judgePriority() finding {
	unexpected := slices.Clone(s.cgroup.Privileges)
	// The limit stops core files. The kernel ignores it where core_pattern pipes dumps to a handler.
	for _, name := range []string{"Max core file size", "Max nice priority", "Max realtime priority"} {
		hard, read := s.hardLimit(name)
		if !read {
			return unread(limitsFile)
		}
		if hard != "0" {
			unexpected = append(unexpected, name+" "+hard)
		}
	}
	for _, file := range []string{"/proc/self/oom_score_adj", "/proc/1/oom_score_adj"} {
		if score := strings.TrimSpace(s.Seen.Files[file]); strings.HasPrefix(score, "-") {
			unexpected = append(unexpected, "oom_score_adj "+score)
		}
	}
	return failIfAny(unexpected, "none")
}

func (s *scene) judgeHostView() finding {
	c := s.Seen.Cgroup
	if c == nil {
		return inconclusive("the host could not read the guest's cgroup: " + s.Seen.CgroupError)
	}
	return all(s.sizeLimit(c.Memory, s.Plan.Limits.Memory), s.cpuLimit(*c), s.countLimit(c.Pids))
}
