package cgroup

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/cgroups/v3"
	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/moby/sys/mountinfo"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

const root = "/sys/fs/cgroup"

// Group is a process's cgroup. It can be read until it is removed, also once
// the process has ended.
type Group struct {
	legacy  cgroup1.Path // nil on cgroup v2
	unified string
}

// Of returns the cgroup that pid is in now.
func Of(pid int) (*Group, error) {
	if cgroups.Mode() != cgroups.Unified {
		return legacyGroup(pid)
	}
	path, err := cgroup2.PidGroupPath(pid)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(path, "/..") {
		return nil, errors.New("it lies outside the runner's cgroup namespace")
	}
	return &Group{unified: path}, nil
}

// legacyGroup stands in for cgroup1.PidPath, which parses the mount table once
// for every controller.
func legacyGroup(pid int) (*Group, error) {
	paths, _, err := cgroups.ParseCgroupFileUnified(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return nil, err
	}
	mounts, err := Mounts()
	if err != nil {
		return nil, err
	}
	return &Group{legacy: func(controller cgroup1.Name) (string, error) {
		for _, mount := range mounts {
			if path := paths[string(controller)]; path != "" && slices.Contains(strings.Split(mount.VFSOptions, ","), string(controller)) {
				return filepath.Join("/", strings.TrimPrefix(path, mount.Root)), nil
			}
		}
		return "", cgroup1.ErrControllerNotActive
	}}, nil
}

// Mounts returns the mounts of cgroup hierarchies, as they were at the first call.
var Mounts = sync.OnceValues(func() ([]*mountinfo.Info, error) {
	return mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
})

// Read returns the memory, CPU and process limits of pid's cgroup, with its
// peak memory, CPU time and OOM kills.
func Read(pid int) (evidence.Cgroup, error) {
	group, err := Of(pid)
	if err != nil {
		return evidence.Cgroup{}, err
	}
	return group.Read()
}

// Read is like the function of that name.
func (g *Group) Read() (evidence.Cgroup, error) {
	if g.legacy != nil {
		return readV1(g.legacy)
	}
	return readV2(g.unified)
}

func readV1(path cgroup1.Path) (evidence.Cgroup, error) {
	cpu := cgroup1.NewCpu(root)
	group, err := cgroup1.Load(path, cgroup1.WithHierarchy(func() ([]cgroup1.Subsystem, error) {
		memory := cgroup1.NewMemory(root, cgroup1.IgnoreModules("memsw", "kmem", "kmem.tcp"))
		return []cgroup1.Subsystem{memory, cgroup1.NewPids(root), cgroup1.NewCpuacct(root), cpu}, nil
	}))
	if err != nil {
		return evidence.Cgroup{}, err
	}
	// A process left in the root cgroup has no pids files.
	metrics, err := group.Stat(cgroup1.IgnoreNotExist)
	if err != nil {
		return evidence.Cgroup{}, err
	}
	cpuPath, err := path(cgroup1.Cpu)
	if err != nil {
		return evidence.Cgroup{}, err
	}
	return evidence.Cgroup{
		Memory:     limit(metrics.GetMemory().GetUsage().GetLimit()),
		Pids:       limit(metrics.GetPids().GetLimit()),
		CPUQuota:   field(filepath.Join(cpu.Path(cpuPath), "cpu.cfs_quota_us"), 0),
		CPUPeriod:  field(filepath.Join(cpu.Path(cpuPath), "cpu.cfs_period_us"), 0),
		PeakMemory: signed(metrics.GetMemory().GetUsage().GetMax()),
		OOMKills:   signed(metrics.GetMemoryOomControl().GetOomKill()),
		Throttled:  signed(metrics.GetCPU().GetThrottling().GetThrottledPeriods()),
		CPUTime:    time.Duration(signed(metrics.GetCPU().GetUsage().GetTotal())),
	}, nil
}

func readV2(path string) (evidence.Cgroup, error) {
	group, err := cgroup2.Load(path)
	if err != nil {
		return evidence.Cgroup{}, err
	}
	metrics, err := group.StatFiltered(cgroup2.StatPids | cgroup2.StatCPU | cgroup2.StatMemory | cgroup2.StatMemoryEvents)
	if err != nil {
		return evidence.Cgroup{}, err
	}
	cpuMax := filepath.Join(root, path, "cpu.max")
	return evidence.Cgroup{
		Memory:     limit(metrics.GetMemory().GetUsageLimit()),
		Pids:       limit(metrics.GetPids().GetLimit()),
		CPUQuota:   field(cpuMax, 0),
		CPUPeriod:  field(cpuMax, 1),
		PeakMemory: signed(metrics.GetMemory().GetMaxUsage()),
		OOMKills:   signed(metrics.GetMemoryEvents().GetOomKill()),
		Throttled:  signed(metrics.GetCPU().GetNrThrottled()),
		CPUTime:    time.Duration(signed(metrics.GetCPU().GetUsageUsec())) * time.Microsecond,
	}, nil
}

func signed(n uint64) int64 { return int64(min(n, math.MaxInt64)) }

// limit maps the library's spellings of "none", 0 and a huge number, to ours.
func limit(n uint64) int64 {
	if n == 0 || n >= 1<<62 {
		return evidence.Unlimited
	}
	return signed(n)
}

// field reads the CPU quota, for which the library has only a setter.
func field(path string, index int) int64 {
	data, err := os.ReadFile(path)
	fields := strings.Fields(string(data))
	if err != nil || index >= len(fields) {
		return evidence.Unknown
	}
	return evidence.ParseLimit(fields[index])
}
