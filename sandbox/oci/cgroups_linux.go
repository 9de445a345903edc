package oci

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/containerd/cgroups/v3"
	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/wall/cgroup"
)

const cgroupRoot = "/sys/fs/cgroup"

// controllers are those that hold a sandbox's limits.
var controllers = []string{"cpu", "memory", "pids"}

// placement says where the cgroups of sandboxes go.
type placement struct {
	// prefix and a sandbox's id make its cgroupsPath.
	prefix string
	// parents are the directories in which the runtime will make its cgroup.
	parents []string
	// slice, if set, is the directory in which the user's systemd makes and removes the cgroup instead.
	slice string
	// countsSwap is false where a limit on swap would be an error.
	countsSwap bool
}

func findPlacement(root bool) (placement, error) {
	legacy, unified, err := cgroups.ParseCgroupFileUnified("/proc/self/cgroup")
	if err != nil {
		return placement{}, fmt.Errorf("%w: limits need a kernel with cgroups", err)
	}
	switch {
	case cgroups.Mode() != cgroups.Unified:
		return belowOwn(legacy, unified, root)
	case root:
		return placement{prefix: "/", parents: []string{cgroupRoot}, countsSwap: true}, nil
	default:
		return delegated(unified)
	}
}

// belowOwn places sandboxes in the runner's own cgroups, which v1 allows. Its
// limits then bind them too.
func belowOwn(legacy map[string]string, unified string, root bool) (placement, error) {
	mounts, err := cgroup.Mounts()
	if err != nil {
		return placement{}, err
	}
	var p placement
	missing := slices.Clone(controllers)
	for _, mount := range mounts {
		own := unified
		held := strings.Split(mount.VFSOptions, ",")
		if i := slices.IndexFunc(held, func(name string) bool { return legacy[name] != "" }); i >= 0 {
			own = legacy[held[i]]
		}
		dir := path.Join(mount.Mountpoint, strings.TrimPrefix(own, mount.Root))
		if !writable(dir) {
			continue
		}
		p.parents = append(p.parents, dir)
		p.countsSwap = p.countsSwap || exists(dir+"/memory.memsw.limit_in_bytes")
		missing = slices.DeleteFunc(missing, func(name string) bool { return slices.Contains(held, name) })
	}
	switch {
	case len(missing) == 0:
		return p, nil
	case root:
		return p, fmt.Errorf("the %s cgroups are missing or read-only, as in a container: "+
			"run it with --privileged, or use --engine docker", strings.Join(missing, ", "))
	default:
		return p, errors.New("this machine has cgroup v1, where only root can set limits: " +
			"use sudo or --engine docker, or boot with systemd.unified_cgroup_hierarchy=1")
	}
}

// delegated finds a cgroup v2 in which a user who is not root may set limits.
func delegated(own string) (placement, error) {
	// To move a process, one must be able to write cgroup.procs in the common
	// ancestor. And a cgroup that holds processes cannot pass on controllers.
	for dir := path.Dir(own); dir != "/" && dir != "."; dir = path.Dir(dir) {
		if writable(cgroupRoot+dir) && writable(cgroupRoot+dir+"/cgroup.procs") && offersControllers(dir) {
			return placement{prefix: dir + "/", parents: []string{cgroupRoot + dir}, countsSwap: true}, nil
		}
	}
	// A login shell's cgroup is root's, but the user's systemd has one to give.
	manager := fmt.Sprintf("/user.slice/user-%[1]d.slice/user@%[1]d.service", os.Geteuid())
	if offersControllers(manager) && exists(os.Getenv("XDG_RUNTIME_DIR")+"/bus") {
		return placement{prefix: "user.slice:sandboxrun:", slice: cgroupRoot + manager + "/user.slice", countsSwap: true}, nil
	}
	return placement{}, errors.New("no cgroup with the cpu, memory and pids controllers is delegated to this user: " +
		"log in with a systemd session (on Debian: apt install dbus-user-session) whose user@.service has " +
		"Delegate=cpu memory pids, or use sudo or --engine docker")
}

func offersControllers(group string) bool {
	text, _ := os.ReadFile(cgroupRoot + group + "/cgroup.controllers")
	offered := strings.Fields(string(text))
	return !slices.ContainsFunc(controllers, func(name string) bool { return !slices.Contains(offered, name) })
}

func writable(name string) bool { return unix.Access(name, unix.W_OK) == nil }
func exists(name string) bool   { return unix.Access(name, unix.F_OK) == nil }
