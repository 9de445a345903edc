// Package ship takes a copy of the workdir to an engine that cannot mount it,
// holds it to limits.disk there, and brings it back.
package ship

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// Volume is a directory on the engine's machine that outlives the sandbox.
// Whatever comes back from it is untrusted.
type Volume interface {
	// Put unpacks a tar archive in the directory.
	Put(ctx context.Context, archive io.Reader) error
	// Get returns the content of a subdirectory as a tar archive.
	Get(ctx context.Context, name string) (io.ReadCloser, error)
	// Usage returns the disk space that the directory takes.
	Usage() (int64, error)
}

// Copy is what was sent to a volume.
type Copy struct {
	// Binds are those of the spec, each with a source that is relative to the volume.
	Binds []wall.Bind
	// Sent lists the binds whose sources are sent. The Nth has the name N in the volume.
	Sent []wall.Bind

	volume Volume
	spec   *wall.Spec
	// sentBytes is the size of their files, and startUsage the space that those took on arrival.
	sentBytes, startUsage int64
	// collided lists the paths that came back to a name which another spelling had taken.
	collided []string
}

// Plan gives each source of the spec's binds its name in a volume.
func Plan(spec *wall.Spec) *Copy {
	c := &Copy{spec: spec}
	workdir := spec.Binds[0].Source
	names := map[string]string{}
	for _, bind := range spec.Binds {
		if rest, inside := strings.CutPrefix(bind.Source, workdir+"/"); inside {
			names[bind.Source] = path.Join(names[workdir], rest)
		} else if names[bind.Source] == "" {
			names[bind.Source] = strconv.Itoa(len(c.Sent))
			c.Sent = append(c.Sent, bind)
		}
		c.Binds = append(c.Binds, wall.Bind{Source: names[bind.Source], Target: bind.Target, Writable: bind.Writable})
	}
	return c
}

// Send puts the sources of the spec's binds in an empty volume.
func Send(ctx context.Context, volume Volume, spec *wall.Spec) (_ *Copy, err error) {
	c := Plan(spec)
	c.volume = volume
	archive := tarball.Stream(func(w io.Writer) error { return c.Pack(w) })
	defer archive.Close()
	if err := volume.Put(ctx, archive); err != nil {
		return nil, err
	}
	if c.startUsage, err = volume.Usage(); err != nil {
		return nil, err
	}
	return c, nil
}

// Watch returns nil once ended is closed. It returns an error that wraps
// [wall.ErrViolation] before that if the copy outgrows limits.disk or cannot be
// measured. The caller must then end the sandbox.
func (c *Copy) Watch(ended <-chan struct{}) error {
	const shortest = 100 * time.Millisecond
	for pause := shortest; ; {
		select {
		case <-ended:
			return nil // The host measures what comes back.
		case <-time.After(pause):
		}
		start := time.Now()
		usage, err := c.volume.Usage()
		if err == nil {
			err = workspace.OverLimit(usage-c.startUsage, c.spec.Limits.Disk)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", wall.ErrViolation, err)
		}
		pause = max(shortest, 10*time.Since(start))
	}
}

// Fetch replaces the source of each writable bind with what the volume has now.
func (c *Copy) Fetch(ctx context.Context) error {
	return c.FetchWith(func(n int) (io.ReadCloser, error) { return c.volume.Get(ctx, strconv.Itoa(n)) })
}

// FetchWith is Fetch for a copy that was only planned. It asks get for each writable one of Sent, in order.
func (c *Copy) FetchWith(get func(n int) (io.ReadCloser, error)) error {
	for n, bind := range c.Sent {
		if !bind.Writable {
			continue
		}
		archive, err := get(n)
		if err == nil {
			err = c.fetch(archive, bind.Source)
		}
		if errors.Is(err, tarball.ErrTooLarge) {
			return fmt.Errorf("%w: the copy is far past limits.disk, and was not fetched back: %w", wall.ErrViolation, err)
		}
		if err != nil {
			return fmt.Errorf("fetching the copy back from the engine: %w", err)
		}
	}
	if len(c.collided) > 0 {
		return fmt.Errorf("%w: %d path(s), such as %.200q, were made under two spellings that this machine's file system takes "+
			"for one name, and only one of each came back", wall.ErrViolation, len(c.collided), c.collided[0])
	}
	return nil
}

// fetch unpacks beside dir first, so that a broken connection does not look like deleted files.
func (c *Copy) fetch(archive io.ReadCloser, dir string) error {
	defer archive.Close()
	fetched := dir + ".fetched"
	if err := os.Mkdir(fetched, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(fetched)
	if err != nil {
		return err
	}
	defer root.Close()
	// A run that was stopped is somewhat past its limit, and its work is still wanted.
	options := tarball.Options{MaxBytes: c.sentBytes + 2*min(c.spec.Limits.Disk, 1<<60)}
	if os.Geteuid() == 0 {
		options.Owner = &tarball.Owner{UID: c.spec.UID, GID: c.spec.GID}
	}
	if !disk.NamesAreExact(fetched) {
		options.Taken = func(name string) { c.collided = append(c.collided, name) }
	}
	if err := tarball.Unpack(archive, root, options); err != nil {
		return err
	}
	// A runner that is killed meanwhile must not leave half of either tree at dir.
	if err := os.Rename(dir, dir+".sent"); err != nil {
		return err
	}
	if err := os.Rename(fetched, dir); err != nil {
		return err
	}
	return tree.RemoveAll(dir + ".sent")
}
