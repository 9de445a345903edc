package docker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/workspace/ship"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// shipped is a container whose binds were copied to a volume.
type shipped struct {
	*running
	close func() error
}

func (e *Engine) startShipped(ctx context.Context, spec *sandbox.Spec, image *baseImage) (_ sandbox.Container, err error) {
	store, err := e.newVolume(ctx, spec, image)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("sending the copy to the daemon: %w", err), store.Close())
		}
	}()
	dir, err := store.path(ctx)
	if err != nil {
		return nil, err
	}
	toSend := &wall.Spec{UID: spec.UID, GID: spec.GID, Limits: spec.Limits}
	for _, bind := range spec.Binds {
		toSend.Binds = append(toSend.Binds, wall.Bind(bind))
	}
	copied, err := ship.Send(ctx, store, toSend)
	if err != nil {
		return nil, err
	}
	var binds []sandbox.Bind
	for _, bind := range copied.Binds {
		bind.Source = path.Join(dir, bind.Source)
		binds = append(binds, sandbox.Bind(bind))
	}
	// No propagation is named: in its own directory the daemon insists on rslave.
	c, err := e.launch(ctx, spec, image, e.newRequest(spec, image).with(bindMounts(binds, "")))
	if err != nil {
		return nil, err
	}
	watched := make(chan error, 1)
	go func() {
		violation := copied.Watch(c.waited)
		if violation != nil {
			_ = c.Close() // Its error is the same below.
		}
		watched <- violation
	}()
	return &shipped{running: c, close: sync.OnceValue(func() error {
		if err := c.Close(); err != nil {
			// The volume ends with the runner, so its work is fetched in any case. But the
			// sandbox may still run, and an error that wraps ErrViolation would deny that.
			if fetchErr := copied.Fetch(context.Background()); fetchErr != nil {
				err = errors.Join(err, errors.New(fetchErr.Error()))
			}
			return errors.Join(err, store.Close())
		}
		violation := <-watched
		fetchErr := copied.Fetch(context.Background())
		return errors.Join(violation, fetchErr, store.Close())
	})}, nil
}

func (s *shipped) Close() error { return s.close() }

func (s *shipped) Inspect(ctx context.Context) (evidence.Facts, error) {
	facts, err := s.running.Inspect(ctx)
	facts.Shipped = true
	return facts, err
}

// volume is a [ship.Volume]: the HOME of a second container, which only measures
// it until its stdin ends. So the volume outlives the sandbox, and still goes
// away with a runner that is killed.
type volume struct {
	*running
	answers *bufio.Reader
}

func (e *Engine) newVolume(ctx context.Context, spec *sandbox.Spec, image *baseImage) (*volume, error) {
	r := e.newRequest(spec, image)
	r.config.Entrypoint = []string{sandbox.Guest, "disk-usage", sandbox.Home}
	c, err := e.launch(ctx, spec, image, r)
	if err != nil {
		return nil, err
	}
	return &volume{running: c, answers: bufio.NewReader(c)}, nil
}

// path returns the volume's place on the daemon's machine.
func (v *volume) path(ctx context.Context) (string, error) {
	state, err := v.engine.client.ContainerInspect(ctx, v.id)
	if err != nil {
		return "", err
	}
	for _, m := range state.Mounts {
		if m.Destination == sandbox.Home && m.Source != "" {
			return m.Source, nil
		}
	}
	return "", errors.New("the daemon did not say where the volume is")
}

func (v *volume) Put(ctx context.Context, archive io.Reader) error {
	return v.engine.client.CopyToContainer(ctx, v.id, sandbox.Home, archive, container.CopyToContainerOptions{})
}

func (v *volume) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	archive, _, err := v.engine.client.CopyFromContainer(ctx, v.id, path.Join(sandbox.Home, name)+"/.")
	return archive, err
}

func (v *volume) Usage() (size int64, err error) {
	timeout := time.AfterFunc(5*time.Minute, func() { _ = v.Close() })
	defer timeout.Stop()
	_, err = fmt.Fprintln(v)
	if err == nil {
		_, err = fmt.Fscanln(v.answers, &size)
	}
	if err != nil {
		stderr := v.stderr.String()
		return 0, fmt.Errorf("limits.disk cannot be checked on the daemon's machine: %w %s%s", err, stderr, v.engine.explain(stderr))
	}
	return size, nil
}
