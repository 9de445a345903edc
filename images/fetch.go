package images

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	imagetar "github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
	"github.com/sandboxrun/sandboxrun/internal/egress/hostnet"
	"github.com/sandboxrun/sandboxrun/internal/text"
)

// Pull fetches an image from its registry, with Docker's stored logins, and
// unpacks it. Unlike Open it asks the registry again for a tag that is cached.
func Pull(ctx context.Context, ref string, progress func(string)) (*Image, error) {
	src, err := registrySource(ref)
	if err != nil {
		return nil, err
	}
	return src.fetch(ctx, progress)
}

// Import unpacks the image in an archive from "docker save". It returns the
// image's tags, under which Open then finds it.
func Import(ctx context.Context, path string, progress func(string)) ([]string, error) {
	opener := func() (io.ReadCloser, error) { return os.Open(path) }
	manifest, err := imagetar.LoadManifest(opener)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w: give an uncompressed archive from `docker save IMAGE`", path, err)
	}
	var tags []string
	for _, described := range manifest {
		for _, text := range described.RepoTags {
			tag, err := name.NewTag(text)
			if err != nil {
				return tags, fmt.Errorf("read %s: %w", path, err)
			}
			src := source{name: text, key: tag.Name()}
			src.load = func(context.Context, reporter) (v1.Image, error) { return imagetar.Image(opener, &tag) }
			image, err := src.fetch(ctx, progress)
			if err != nil {
				return tags, err
			}
			image.Close()
			tags = append(tags, text)
		}
	}
	if len(tags) == 0 {
		return nil, fmt.Errorf("no image in %s has a tag: save it by name, not by id", path)
	}
	return tags, nil
}

func registrySource(ref string) (source, error) {
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return source{}, fmt.Errorf("%w: write an image as NAME:TAG, NAME@DIGEST or rootfs:PATH", err)
	}
	load := func(ctx context.Context, say reporter) (v1.Image, error) {
		say.printf("pulling %s", ref)
		image, err := remote.Image(parsed,
			remote.WithContext(ctx),
			remote.WithAuthFromKeychain(authn.DefaultKeychain),
			remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
		if err != nil {
			return nil, fmt.Errorf("%s: %s", text.Line(err.Error()), pullAdvice(err))
		}
		return image, nil
	}
	return source{name: ref, key: parsed.Name(), load: load}, nil
}

func pullAdvice(err error) string {
	const local = "for a local image, `docker save` it and run `sandboxrun image import`"
	answer, ok := errors.AsType[*transport.Error](err)
	switch {
	case hostnet.Fix(err) != "":
		return hostnet.Fix(err)
	case !ok:
		return "check the registry's name and HTTPS_PROXY; " + local
	case answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden:
		return "check the image's name, or run `docker login`; " + local
	default:
		return "check the image's name and tag; " + local
	}
}

// layerImage makes an image whose one layer is a tar, compressed or not.
func layerImage(open imagetar.Opener) (v1.Image, error) {
	// The library hashes a compressed form too, which we never use.
	layer, err := imagetar.LayerFromOpener(open, imagetar.WithCompressionLevel(gzip.NoCompression))
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(empty.Image, layer)
}

func tarImage(path string) (v1.Image, error) {
	return layerImage(func() (io.ReadCloser, error) { return os.Open(path) })
}

func directoryImage(path string) (v1.Image, error) {
	return layerImage(func() (io.ReadCloser, error) {
		root, err := os.OpenRoot(path)
		if err != nil {
			return nil, err
		}
		return tarball.Stream(func(w io.Writer) error {
			defer root.Close()
			return tarball.Pack(w, root, nil)
		}), nil
	})
}
