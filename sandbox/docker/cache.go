package docker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// Build gives the daemon the default image, unless it has it. With a base, it
// builds the default image's Dockerfile over that instead, and names the result tag.
func (e *Engine) Build(ctx context.Context, base, tag string, progress func(string)) error {
	if _, err := e.Host(ctx); err != nil {
		return err
	}
	if base != "" {
		return e.buildRecipe(ctx, base, tag, progress)
	}
	_, err := e.findImage(ctx, images.Default, nil, progress)
	return err
}

// Pull has the daemon fetch an image, also if it has one of that name.
func (e *Engine) Pull(ctx context.Context, ref string, progress func(string)) error {
	if _, err := e.Host(ctx); err != nil {
		return err
	}
	return e.pull(ctx, ref, progress)
}

// List returns the images that we gave the daemon, the newest first. Those that
// it pulled are the user's. A size includes the layers that images share.
func (e *Engine) List(ctx context.Context) ([]images.Item, error) {
	if _, err := e.Host(ctx); err != nil {
		return nil, err
	}
	defaultRepository, _, _ := strings.Cut(images.Default, ":")
	var items []images.Item
	for _, repository := range []string{cacheRepository, defaultRepository, images.BuildRepository} {
		found, err := e.client.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(filters.Arg("reference", repository))})
		if err != nil {
			return nil, err
		}
		for _, summary := range found {
			for _, tag := range summary.RepoTags {
				// Podman puts the name of a registry in front.
				if tag = tag[strings.LastIndex(tag, "/")+1:]; strings.HasPrefix(tag, repository+":") {
					created := time.Unix(summary.Created, 0)
					items = append(items, images.Item{
						Kind: "docker", ID: strings.TrimPrefix(summary.ID, "sha256:"), Names: []string{tag},
						Size: summary.Size, Created: created, Used: lastUsed(tag, created), Current: tag == images.Default,
					})
				}
			}
		}
	}
	slices.SortStableFunc(items, func(a, b images.Item) int { return cmp.Compare(b.Created.Unix(), a.Created.Unix()) })
	return items, nil
}

// Prune is [images.Prune] for what List returns. An image that a container uses stays.
func (e *Engine) Prune(ctx context.Context, all bool) (removed []images.Item, err error) {
	return e.PruneSelected(ctx, images.Selection{All: all})
}

// PruneSelected is Prune for what s takes. A dry run also names the images that a container uses.
func (e *Engine) PruneSelected(ctx context.Context, s images.Selection) (removed []images.Item, err error) {
	items, err := e.List(ctx)
	items = slices.DeleteFunc(items, func(item images.Item) bool { return !s.Takes(item) })
	if s.DryRun {
		return items, err
	}
	for _, item := range items {
		switch _, err := e.client.ImageRemove(ctx, item.Names[0], image.RemoveOptions{PruneChildren: true}); {
		case err == nil:
			removed = append(removed, item)
		case !cerrdefs.IsConflict(err) && !cerrdefs.IsNotFound(err):
			return removed, err
		}
	}
	return removed, err
}

// lockPath names the file that the maker of an image locks. Its time is that of
// the image's last use, of which a daemon keeps no record.
func lockPath(tag string) (string, error) {
	locks, err := disk.CacheDir("locks")
	return filepath.Join(locks, fmt.Sprintf("docker-%.8x", sha256.Sum256([]byte(tag)))), err
}

func markUsed(tags ...string) {
	for _, tag := range tags {
		if path, err := lockPath(tag); err == nil {
			_ = os.WriteFile(path, nil, 0o600) // The cache may be read-only.
		}
	}
}

func lastUsed(tag string, created time.Time) time.Time {
	path, _ := lockPath(tag)
	if info, err := os.Stat(path); err == nil {
		return info.ModTime()
	}
	return created
}
