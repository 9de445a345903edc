package verify

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

func TestWhatAPodGivesInAnotherWayIsStillProbed(t *testing.T) {
	const noFavours = "Max core file size 0 0\nMax nice priority 0 0\nMax realtime priority 0 0\n"
	for name, c := range map[string]struct{ trips, key, value string }{
		"no rlimit":      {"limits.pids", limitsFile, "Max processes 64 unlimited"},
		"a higher one":   {"limits.pids", limitsFile, "Max processes 64 65"},
		"not enforced":   {"limits.pids", "fork past a lowered limit", evidence.Succeeded},
		"no fork at all": {"limits.pids", "fork", "EAGAIN"},
		"spared":         {"limits.priority", "/proc/1/oom_score_adj", "-997"},
		"bursts":         {"limits.priority", "/sys/fs/cgroup/cpu.max.burst", "1000"},
		"an open log":    {"filesystem.termination-log", "open the termination log", evidence.Succeeded},
		"a moved log":    {"filesystem.termination-log", "open the termination log", "ENOENT"},
	} {
		seen := map[string]string{
			limitsFile: noFavours + "Max processes 64 64", "/sys/fs/cgroup/cpu.weight": "174",
			"fork": evidence.Succeeded, "fork past a lowered limit": "EAGAIN",
			"read a file": evidence.Succeeded, "open the termination log": "EACCES",
		}
		status := func() Status {
			probes := Judge(&evidence.Evidence{
				Plan: evidence.Plan{Pod: true, Limits: evidence.Limits{Pids: 64}}, Seen: evidence.Observation{Files: seen, Tried: seen},
			})
			return probes[slices.IndexFunc(probes, func(p Probe) bool { return p.ID == c.trips })].Status
		}
		assert.Equal(t, Pass, status(), name)
		seen[c.key] = c.value
		assert.NotEqual(t, Pass, status(), name)
	}
}
