package images

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

// unpack applies an image's layers to dir, which it makes.
func unpack(ctx context.Context, image v1.Image, config *v1.ConfigFile, dir string, say reporter) error {
	if config.OS != "" && (config.OS != "linux" || config.Architecture != runtime.GOARCH) {
		return fmt.Errorf("it is for %q, and this machine needs linux/%s", config.Platform(), runtime.GOARCH)
	}
	layers, err := image.Layers()
	if err != nil {
		return err
	}
	if len(layers) != len(config.RootFS.DiffIDs) {
		return fmt.Errorf("it has %d layers, but its configuration lists %d", len(layers), len(config.RootFS.DiffIDs))
	}
	if err := errors.Join(os.Mkdir(dir, 0o700), os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for i, layer := range layers {
		say.printf("unpacking layer %d of %d", i+1, len(layers))
		if err := applyLayer(ctx, layer, config.RootFS.DiffIDs[i], root); err != nil {
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return nil
}

// applyLayer checks the layer against the configuration, whose digest is the
// cache's key. Otherwise one image could plant its files under another's digest.
func applyLayer(ctx context.Context, layer v1.Layer, want v1.Hash, root *os.Root) error {
	content, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer content.Close()
	hash := sha256.New()
	stream := io.TeeReader(cancellable{ctx, content}, hash)
	if err := tarball.Unpack(stream, root, tarball.Options{Layer: true}); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, stream); err != nil { // Padding follows the last entry.
		return err
	}
	if got := "sha256:" + hex.EncodeToString(hash.Sum(nil)); got != want.String() {
		return fmt.Errorf("its content is %s, but the image's configuration says %s", got, want)
	}
	return nil
}

type cancellable struct {
	ctx context.Context
	io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if c.ctx.Err() != nil {
		return 0, context.Cause(c.ctx)
	}
	return c.Reader.Read(p)
}
