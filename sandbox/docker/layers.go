package docker

import (
	"context"
	"crypto/sha256"
	"fmt"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

// cacheRepository holds the images that we derive. Our files are part of the
// image, rather than mounted, so that nothing but the workdir comes from the
// host, and a remote daemon works the same.
const cacheRepository = "sandboxrun-cache"

// layerTags names the image that results from each layer in turn.
func layerTags(base *baseImage, layers []layer.Layer) (tags []string, err error) {
	key := base.id
	for _, l := range layers {
		if key, err = l.Key(key); err != nil {
			return nil, err
		}
		tags = append(tags, cacheRepository+":"+key)
	}
	return tags, nil
}

func (e *Engine) addLayers(
	ctx context.Context, base *baseImage, layers []layer.Layer, tags []string, progress func(string),
) error {
	parent := base.id
	// Nothing in a request can undo an image's VOLUME, which would be one more
	// writable mount. Exporting its files leaves all of its settings behind.
	if base.hasVolumes {
		parent = fmt.Sprintf("%s:flat-%.16x", cacheRepository, sha256.Sum256([]byte(base.id)))
		if err := e.once(ctx, parent, func() error {
			progress("copying the image without its volumes, once")
			return e.flatten(ctx, base.id, parent)
		}); err != nil {
			return err
		}
	}
	for i, l := range layers {
		if err := e.once(ctx, tags[i], func() error {
			if _, isTree := l.Tree(); isTree {
				progress("adding the packages to the image, once")
			} else if i == len(layers)-2 {
				progress("adding sandboxrun's programs to the image, once")
			}
			return e.commit(ctx, parent, l, tags[i])
		}); err != nil {
			return err
		}
		parent = tags[i]
	}
	return nil
}

// once makes the image with this tag unless it exists. Runs that need it at the
// same time wait for the first.
func (e *Engine) once(ctx context.Context, tag string, build func() error) error {
	path, err := lockPath(tag)
	if err != nil {
		return err
	}
	lock, err := disk.WaitLock(ctx, path, nil)
	if err != nil {
		return err
	}
	defer lock.Close()
	if _, err := e.client.ImageInspect(ctx, tag); !cerrdefs.IsNotFound(err) {
		return err
	}
	return build()
}

// withScratch calls use with a container of the image, which never starts.
func (e *Engine) withScratch(ctx context.Context, image string, use func(id string) error) error {
	created, err := e.client.ContainerCreate(context.WithoutCancel(ctx),
		&container.Config{Image: image, Entrypoint: []string{"/nonexistent"}, WorkingDir: "/", User: "0:0", Labels: ownerLabels()},
		&container.HostConfig{NetworkMode: "none", UsernsMode: "host"}, nil, nil, "")
	if err != nil {
		return err
	}
	defer func() { _ = forceRemove(e.client, created.ID) }()
	return use(created.ID)
}

func (e *Engine) flatten(ctx context.Context, image, tag string) error {
	return e.withScratch(ctx, image, func(id string) error {
		files, err := e.client.ContainerExport(ctx, id)
		if err != nil {
			return err
		}
		defer files.Close()
		return e.importTar(ctx, files, tag)
	})
}

func (e *Engine) commit(ctx context.Context, parent string, l layer.Layer, tag string) error {
	return e.withScratch(ctx, parent, func(id string) error {
		archive := tarball.Stream(l.WriteTar)
		defer archive.Close()
		options := container.CopyToContainerOptions{AllowOverwriteDirWithFile: true}
		if err := e.client.CopyToContainer(ctx, id, "/", archive, options); err != nil {
			return err
		}
		// Blanked, or Sweep would take a user's container of this image for ours.
		unowned := &container.Config{Labels: map[string]string{ownerLabel: ""}}
		_, err := e.client.ContainerCommit(ctx, id, container.CommitOptions{Reference: tag, Config: unowned})
		return err
	})
}
