package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	imagetar "github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

// BuildRepository holds the images that are built from users' Dockerfiles.
const BuildRepository = "sandboxrun-build"

// A Build makes an image from a user's Dockerfile.
type Build struct {
	// Name is for people. Tag changes whenever an input does.
	Name, Tag string
	// Flags go to "docker build".
	Flags []string
	// Context writes the Dockerfile and its inputs as a tar.
	Context func(io.Writer) error
}

// buildStep matches a step as BuildKit and the older builder print it.
var buildStep = regexp.MustCompile(`^(?:#\d+ |Step )(\[.*\d+/\d+\] .*|\d+/\d+ : .*)`)

// Run has Docker build the image. It takes the docker command, since the daemon's
// API alone gives neither BuildKit nor the user's logins.
func (b *Build) Run(ctx context.Context, progress func(string)) error {
	if _, err := exec.LookPath("docker"); err != nil {
		return errors.New("a Dockerfile needs Docker, and no docker command is on PATH: " +
			"install it, or name the project's tools under packages, which needs no daemon")
	}
	say := reporter(progress)
	say.printf("building %s with Docker, outside the sandbox", b.Name)
	archive := tarball.Stream(b.Context)
	defer archive.Close()
	cmd := tool(ctx, "docker", "build", "--force-rm", "--tag", b.Tag)
	cmd.Args = append(append(cmd.Args, b.Flags...), "-")
	cmd.Env = append(cmd.Environ(), "BUILDKIT_PROGRESS=plain")
	cmd.Stdin = archive
	err := runTool(ctx, cmd, func(line string) {
		if step := buildStep.FindStringSubmatch(line); step != nil {
			say.printf("%.120s", step[1])
		}
	})
	if err != nil {
		return fmt.Errorf("the build failed: %w\n"+
			"it gets only what COPY and ADD name, without .git and the files that the policy hides", err)
	}
	return nil
}

// Open is [Open] for the built image. Only the first call needs Docker.
func (b *Build) Open(ctx context.Context, progress func(string)) (*Image, error) {
	src := source{name: b.Name, key: b.Tag}
	if image, err := src.cached(ctx); err == nil {
		return image, nil
	}
	record, err := src.recordPath()
	if err != nil {
		return nil, err
	}
	lock, err := disk.WaitLock(ctx, record+".lock", func() { reporter(progress).printf("waiting for another run that is building") })
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if image, err := src.cached(ctx); err == nil {
		return image, nil
	}
	dir, remove, err := disk.TempDir()
	if err != nil {
		return nil, err
	}
	defer remove()
	src.load = func(ctx context.Context, say reporter) (v1.Image, error) {
		if err := b.Run(ctx, say); err != nil {
			return nil, err
		}
		saved := filepath.Join(dir, "image.tar")
		if err := runTool(ctx, tool(ctx, "docker", "save", "--output", saved, b.Tag), func(string) {}); err != nil {
			return nil, err
		}
		return imagetar.ImageFromPath(saved, nil)
	}
	return src.fetch(ctx, progress)
}
