package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"github.com/docker/cli/cli/config"
	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/registry"

	"github.com/sandboxrun/sandboxrun/images"
)

func (e *Engine) buildDefault(ctx context.Context, progress func(string)) error {
	if e.host.Arch != runtime.GOARCH {
		// mmdebstrap would build it for this machine's CPU.
		if err := e.buildRecipe(ctx, "", images.Default, progress); err != nil {
			return fmt.Errorf("%w: name an image for %s with --image", err, e.host.Arch)
		}
		return nil
	}
	rootfs, err := images.BuildRootfs(ctx, progress)
	if err == nil {
		return e.importRootfs(ctx, rootfs, images.Default, progress)
	}
	if !errors.Is(err, images.ErrNoBuilder) {
		return err
	}
	if buildErr := e.buildRecipe(ctx, "", images.Default, progress); buildErr != nil {
		return fmt.Errorf("%w, and %w", buildErr, err)
	}
	return nil
}

// buildRecipe builds the default image's Dockerfile, over base unless that is empty.
func (e *Engine) buildRecipe(ctx context.Context, base, tag string, progress func(string)) error {
	progress("building " + tag + " from the default image's Dockerfile")
	options := build.ImageBuildOptions{
		Tags: []string{tag}, Remove: true, ForceRemove: true, NetworkMode: "host", BuildArgs: e.proxyArgs(),
	}
	// Without a login the build may still succeed: the base can be public, or with the daemon already.
	if auth, err := login(ctx, cmp.Or(base, "debian")); err != nil {
		progress("warning: building without a registry login: " + err.Error())
	} else {
		options.AuthConfigs = map[string]registry.AuthConfig{auth.ServerAddress: auth}
	}
	answer, err := e.client.ImageBuild(ctx, images.BuildContext(base), options)
	if err = follow(answer.Body, err, progress); err != nil {
		return fmt.Errorf("the build failed (%w)", err)
	}
	return nil
}

// proxyArgs are the proxies of Docker's config.json and, for a daemon on this
// machine, of our environment. Docker keeps these arguments out of the image.
func (e *Engine) proxyArgs() map[string]*string {
	args := config.LoadDefaultConfigFile(io.Discard).ParseProxyConfig(e.client.DaemonHost(), nil)
	for _, lower := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		upper := strings.ToUpper(lower)
		value := cmp.Or(os.Getenv(lower), os.Getenv(upper))
		if e.host.Local && value != "" && args[lower] == nil {
			args[lower] = &value
			args[upper] = &value
		}
	}
	return args
}
