// Package docker runs sandboxes on a Docker daemon, or on Podman's Docker API.
//
// It is the only package that imports the Docker client.
package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker/client"

	"github.com/sandboxrun/sandboxrun/internal/guest"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Engine is a [sandbox.Engine]. It is safe for concurrent use.
type Engine struct {
	// Runtime names one of the daemon's runtimes. Empty means its default.
	Runtime string

	mu     sync.Mutex
	client *client.Client
	host   sandbox.Host
	info   daemonInfo
	podman *podman // nil for Docker
}

// daemonInfo is what we keep of the daemon's account of itself. The whole of it would make Engine not comparable.
type daemonInfo struct {
	name, rootDir string
	selinux       bool
}

// Host connects to the daemon that DOCKER_HOST names, else to that of the
// current Docker context, else to the default one.
func (e *Engine) Host(ctx context.Context) (sandbox.Host, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.client != nil {
		return e.host, nil
	}
	unknown := sandbox.Host{Engine: "docker"}
	api, err := connect()
	if err != nil {
		return unknown, fmt.Errorf("%w: check DOCKER_HOST and the Docker context", err)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	info, err := api.Info(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return unknown, fmt.Errorf("no Docker daemon answers at %s in time: it is stuck, or busy as when it loads an image. "+
			"Try again, restart it, or use --engine oci", api.DaemonHost())
	}
	if err != nil {
		return unknown, fmt.Errorf("no Docker daemon answers at %s (%w): install and start one (on Debian: apt install docker.io) "+
			"and join the docker group, or set DOCKER_HOST, or use --engine oci", api.DaemonHost(), err)
	}
	runtime := cmp.Or(e.Runtime, info.DefaultRuntime)
	if runtime == evidence.GVisor {
		return unknown, errors.New("gVisor needs settings that a Docker daemon does not pass on: use --engine oci --runtime runsc")
	}
	if _, known := info.Runtimes[e.Runtime]; e.Runtime != "" && !known {
		return unknown, fmt.Errorf("the Docker daemon has no runtime %q: add it to its configuration, or use --engine oci", e.Runtime)
	}
	if info.OSType != "linux" {
		return unknown, fmt.Errorf("the Docker daemon runs %s containers: switch it to Linux containers", info.OSType)
	}
	version := info.ServerVersion
	if slices.Contains(info.SecurityOptions, "name=rootless") && !isPodman(info) {
		return unknown, errors.New("the Docker daemon is rootless, where only a container's root can write your files, " +
			"and a sandbox is never root: use --engine oci, which needs no root either")
	}
	if isPodman(info) {
		version = "podman " + version
		if e.podman, err = newPodman(ctx, api, runtime); err != nil {
			return unknown, err
		}
	}
	e.client = api
	e.info = daemonInfo{
		name: info.Name, rootDir: info.DockerRootDir, selinux: slices.Contains(info.SecurityOptions, "name=selinux"),
	}
	e.host = sandbox.Host{
		Engine:  "docker",
		Version: version,
		Runtime: runtime,
		Arch:    guest.GoArch(info.Architecture),
		CPUs:    float64(info.NCPU),
		Memory:  info.MemTotal,
		Local:   !strings.Contains(info.OperatingSystem, "Docker Desktop") && isLocal(api.DaemonHost(), info),
	}
	return e.host, nil
}

// SeesMounts reports whether the daemon can bind what this process mounts.
func (e *Engine) SeesMounts(ctx context.Context) bool {
	host, err := e.Host(ctx)
	return err == nil && host.Local && e.podman == nil && !e.usesSELinux() && sharesMounts(e.client.DaemonHost())
}

// usesSELinux reports whether containers may open only files that are labelled for them.
func (e *Engine) usesSELinux() bool { return e.info.selinux }

// explain returns the cause of a failed start where the daemon's complaint hides it, and else "".
func (e *Engine) explain(complaint string) string {
	if strings.HasPrefix(e.info.rootDir, "/var/snap/") && strings.Contains(complaint, "operation not permitted") {
		return "\nDocker from the snap cannot start a container under no-new-privileges, which AppArmor denies it: " +
			"install Docker from apt, or use --engine oci"
	}
	return ""
}
