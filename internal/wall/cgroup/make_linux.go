package cgroup

import (
	"github.com/containerd/cgroups/v3"
	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// Make makes a cgroup with the memory, CPU and process limits of resources. As a
// bundle's cgroupsPath, path is below our own cgroups on v1 and absolute on v2.
func Make(path string, resources *specs.LinuxResources) error {
	if cgroups.Mode() == cgroups.Unified {
		_, err := cgroup2.NewManager(root, path, cgroup2.ToResources(resources))
		return err
	}
	_, err := cgroup1.New(cgroup1.NestedPath(path), resources, cgroup1.WithHierarchy(func() ([]cgroup1.Subsystem, error) {
		return []cgroup1.Subsystem{cgroup1.NewMemory(root), cgroup1.NewCpu(root), cgroup1.NewCpuacct(root), cgroup1.NewPids(root)}, nil
	}))
	return err
}
