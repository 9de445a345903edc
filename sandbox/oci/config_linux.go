package oci

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/sandbox"
	"github.com/sandboxrun/sandboxrun/seccomp"
)

// alsoMasked show the host's sound cards, interrupts and power use. They are not
// probed, since older Docker daemons leave them open.
var alsoMasked = []string{"/proc/asound", "/proc/interrupts", "/sys/devices/virtual/powercap"}

// config is a bundle's config.json.
func (m *machine) config(spec *sandbox.Spec, b *bundle, rootfs string) *specs.Spec {
	config := &specs.Spec{
		Version:  "1.0.2", // All that we use is in it, and every runtime takes it.
		Hostname: evidence.Hostname,
		Root:     &specs.Root{Path: rootfs, Readonly: true},
		Process:  process(spec),
		Mounts:   mounts(spec, b.path(homeDir)),
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}, {Type: specs.NetworkNamespace},
				{Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.CgroupNamespace},
			},
			// The guest answers DNS and relays ports 80 and 443 without a capability.
			Sysctl:        map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"},
			CgroupsPath:   m.cgroups.prefix + b.id(),
			Resources:     resources(spec.Limits, m.cgroups.countsSwap),
			Seccomp:       seccomp.Profile(),
			MaskedPaths:   slices.Concat(evidence.MaskedPaths, alsoMasked),
			ReadonlyPaths: slices.DeleteFunc(slices.Clone(evidence.ReadOnlyPaths), func(p string) bool { return p == "/sys" }),
		},
	}
	config.Annotations = map[string]string{"sandboxrun.run": spec.Run}
	if m.subordinate != nil {
		config.Linux.Namespaces = append(config.Linux.Namespaces, specs.LinuxNamespace{Type: specs.UserNamespace})
		config.Linux.UIDMappings = sandboxMappings(spec.UID)
		config.Linux.GIDMappings = sandboxMappings(spec.GID)
	}
	return config
}

func process(spec *sandbox.Spec) *specs.Process {
	p := &specs.Process{
		Args:            spec.Args,
		Cwd:             "/",
		Env:             []string{"PATH=/usr/bin:/bin", "HOME=" + sandbox.Home},
		User:            specs.User{UID: uint32(spec.UID), GID: uint32(spec.GID)},
		Capabilities:    &specs.LinuxCapabilities{},
		NoNewPrivileges: true,
		Rlimits:         []specs.POSIXRlimit{{Type: "RLIMIT_CORE"}, {Type: "RLIMIT_NICE"}, {Type: "RLIMIT_RTPRIO"}},
	}
	// A login's soft limit of 1024 is too few for many builds.
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		most := min(files.Max, 1<<20)
		p.Rlimits = append(p.Rlimits, specs.POSIXRlimit{Type: "RLIMIT_NOFILE", Soft: most, Hard: most})
	}
	// A runner that the OOM killer spares must not pass that on.
	if score, _ := os.ReadFile("/proc/self/oom_score_adj"); strings.HasPrefix(string(score), "-") {
		p.OOMScoreAdj = new(0)
	}
	return p
}

func mounts(spec *sandbox.Spec, home string) []specs.Mount {
	fresh := func(kind, target, options string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: target, Options: strings.Split(options, ",")}
	}
	all := []specs.Mount{
		fresh("proc", "/proc", "nosuid,nodev,noexec"),
		fresh("tmpfs", "/dev", "nosuid,noexec,mode=755,size=65536"),
		fresh("devpts", "/dev/pts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"),
		fresh("tmpfs", "/dev/shm", fmt.Sprint("nosuid,nodev,noexec,mode=1777,size=", spec.Limits.Shm)),
		fresh("mqueue", "/dev/mqueue", "nosuid,nodev,noexec"),
		fresh("sysfs", "/sys", "nosuid,nodev,noexec,ro"),
		fresh("cgroup", "/sys/fs/cgroup", "nosuid,nodev,noexec,ro"),
		fresh("tmpfs", "/tmp", fmt.Sprint("nosuid,nodev,mode=1777,size=", spec.Limits.Tmp)),
	}
	binds := spec.Binds
	if !slices.ContainsFunc(binds, func(b sandbox.Bind) bool { return b.Target == sandbox.Home }) {
		binds = append([]sandbox.Bind{{Source: home, Target: sandbox.Home, Writable: true}}, binds...)
	}
	for _, b := range binds {
		options := []string{"bind", "private", "nosuid", "nodev"}
		if !b.Writable {
			options = append(options, "ro")
		}
		all = append(all, specs.Mount{Type: "bind", Source: b.Source, Destination: b.Target, Options: options})
	}
	return all
}

func resources(limits evidence.Limits, countsSwap bool) *specs.LinuxResources {
	const period = 100_000                                                    // microseconds
	memory := &specs.LinuxMemory{Limit: &limits.Memory, Swap: &limits.Memory} // Swap counts both.
	if !countsSwap {
		memory.Swap = nil
		memory.Swappiness = new(uint64(0))
	}
	return &specs.LinuxResources{
		Memory: memory,
		CPU:    &specs.LinuxCPU{Quota: new(int64(math.Round(limits.CPUs * period))), Period: new(uint64(period))},
		Pids:   &specs.LinuxPids{Limit: &limits.Pids},
		// The runtime then allows null, zero, the terminals and the like.
		Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}},
	}
}
