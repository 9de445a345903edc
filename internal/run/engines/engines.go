// Package engines turns --engine and the flags that go with it into an engine.
package engines

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
	"github.com/sandboxrun/sandboxrun/sandbox/docker"
	"github.com/sandboxrun/sandboxrun/sandbox/kubernetes"
	"github.com/sandboxrun/sandboxrun/sandbox/oci"
)

// Choose returns the named engine, or the default one for "". flag gives a flag's value, or "".
// It contacts nothing: an engine that cannot be used refuses the start. The error is a *policy.Error.
func Choose(name string, flag func(name string) string) (_ sandbox.Engine, err error) {
	runtime := flag("runtime")
	both := &either{docker: &docker.Engine{Runtime: runtime}, oci: &oci.Engine{Runtime: runtime}}
	switch strings.ToLower(name) {
	case "":
	case "docker":
		both.chosen = both.docker
	case "oci":
		both.chosen = both.oci
	case evidence.Kubernetes:
		both.cluster, err = newCluster(flag)
		both.chosen = both.cluster
		return both, err
	default:
		return nil, &policy.Error{Message: fmt.Sprintf("there is no engine %q", name), Fix: "use docker, oci or kubernetes"}
	}
	for _, name := range ClusterFlags {
		if flag(name) != "" {
			return nil, &policy.Error{Message: "--" + name + " is for a cluster", Fix: "add --engine kubernetes, or leave it out"}
		}
	}
	return both, nil
}

// Daemon returns Docker if that is the engine that name stands for, and else
// nil. Unlike a start, it does not ask whether the oci engine could run here.
func Daemon(ctx context.Context, name string) (*docker.Engine, error) {
	if strings.EqualFold(name, evidence.Kubernetes) { // Its images come from our cache.
		return nil, nil
	}
	if _, err := Choose(name, func(string) string { return "" }); err != nil {
		return nil, err
	}
	daemon := &docker.Engine{}
	if strings.EqualFold(name, "docker") || name == "" && answers(ctx, daemon) {
		return daemon, nil
	}
	return nil, nil
}

func answers(ctx context.Context, daemon *docker.Engine) bool {
	_, err := daemon.Host(ctx)
	return err == nil
}

// SeesMounts reports whether the engine could bind what this process mounts.
func SeesMounts(ctx context.Context, engine sandbox.Engine) bool {
	if e, ok := engine.(*either); ok {
		engine, _ = e.choose(ctx) // the start reports that there is none
	}
	if os.Geteuid() != 0 {
		return false
	}
	if daemon, ok := engine.(*docker.Engine); ok {
		return daemon.SeesMounts(ctx)
	}
	_, ok := engine.(*oci.Engine)
	return ok
}

// either is the engine that was named. Otherwise it is Docker where a daemon
// answers and has the runtime, else oci. It settles on one before anything
// starts, so a failed start never tries the other.
type either struct {
	docker, oci sandbox.Engine
	cluster     *kubernetes.Engine

	mu     sync.Mutex
	chosen sandbox.Engine
}

func (e *either) choose(ctx context.Context) (sandbox.Engine, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.chosen != nil {
		return e.chosen, nil
	}
	_, dockerErr := e.docker.Host(ctx)
	if dockerErr == nil {
		e.chosen = e.docker
		return e.chosen, nil
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if _, err := e.oci.Host(ctx); err != nil {
		return nil, fmt.Errorf("neither engine can be used.\ndocker: %w\noci: %w", dockerErr, err)
	}
	e.chosen = e.oci
	return e.chosen, nil
}

func (e *either) Host(ctx context.Context) (sandbox.Host, error) {
	engine, err := e.choose(ctx)
	if err != nil {
		return sandbox.Host{}, err
	}
	return engine.Host(ctx)
}

func (e *either) Start(ctx context.Context, spec *sandbox.Spec) (sandbox.Container, error) {
	engine, err := e.choose(ctx)
	if err != nil {
		return nil, err
	}
	return engine.Start(ctx, spec)
}

// Sweep also covers the engine that was not chosen, which an earlier run may have used.
func (e *either) Sweep(ctx context.Context) error {
	err := e.oci.Sweep(ctx)
	// No daemon is contacted unless it is the chosen one, or may have a sandbox.
	if chosen, _ := e.choose(ctx); chosen == e.docker {
		return errors.Join(err, e.docker.Sweep(ctx))
	}
	if left, dirErr := dockerHasLeftovers(ctx); !left {
		return errors.Join(err, dirErr)
	}
	return errors.Join(err, new(docker.Engine).Sweep(ctx))
}

// dockerHasLeftovers reports whether the Docker engine has a marker that no runner holds.
func dockerHasLeftovers(ctx context.Context) (bool, error) {
	dir, err := disk.StateDir("docker")
	if err != nil {
		return false, err
	}
	turn, err := disk.WaitLock(ctx, dir, nil)
	if err != nil {
		return false, err
	}
	defer turn.Close()
	for marker := range disk.Abandoned(dir, disk.Itself, func(fs.DirEntry) bool { return true }) {
		return true, marker.Close()
	}
	return false, nil
}
