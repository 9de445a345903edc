package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"sync"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// running is a [sandbox.Container].
type running struct {
	engine   *Engine
	id       string
	warnings []string
	image    *baseImage
	marker   *disk.Lock

	attached types.HijackedResponse
	stdout   *io.PipeReader
	stderr   *text.Head
	started  bool

	// waited is closed when the daemon has said that the container is gone or,
	// with waitErr, when it can no longer say.
	waited  chan struct{}
	code    int
	waitErr error

	close func() error
}

func newRunning(e *Engine, created container.CreateResponse, image *baseImage, marker *disk.Lock) *running {
	c := &running{
		engine: e, id: created.ID, warnings: created.Warnings, image: image, marker: marker,
		stderr: text.NewHead(1000), waited: make(chan struct{}),
	}
	c.close = sync.OnceValue(func() error {
		if err := c.remove(); err != nil {
			return errors.Join(err, c.marker.Close()) // The marker stays, for the next sweep.
		}
		_ = removeMarker(c.marker) // The container is gone, and the next sweep tries again.
		return nil
	})
	return c
}

func (c *running) start(ctx context.Context) (err error) {
	streams := container.AttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true}
	c.attached, err = c.engine.client.ContainerAttach(ctx, c.id, streams)
	if err != nil && c.engine.podman != nil {
		// It runs the runtime at the attach, but gives the reason for a failure only at a start.
		return cmp.Or(c.engine.client.ContainerStart(ctx, c.id, container.StartOptions{}), err)
	}
	if err != nil {
		return err
	}
	var demuxed *io.PipeWriter
	c.stdout, demuxed = io.Pipe()
	go func() {
		_, err := stdcopy.StdCopy(demuxed, c.stderr, c.attached.Reader)
		demuxed.CloseWithError(err)
	}()

	exited, failed := c.engine.client.ContainerWait(context.WithoutCancel(ctx), c.id, container.WaitConditionRemoved)
	go func() {
		defer close(c.waited)
		select {
		case exit := <-exited:
			c.code = int(exit.StatusCode)
			if exit.Error != nil && exit.Error.Message != "" {
				c.waitErr = errors.New(exit.Error.Message)
			}
		case c.waitErr = <-failed:
		}
	}()
	err = c.engine.client.ContainerStart(context.WithoutCancel(ctx), c.id, container.StartOptions{})
	c.started = err == nil
	return err
}

func (c *running) Read(p []byte) (int, error)  { return c.stdout.Read(p) }
func (c *running) Write(p []byte) (int, error) { return c.attached.Conn.Write(p) }
func (c *running) Close() error                { return c.close() }

// remove ends the guest's stdin, which is the quickest way to have the daemon
// remove the container, and uses force if that does not work.
func (c *running) remove() error {
	if c.attached.Conn != nil {
		c.attached.Close()
		_ = c.stdout.Close()
	}
	if c.started {
		select {
		case <-c.waited:
			if c.waitErr == nil {
				return nil
			}
		case <-time.After(time.Second):
		}
	}
	return forceRemove(c.engine.client, c.id)
}

func forceRemove(api *client.Client, id string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	for {
		err := api.ContainerRemove(ctx, id, container.RemoveOptions{Force: true, RemoveVolumes: true})
		if err == nil || cerrdefs.IsNotFound(err) {
			return nil
		}
		// A conflict means that the daemon is at it already.
		if !cerrdefs.IsConflict(err) {
			return fmt.Errorf("container %.12s could not be removed: %w", id, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// Wait fails if the daemon was lost, since the container may have outlived it.
func (c *running) Wait(ctx context.Context) (sandbox.Exit, error) {
	select {
	case <-ctx.Done():
		return sandbox.Exit{}, ctx.Err()
	case <-c.waited:
	}
	const killed = 137
	stderr := c.stderr.String()
	return sandbox.Exit{
		Code: c.code, Stderr: stderr + c.engine.explain(stderr), OutOfMemory: c.code == killed && c.sawOOM(ctx),
	}, c.waitErr
}

// sawOOM asks the daemon's log of events, which outlives the container.
func (c *running) sawOOM(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	seen, ended := c.engine.client.Events(ctx, events.ListOptions{
		Since: "1", Until: strconv.FormatInt(time.Now().Unix()+1, 10),
		Filters: filters.NewArgs(filters.Arg("container", c.id), filters.Arg("event", string(events.ActionOOM))),
	})
	select {
	case <-seen:
		return true
	case <-ended:
		return false
	}
}

// dropsLimit leaves out the warning about swap, which does no harm on a machine without any.
var dropsLimit = regexp.MustCompile(`(?i)discarded|support (CPU|memory limit)`)

func (c *running) Inspect(ctx context.Context) (evidence.Facts, error) {
	logged := make(chan bool, 1)
	go func() { logged <- c.isLogged(ctx) }()
	state, err := c.engine.client.ContainerInspect(ctx, c.id)
	if err != nil {
		return evidence.Facts{}, err
	}
	if state.ContainerJSONBase == nil || state.State == nil || state.HostConfig == nil || state.Config == nil {
		return evidence.Facts{}, errors.New("the daemon's account of the container is incomplete")
	}
	facts := evidence.Facts{
		ImageDigest: c.image.id, ImageEnv: c.image.env, PID: state.State.Pid, Mounts: engineMounts(c.id, c.engine.podman != nil),
	}
	// Docker drops what the kernel lacks with only a warning. The probes read
	// each limit back, and a warning about one of ours adds the cause.
	for _, warning := range c.warnings {
		if dropsLimit.MatchString(warning) {
			facts.Problems = append(facts.Problems, warning)
		}
	}
	// Podman always ends stdin with the first client, and does not say so.
	if !state.HostConfig.AutoRemove || !state.Config.StdinOnce && c.engine.podman == nil {
		facts.Problems = append(facts.Problems, "the container would outlive its runner")
	}
	if <-logged || state.HostConfig.LogConfig.Type != "none" {
		facts.Problems = append(facts.Problems, "the daemon stores the container's stream in a log")
	}
	return facts, nil
}

// isLogged tries to read back the guest's first line.
func (c *running) isLogged(ctx context.Context) bool {
	log, err := c.engine.client.ContainerLogs(ctx, c.id, container.LogsOptions{ShowStdout: true})
	if err != nil {
		return false
	}
	defer log.Close()
	n, _ := stdcopy.StdCopy(io.Discard, io.Discard, io.LimitReader(log, 1<<20))
	return n > 0
}
