// Package engines turns the --engine and --runtime flags into an engine.
package engines

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
	"github.com/sandboxrun/sandboxrun/sandbox/docker"
	"github.com/sandboxrun/sandboxrun/sandbox/oci"
)

// Choose returns the named engine, or the default one for "". It contacts
// nothing: an engine that cannot be used refuses the start. The error is a
// *policy.Error.
func Choose(name, runtime string) (sandbox.Engine, error) {
	withDaemon, without := &docker.Engine{Runtime: runtime}, &oci.Engine{Runtime: runtime}
	switch strings.ToLower(name) {
	case "":
		return &either{docker: withDaemon, oci: without}, nil
	case "docker":
		return withDaemon, nil
	case "oci":
		return without, nil
	}
	return nil, &policy.Error{Message: fmt.Sprintf("there is no engine %q", name), Fix: "use docker or oci"}
}

// Daemon returns Docker if that is the engine that name stands for, and else
// nil. Unlike a start, it does not ask whether the oci engine could run here.
func Daemon(ctx context.Context, name string) (*docker.Engine, error) {
	engine, err := Choose(name, "")
	if both, ok := engine.(*either); ok {
		if _, err := both.docker.Host(ctx); err == nil {
			engine = both.docker
		}
	}
	daemon, _ := engine.(*docker.Engine)
	return daemon, err
}

// either is Docker where a daemon answers and has the runtime, else oci. It
// settles on one before anything starts, so a failed start never tries the other.
type either struct {
	docker, oci sandbox.Engine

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

func (e *either) Sweep(ctx context.Context) error {
	engine, err := e.choose(ctx)
	if err != nil {
		return err
	}
	return engine.Sweep(ctx)
}
