package evidence

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func inCgroup(files map[string]string) map[string]string {
	byPath := map[string]string{}
	for name, content := range files {
		byPath[cgroupRoot+name] = content + "\n"
	}
	return byPath
}

func TestBothCgroupVersionsReadAlike(t *testing.T) {
	want := Cgroup{
		Memory: 1 << 30, Swap: 0, Pids: 64, CPUQuota: 50000, CPUPeriod: 100000,
		PeakMemory: 4096, OOMKills: 2, Throttled: 3, CPUTime: 7 * time.Millisecond,
	}
	assert.Equal(t, want, ParseCgroup(inCgroup(map[string]string{
		"memory.max": "1073741824", "memory.swap.max": "0", "pids.max": "64", "cpu.max": "50000 100000", "cpu.weight": "100",
		"memory.peak": "4096", "memory.events": "oom 9\noom_kill 2", "cpu.stat": "usage_usec 7000\nnr_throttled 3",
	})))
	assert.Equal(t, want, ParseCgroup(inCgroup(map[string]string{
		"memory/memory.limit_in_bytes": "1073741824", "memory/memory.memsw.limit_in_bytes": "1073741824", "pids/pids.max": "64",
		"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.max_usage_in_bytes": "4096",
		"memory/memory.oom_control": "oom_kill_disable 0\noom_kill 2", "cpu/cpu.stat": "nr_throttled 3",
		"cpuacct/cpuacct.usage": "7000000",
	})))
}

func TestSpellingsOfNoLimit(t *testing.T) {
	for text, want := range map[string]int64{
		"max": Unlimited, "-1": Unlimited, "9223372036854771712": Unlimited, "18446744073709551615": Unlimited,
		"": Unknown, "1G": Unknown, "-2": Unknown, "0": 0,
	} {
		assert.Equal(t, want, ParseLimit(text), text)
	}
}

// What the host itself found out must not be the probe's to say.
func TestObservationCannotSetTheHostsFindings(t *testing.T) {
	seen, err := DecodeObservation([]byte(`{"Cgroup":{"Memory":1},"GuestTimeout":1,"GuestEnv":["A=1"],"Env":["B=2"]}`))
	require.NoError(t, err)
	assert.Equal(t, Observation{Env: []string{"B=2"}}, seen)
	_, err = DecodeObservation(make([]byte, MaxObservation+1))
	assert.ErrorContains(t, err, "over")
}
