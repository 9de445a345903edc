package docker

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Start implements [sandbox.Engine].
func (e *Engine) Start(ctx context.Context, spec *sandbox.Spec) (sandbox.Container, error) {
	if _, err := e.Host(ctx); err != nil {
		return nil, err
	}
	image, err := e.findImage(ctx, spec.Image, spec.Build, spec.Progress)
	if err != nil {
		return nil, err
	}
	if spec.Copy && e.usesSELinux() {
		// The daemon labels its volumes. We relabel no file: some of the binds are the user's.
		spec.Progress("the daemon uses SELinux: sending it the copy")
		return e.startShipped(ctx, spec, image)
	}
	if spec.Copy && !disk.NamesAreExact(spec.Binds[0].Source) {
		spec.Progress("this machine's file system takes several spellings for one name: sending the daemon the copy")
		return e.startShipped(ctx, spec, image)
	}
	c, err := e.launch(ctx, spec, image, e.newRequest(spec, image).with(bindMounts(spec.Binds, mount.PropagationPrivate)))
	switch {
	case err == nil:
		return c, nil
	case !missingSource.MatchString(err.Error()):
		return nil, err
	case !spec.Copy:
		return nil, fmt.Errorf("the daemon cannot see the workdir, as happens when it is remote or a sibling (%w): use --copy", err)
	}
	// A copy's name is unique, so no other directory there can pass for it.
	spec.Progress("the daemon cannot see this machine's files: sending it the copy")
	return e.startShipped(ctx, spec, image)
}

// missingSource matches how Docker, Docker Desktop and Podman refuse a bind that they cannot see.
var missingSource = regexp.MustCompile(`bind source path does not exist|is not shared from the host|statfs .*: no such file`)

func (r request) with(mounts []mount.Mount) request {
	if slices.ContainsFunc(mounts, func(m mount.Mount) bool { return m.Target == sandbox.Home }) {
		r.host.Mounts = nil // the volume for HOME
	}
	r.host.Mounts = slices.Concat(r.host.Mounts, mounts)
	return r
}

// launch creates a container, attaches to it and starts it.
func (e *Engine) launch(ctx context.Context, spec *sandbox.Spec, image *baseImage, r request) (*running, error) {
	marker, err := e.newMarker()
	if err != nil {
		return nil, err
	}
	r.config.Labels[markerLabel] = filepath.Base(marker.Path)
	created, err := e.createWithLayers(ctx, spec, image, r)
	if err != nil {
		return nil, errors.Join(err, removeMarker(marker))
	}
	c := newRunning(e, created, image, marker)
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("the daemon did not start the container: %w%s", err, e.explain(err.Error())), c.Close())
	}
	return c, nil
}

// createWithLayers creates a container from the image with the spec's layers on top.
func (e *Engine) createWithLayers(
	ctx context.Context, spec *sandbox.Spec, image *baseImage, r request,
) (created container.CreateResponse, err error) {
	layers := slices.Clone(spec.Layers)
	if e.podman != nil {
		last := len(layers) - 1
		layers[last] = slices.Concat(layers[last], podmanFiles)
	}
	tags, err := layerTags(image, layers)
	if err != nil {
		return created, err
	}
	markUsed(tags...)
	r.config.Image = tags[len(tags)-1]
	created, err = e.create(ctx, r)
	if cerrdefs.IsNotFound(err) {
		if err := e.addLayers(ctx, image, layers, tags, spec.Progress); err != nil {
			return created, fmt.Errorf("adding the guest to image %s: %w", spec.Image, err)
		}
		created, err = e.create(ctx, r)
	}
	if err != nil {
		return created, fmt.Errorf("the daemon did not create the container: %w", err)
	}
	return created, nil
}

// create is not cancelled with ctx: we must learn the id of whatever the daemon makes.
func (e *Engine) create(ctx context.Context, r request) (container.CreateResponse, error) {
	ctx = context.WithoutCancel(ctx)
	if e.podman != nil {
		return e.podman.create(ctx, r)
	}
	return e.client.ContainerCreate(ctx, r.config, r.host, nil, nil, "")
}
