package oci

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/sandbox"
)

// machine is what every start on this machine has in common.
type machine struct {
	host    sandbox.Host
	runtime program
	cgroups placement
	// subordinate is set for a user who is not root.
	subordinate *subordinateIDs
}

// Host finds the runtime, and checks that this user can give a sandbox limits.
func (e *Engine) Host(ctx context.Context) (sandbox.Host, error) {
	m, err := e.inspectMachine(ctx)
	return m.host, err
}

// inspectMachine returns as much as it found out, also with an error.
func (e *Engine) inspectMachine(ctx context.Context) (m *machine, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.machine != nil {
		return e.machine, nil
	}
	m = &machine{host: sandbox.Host{Engine: engineName, Arch: runtime.GOARCH, CPUs: float64(runtime.NumCPU()), Local: true}}
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return m, fmt.Errorf("sysinfo: %w", err)
	}
	m.host.Memory = int64(system.Totalram) * int64(system.Unit)

	if m.runtime, err = findProgram(ctx, e.Runtime); err != nil {
		return m, err
	}
	m.host.Runtime = m.runtime.Name
	m.host.Version = m.runtime.Version
	root := os.Geteuid() == 0
	if m.runtime.isGVisor() && !root {
		return m, errors.New("runsc sets limits only as root: use sudo, or --runtime runc")
	}
	if m.cgroups, err = findPlacement(root); err != nil {
		return m, err
	}
	if !root {
		if m.subordinate, err = findSubordinateIDs(); err != nil {
			return m, err
		}
	}
	e.machine = m
	return m, nil
}

// Start implements [sandbox.Engine].
func (e *Engine) Start(ctx context.Context, spec *sandbox.Spec) (sandbox.Container, error) {
	m, err := e.inspectMachine(ctx)
	if err != nil {
		return nil, err
	}
	if m.subordinate != nil && spec.UID != os.Geteuid() {
		return nil, fmt.Errorf("user %d owns the workdir, and only root can run a sandbox as another user: use --copy", spec.UID)
	}
	image, err := openImage(ctx, spec)
	if err != nil {
		return nil, err
	}
	c := &container{image: image, ended: make(chan struct{})}
	if err := c.start(ctx, m, spec); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}
