package images

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

const (
	rootfsKind = "rootfs" // one entry for each digest
	rootfsDir  = "rootfs"
	namesKind  = "names" // one nameRecord for each source
)

// An Image is unpacked in the cache, and safe from Prune until it is closed.
type Image struct {
	// Dir is its root filesystem, which concurrent runs share: do not write to it.
	// It holds no device and no setuid file, and all of it belongs to our user.
	Dir string
	// Digest is that of its configuration, which Docker calls the image's id.
	Digest string
	// Env is the environment that its configuration asks for.
	Env []string

	use *disk.Lock
}

// Close lets Prune remove the image.
func (i *Image) Close() error { return i.use.Close() }

// Open returns an image, unpacked. ref is empty or Default for the default image,
// "rootfs:" and the path of a directory or a tar, or a name in a registry.
// A name that is cached is not looked up again; a path is read again when its
// files have changed.
func Open(ctx context.Context, ref string, progress func(string)) (*Image, error) {
	src, err := sourceOf(ref)
	if err != nil {
		return nil, err
	}
	if image, err := src.cached(ctx); err == nil {
		return image, nil
	}
	return src.fetch(ctx, progress)
}

// A source is where an image comes from.
type source struct {
	name  string // as the user wrote it
	key   string // the same for every spelling
	stamp string // changes with the content, for a path
	load  func(context.Context, reporter) (v1.Image, error)
}

// A nameRecord says which image a source gave last.
type nameRecord struct {
	Version int      `json:"version"`
	Name    string   `json:"name"`
	Stamp   string   `json:"stamp,omitempty"`
	Digest  v1.Hash  `json:"digest"`
	Env     []string `json:"env,omitempty"`
}

func sourceOf(ref string) (source, error) {
	if path, ok := strings.CutPrefix(ref, "rootfs:"); ok {
		return pathSource(path)
	}
	if ref != "" && ref != Default {
		return registrySource(ref)
	}
	return source{name: Default, key: Default, load: func(ctx context.Context, say reporter) (v1.Image, error) {
		path, err := BuildRootfs(ctx, say)
		if err != nil {
			return nil, err
		}
		return tarImage(path)
	}}, nil
}

func pathSource(path string) (source, error) {
	found, err := tarball.Locate(path)
	if err != nil {
		return source{}, fmt.Errorf("image rootfs:%s: %w: name a directory or a tar that holds a root filesystem", path, err)
	}
	load := tarImage
	if found.IsDir {
		load = directoryImage
	}
	return source{
		name:  "rootfs:" + found.Path,
		key:   "rootfs:" + found.Path,
		stamp: found.Stamp,
		load:  func(context.Context, reporter) (v1.Image, error) { return load(found.Path) },
	}, nil
}

func (s source) recordPath() (string, error) {
	dir, err := disk.CacheDir(namesKind, cacheVersion)
	return filepath.Join(dir, fmt.Sprintf("%x.json", sha256.Sum256([]byte(s.key)))), err
}

func (s source) record() (record nameRecord, err error) {
	path, err := s.recordPath()
	if err == nil {
		err = readJSON(path, &record)
	}
	return record, err
}

func (s source) remember(record nameRecord) error {
	path, err := s.recordPath()
	if err != nil {
		return err
	}
	return writeJSON(path, record)
}

var errNotCached = errors.New("not cached")

func (s source) cached(ctx context.Context) (*Image, error) {
	record, err := s.record()
	if err != nil || record.Stamp != s.stamp {
		return nil, errNotCached
	}
	return record.open(ctx, nil, func(string) error { return errNotCached })
}

func (s source) fetch(ctx context.Context, say reporter) (*Image, error) {
	loaded, err := s.load(ctx, say)
	if err != nil {
		return nil, fmt.Errorf("image %s: %w", s.name, err)
	}
	config, configErr := loaded.ConfigFile()
	digest, digestErr := loaded.ConfigName()
	if err := errors.Join(configErr, digestErr); err != nil {
		return nil, fmt.Errorf("image %s: %w", s.name, err)
	}
	record := nameRecord{Version: 1, Name: s.name, Stamp: s.stamp, Digest: digest, Env: config.Config.Env}
	image, err := record.open(ctx, say, func(dir string) error {
		return unpack(ctx, loaded, config, filepath.Join(dir, rootfsDir), say)
	})
	if err != nil {
		return nil, err
	}
	if err := s.remember(record); err != nil {
		image.Close()
		return nil, err
	}
	return image, nil
}

// open marks the record's image as in use, and has fill make it if it is missing.
func (r nameRecord) open(ctx context.Context, say reporter, fill func(dir string) error) (*Image, error) {
	e, err := newEntry(rootfsKind, r.Digest.Hex, "image "+r.Name)
	if err != nil {
		return nil, err
	}
	image := &Image{Digest: r.Digest.String(), Env: r.Env}
	if image.use, err = disk.ShareLock(ctx, e.useLock()); err == nil {
		image.Dir, err = e.ensure(ctx, rootfsDir, say, fill)
	}
	if err != nil {
		image.Close()
		return nil, err
	}
	return image, nil
}
