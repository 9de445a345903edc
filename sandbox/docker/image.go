package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

// baseImage is the image that the user named.
type baseImage struct {
	id         string
	env        []string
	hasVolumes bool
}

// findImage returns the image, which it first builds, imports or pulls if need be.
func (e *Engine) findImage(ctx context.Context, ref string, own *images.Build, progress func(string)) (*baseImage, error) {
	tag := ref
	get := func() error { return e.pull(ctx, ref, progress) }
	if own != nil {
		get = func() error { return own.Run(ctx, progress) }
	} else if ref == images.Default {
		get = func() error { return e.buildDefault(ctx, progress) }
	} else if path, isRootfs := strings.CutPrefix(ref, "rootfs:"); isRootfs {
		source, err := tarball.Locate(path)
		if err != nil {
			return nil, fmt.Errorf("image %s: %w: name a directory or a tar that holds a root filesystem", ref, err)
		}
		tag = cacheRepository + ":rootfs-" + source.Stamp
		get = func() error { return e.importRootfs(ctx, path, tag, progress) }
	}
	markUsed(tag)
	found, err := e.client.ImageInspect(ctx, tag)
	if cerrdefs.IsNotFound(err) {
		if err = e.once(ctx, tag, get); err == nil {
			found, err = e.client.ImageInspect(ctx, tag)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("image %s: %w", ref, err)
	}
	if found.Config == nil {
		return &baseImage{id: found.ID}, nil
	}
	return &baseImage{id: found.ID, env: found.Config.Env, hasVolumes: len(found.Config.Volumes) > 0}, nil
}

// login finds the user's login for ref's registry, with the same files and credential helpers as the docker command.
func login(ctx context.Context, ref string) (registry.AuthConfig, error) {
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return registry.AuthConfig{}, err
	}
	found, err := authn.Resolve(ctx, authn.DefaultKeychain, parsed.Context())
	if err != nil {
		return registry.AuthConfig{}, err
	}
	secret, err := authn.Authorization(ctx, found)
	if err != nil {
		return registry.AuthConfig{}, err
	}
	server := parsed.Context().RegistryStr()
	if server == name.DefaultRegistry {
		server = authn.DefaultAuthKey
	}
	return registry.AuthConfig{
		ServerAddress: server, Username: secret.Username, Password: secret.Password,
		IdentityToken: secret.IdentityToken, RegistryToken: secret.RegistryToken,
	}, nil
}

func (e *Engine) pull(ctx context.Context, ref string, progress func(string)) error {
	auth, err := login(ctx, ref)
	if err != nil {
		return err
	}
	header, err := registry.EncodeAuthConfig(auth)
	if err != nil {
		return err
	}
	progress("pulling " + ref)
	answer, err := e.client.ImagePull(ctx, ref, image.PullOptions{RegistryAuth: header})
	if err = follow(answer, err, progress); err != nil {
		return fmt.Errorf("the daemon does not have it and could not pull it (%w): "+
			"check the name, or 'docker login', or 'docker load' it", err)
	}
	return nil
}

func (e *Engine) importRootfs(ctx context.Context, path, tag string, progress func(string)) error {
	progress("importing the root filesystem into Docker, once")
	archive := tarball.Stream(func(w io.Writer) error {
		if dir, err := os.OpenRoot(path); err == nil {
			defer dir.Close()
			return tarball.Pack(w, dir, nil)
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = io.Copy(w, f)
		return err
	})
	defer archive.Close()
	return e.importTar(ctx, archive, tag)
}

func (e *Engine) importTar(ctx context.Context, archive io.Reader, tag string) error {
	answer, err := e.client.ImageImport(ctx, image.ImportSource{Source: archive, SourceName: "-"}, tag, image.ImportOptions{})
	return follow(answer, err, func(string) {})
}

// follow reads the daemon's account of a long job, in which a failure comes last.
func follow(answer io.ReadCloser, err error, progress func(string)) error {
	if err != nil {
		return err
	}
	defer answer.Close()
	for messages := json.NewDecoder(answer); ; {
		var m struct{ Stream, Status, ID, Error string }
		switch err := messages.Decode(&m); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case m.Error != "":
			return errors.New(m.Error)
		case m.Status == "Pull complete":
			progress("pulled layer " + m.ID)
		case strings.HasPrefix(m.Stream, "Step "):
			progress(strings.TrimSpace(m.Stream))
		}
	}
}
