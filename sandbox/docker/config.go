package docker

import (
	"fmt"
	"math"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/sandbox"
	"github.com/sandboxrun/sandboxrun/seccomp"
)

// request is the body of a call to create a container.
type request struct {
	config *container.Config
	host   *container.HostConfig
}

// newRequest overrides every setting of the image that could change the sandbox.
func (e *Engine) newRequest(spec *sandbox.Spec, image *baseImage) request {
	var blanked []string
	for _, variable := range image.env {
		name, _, _ := strings.Cut(variable, "=")
		blanked = append(blanked, name+"=")
	}
	config := &container.Config{
		Hostname:    evidence.Hostname,
		User:        fmt.Sprintf("%d:%d", spec.UID, spec.GID),
		Entrypoint:  spec.Args,
		Env:         blanked,
		WorkingDir:  "/",
		Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
		Labels:      ownerLabels(),
		// StdinOnce ends the guest's stdin, and so the container, when the runner dies.
		OpenStdin: true, StdinOnce: true, AttachStdin: true, AttachStdout: true, AttachStderr: true,
	}
	config.Labels["sandboxrun.run"] = spec.Run
	limits := spec.Limits
	host := &container.HostConfig{
		Runtime:    e.Runtime,
		AutoRemove: true,
		// Any other driver would store the stream, prompts and all.
		LogConfig: container.LogConfig{Type: "none"},

		NetworkMode: "none",
		DNS:         []string{"127.0.0.1"},
		DNSSearch:   []string{"."},
		ExtraHosts:  []string{evidence.Hostname + ":127.0.0.1"},
		// The guest answers DNS and relays ports 80 and 443 without a capability.
		Sysctls: map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"},

		ReadonlyRootfs: true,
		CapDrop:        []string{"ALL"},
		SecurityOpt:    []string{"no-new-privileges", "seccomp=" + seccomp.DockerJSON()},
		IpcMode:        container.IPCModePrivate,
		CgroupnsMode:   container.CgroupnsModePrivate,
		// With the daemon's userns-remap, files would get an owner of its choosing.
		UsernsMode: "host",
		Init:       new(false),

		Tmpfs:   map[string]string{"/tmp": fmt.Sprintf("rw,exec,nosuid,nodev,mode=1777,size=%d", limits.Tmp)},
		ShmSize: limits.Shm,
		Mounts:  []mount.Mount{{Type: mount.TypeVolume, Target: sandbox.Home}},

		Resources: container.Resources{
			Memory:     limits.Memory,
			MemorySwap: limits.Memory,
			NanoCPUs:   int64(math.Round(limits.CPUs * 1e9)),
			PidsLimit:  new(limits.Pids),
			Ulimits:    []*container.Ulimit{{Name: "core"}, {Name: "nice"}, {Name: "rtprio"}},
		},
	}
	return request{config, host}
}

func bindMounts(binds []sandbox.Bind, propagation mount.Propagation) (mounts []mount.Mount) {
	for _, b := range binds {
		mounts = append(mounts, mount.Mount{
			Type: mount.TypeBind, Source: b.Source, Target: b.Target, ReadOnly: !b.Writable,
			BindOptions: &mount.BindOptions{NonRecursive: true, Propagation: propagation},
		})
	}
	return mounts
}

// engineMounts are the mounts that a daemon adds to container id, as our request makes it.
func engineMounts(id string, podman bool) []evidence.EngineMount {
	mounts := []evidence.EngineMount{{Target: sandbox.Home, Root: `/[0-9a-f]{64}/_data$`, Writable: true}}
	if podman {
		return append(mounts, podmanMounts(id)...)
	}
	for _, name := range []string{"hosts", "hostname", "resolv.conf"} {
		mounts = append(mounts, evidence.EngineMount{Target: "/etc/" + name, Root: "/" + id + "/" + name + "$"})
	}
	return mounts
}
