package evidence

import (
	"math"
	"strconv"
	"strings"
	"time"
)

const cgroupRoot = "/sys/fs/cgroup/"

// CgroupFiles are the files that ParseCgroup needs, for cgroup v2 and v1.
var CgroupFiles = func() (paths []string) {
	for name := range strings.FieldsSeq(`
		memory.max memory.swap.max memory.peak memory.events pids.max cpu.max cpu.max.burst cpu.weight cpu.stat
		memory/memory.limit_in_bytes memory/memory.memsw.limit_in_bytes memory/memory.max_usage_in_bytes
		memory/memory.oom_control memory/memory.swappiness pids/pids.max devices/devices.list
		cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us cpu/cpu.cfs_burst_us cpu/cpu.shares cpu/cpu.rt_runtime_us
		cpu/cpu.stat cpuacct/cpuacct.usage`) {
		paths = append(paths, cgroupRoot+name)
	}
	return paths
}()

// The values of a limit that is not a number.
const (
	Unlimited = math.MaxInt64
	Unknown   = -1
)

// Cgroup is a cgroup's limits and what it has used.
type Cgroup struct {
	Memory, Swap, Pids int64
	// CPUQuota is in microseconds of CPU time per CPUPeriod.
	CPUQuota, CPUPeriod int64
	// Privileges names the settings that favour this cgroup over others.
	Privileges []string
	// NeverSwaps is set where swap has no limit of its own but is turned off.
	NeverSwaps bool

	PeakMemory, OOMKills, Throttled int64
	CPUTime                         time.Duration
}

// ParseCgroup reads a cgroup from the content of its CgroupFiles.
func ParseCgroup(files map[string]string) Cgroup {
	f := cgroupFiles(files)
	if _, v1 := files[cgroupRoot+"memory/memory.limit_in_bytes"]; v1 {
		return f.v1()
	}
	return f.v2()
}

type cgroupFiles map[string]string

func (f cgroupFiles) v1() Cgroup {
	c := Cgroup{
		Memory:     f.field("memory/memory.limit_in_bytes", 0),
		Swap:       f.field("memory/memory.memsw.limit_in_bytes", 0),
		Pids:       f.field("pids/pids.max", 0),
		CPUQuota:   f.field("cpu/cpu.cfs_quota_us", 0),
		CPUPeriod:  f.field("cpu/cpu.cfs_period_us", 0),
		NeverSwaps: f.field("memory/memory.swappiness", 0) == 0,
		PeakMemory: max(f.field("memory/memory.max_usage_in_bytes", 0), 0),
		OOMKills:   f.counter("memory/memory.oom_control", "oom_kill"),
		Throttled:  f.counter("cpu/cpu.stat", "nr_throttled"),
		CPUTime:    time.Duration(max(f.field("cpuacct/cpuacct.usage", 0), 0)),
		Privileges: f.above(map[string]int64{"cpu/cpu.shares": 1024, "cpu/cpu.rt_runtime_us": 0, "cpu/cpu.cfs_burst_us": 0}),
	}
	// In v1 the swap limit counts memory too.
	if c.Swap != Unknown && c.Swap != Unlimited {
		c.Swap -= c.Memory
	}
	if f.counter("memory/memory.oom_control", "oom_kill_disable") != 0 {
		c.Privileges = append(c.Privileges, "oom_kill_disable")
	}
	return c
}

func (f cgroupFiles) v2() Cgroup {
	return Cgroup{
		Memory:     f.field("memory.max", 0),
		Swap:       f.field("memory.swap.max", 0),
		Pids:       f.field("pids.max", 0),
		CPUQuota:   f.field("cpu.max", 0),
		CPUPeriod:  f.field("cpu.max", 1),
		PeakMemory: max(f.field("memory.peak", 0), 0),
		OOMKills:   f.counter("memory.events", "oom_kill"),
		Throttled:  f.counter("cpu.stat", "nr_throttled"),
		CPUTime:    time.Duration(f.counter("cpu.stat", "usage_usec")) * time.Microsecond,
		Privileges: f.above(map[string]int64{"cpu.weight": 100, "cpu.max.burst": 0}),
	}
}

func (f cgroupFiles) field(name string, index int) int64 {
	fields := strings.Fields(f[cgroupRoot+name])
	if index >= len(fields) {
		return Unknown
	}
	return ParseLimit(fields[index])
}

func (f cgroupFiles) counter(name, key string) int64 {
	for line := range strings.Lines(f[cgroupRoot+name]) {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			return max(ParseLimit(strings.TrimSpace(value)), 0)
		}
	}
	return 0
}

func (f cgroupFiles) above(defaults map[string]int64) (names []string) {
	for name, usual := range defaults {
		if f.field(name, 0) > usual {
			names = append(names, name+" "+strings.TrimSpace(f[cgroupRoot+name]))
		}
	}
	return names
}

// ParseLimit reads a number as the kernel writes limits, with its several
// spellings of "none".
func ParseLimit(text string) int64 {
	// Out of range, n is the nearest that fits.
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case text == "max" || text == "unlimited" || n == -1 || n >= 1<<62:
		return Unlimited
	case err != nil || n < 0:
		return Unknown
	}
	return n
}
