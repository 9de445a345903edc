package oci

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/wall/cgroup"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

const exitKilled = 128 + int(syscall.SIGKILL)

// container is a "run" of the runtime, whose stdio are the guest's.
type container struct {
	image  *images.Image
	bundle *bundle

	runtime       *exec.Cmd // nil until it has started
	stdin, stdout *os.File
	reader        *bufio.Reader
	stderr        *text.Head
	ended         chan struct{} // closed once the runtime has exited

	guest  *os.Process // nil until it has spoken
	cgroup *cgroup.Group
	killed atomic.Bool // by us

	closeOnce sync.Once
	closeErr  error
	exit      sandbox.Exit
	exitOnce  sync.Once
}

func (c *container) start(ctx context.Context, m *machine, spec *sandbox.Spec) error {
	root, err := rootfs(ctx, c.image, spec.Layers)
	if err != nil {
		return err
	}
	if c.bundle, err = newBundle(); err != nil {
		return err
	}
	if err := m.fill(c.bundle, spec, root); err != nil {
		return err
	}
	if err := c.run(m); err != nil {
		return err
	}
	return c.awaitGuest(ctx, m.runtime)
}

// fill writes the bundle's files.
func (m *machine) fill(b *bundle, spec *sandbox.Spec, root string) error {
	b.undo = undo{
		Version: 1, Owned: true, Runtime: []string{m.runtime.Path, "--root", b.path(stateDir)}, CgroupParents: m.cgroups.parents,
	}
	if m.cgroups.slice != "" {
		b.undo.Scope = m.cgroups.slice + "/sandboxrun-" + b.id() + ".scope"
		b.undo.Runtime = append(b.undo.Runtime, "--systemd-cgroup")
	}
	config := m.config(spec, b, root)
	if m.runtime.isGVisor() {
		b.undo.Runtime = append(b.undo.Runtime, gVisorFlags...)
		adaptToGVisor(config)
	}
	err := errors.Join(writeJSON(b.path(undoFile), b.undo), writeJSON(b.path(configFile), config), os.Mkdir(b.path(homeDir), 0o700))
	if err == nil && m.subordinate == nil {
		err = os.Chown(b.path(homeDir), spec.UID, spec.GID)
	}
	if err == nil && m.runtime.isGVisor() {
		// runsc has no --keep, but it leaves a cgroup that it did not make.
		err = cgroup.Make(config.Linux.CgroupsPath, config.Linux.Resources)
	}
	return err
}

// run starts the runtime. If the runner dies, the guest's stdin ends and it exits.
func (c *container) run(m *machine) error {
	args := []string{"run", "--pid-file", c.bundle.path(pidFile)}
	if m.runtime.Name == "runc" && m.cgroups.slice == "" {
		args = append(args, "--keep") // The cgroup stays, to tell why the guest died.
	}
	cmd := c.bundle.command(context.Background(), append(args, c.bundle.id())...)
	relaxUmask(cmd)

	pipe := os.Pipe
	if m.runtime.isGVisor() {
		pipe = socketPipe
	}
	guestIn, stdin, err := pipe()
	if err != nil {
		return err
	}
	defer guestIn.Close()
	c.stdin = stdin
	stdout, guestOut, err := pipe()
	if err != nil {
		return err
	}
	defer guestOut.Close()
	c.stdout = stdout
	c.reader = bufio.NewReader(stdout)
	c.stderr = text.NewHead(4000)
	cmd.Stdin = guestIn
	cmd.Stdout = guestOut
	cmd.Stderr = c.stderr
	cmd.ExtraFiles = []*os.File{c.bundle.inUse.File()}
	cmd.WaitDelay = time.Second // for stderr, should the guest outlive the runtime

	start := (*exec.Cmd).Start
	switch {
	case m.subordinate != nil:
		start = m.subordinate.start
	case m.runtime.isGVisor():
		start = startTied
	}
	started := make(chan error)
	go func() {
		err := start(cmd)
		started <- err
		if err == nil {
			_ = cmd.Wait()
			close(c.ended)
		}
	}()
	if err = <-started; err == nil {
		c.runtime = cmd
	}
	return err
}

// awaitGuest returns once the guest has spoken and its process is known.
func (c *container) awaitGuest(ctx context.Context, p program) error {
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { c.stdout.Close() })
	defer stop()
	_, _ = c.reader.Peek(1)

	// runc writes the file only after it has let the guest run.
	for {
		text, _ := os.ReadFile(c.bundle.path(pidFile))
		if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && pid > 0 && c.reader.Buffered() > 0 {
			c.guest, _ = os.FindProcess(pid) // A pidfd, so it never names a later process.
			c.cgroup, _ = cgroup.Of(pid)
			return nil
		}
		select {
		case <-c.ended:
			complaint := strings.TrimSpace(c.stderr.String())
			return fmt.Errorf("%s did not start the sandbox (%s): %s: %s", p.Name, c.runtime.ProcessState, complaint, explain(complaint))
		case <-ctx.Done():
			return fmt.Errorf("%s did not start the sandbox: %w", p.Name, context.Cause(ctx))
		case <-time.After(500 * time.Microsecond):
		}
	}
}

func (c *container) Read(p []byte) (int, error)  { return c.reader.Read(p) }
func (c *container) Write(p []byte) (int, error) { return c.stdin.Write(p) }

func (c *container) Inspect(context.Context) (evidence.Facts, error) {
	home := evidence.EngineMount{Target: sandbox.Home, Root: regexp.QuoteMeta("/"+c.bundle.id()+"/"+homeDir) + "$", Writable: true}
	return evidence.Facts{
		ImageDigest: c.image.Digest,
		ImageEnv:    c.image.Env,
		PID:         c.guest.Pid,
		Mounts:      []evidence.EngineMount{home},
	}, nil
}

func (c *container) Wait(ctx context.Context) (sandbox.Exit, error) {
	select {
	case <-c.ended:
	case <-ctx.Done():
		return sandbox.Exit{}, context.Cause(ctx)
	}
	for c.bundle.hasProcesses() {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return sandbox.Exit{}, fmt.Errorf("the runtime has exited, and the sandbox has not: %w", context.Cause(ctx))
		}
	}
	c.exitOnce.Do(c.noteExit)
	return c.exit, nil
}

// noteExit must run before the cgroup is removed.
func (c *container) noteExit() {
	c.exit = sandbox.Exit{Code: c.runtime.ProcessState.ExitCode(), Stderr: c.stderr.String()}
	if c.cgroup != nil {
		if used, err := c.cgroup.Read(); err == nil {
			c.exit.OutOfMemory = used.OOMKills > 0
			return
		}
	}
	// The cgroup has gone with the guest. Nothing inside can kill PID 1.
	c.exit.OutOfMemory = c.exit.Code == exitKilled && !c.killed.Load()
}

func (c *container) Close() error {
	c.closeOnce.Do(func() {
		if c.runtime != nil {
			c.kill()
			c.exitOnce.Do(c.noteExit)
		}
		c.closePipes()
		if c.bundle != nil {
			c.closeErr = c.bundle.remove()
		}
		c.image.Close()
	})
	return c.closeErr
}

func (c *container) closePipes() {
	_ = c.stdin.Close()
	_ = c.stdout.Close()
}

// kill returns when the runtime has exited. The kernel lets that see the end of
// PID 1 only once every other process of the sandbox is gone.
func (c *container) kill() {
	grace := time.Second // for a runtime that is still starting
	if c.guest != nil {
		c.killed.Store(c.guest.Kill() == nil)
		grace = runtimeTimeout
	}
	c.closePipes()
	select {
	case <-c.ended:
	case <-time.After(grace):
		_ = c.runtime.Process.Kill()
		<-c.ended
	}
	if !c.runtime.ProcessState.Exited() {
		c.bundle.forceDelete()
	}
}
