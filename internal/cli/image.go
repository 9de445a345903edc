package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run/engines"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/sandbox/docker"
)

func init() { commands = append(commands, imageCommand) }

func imageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Build, fetch, list and prune images",
		Long: `Build, fetch, list and prune images. A run makes what it needs on first use, so
these commands are for doing that ahead of time, and for freeing the disk.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(imageBuildCommand(), imagePullCommand(), imageImportCommand(), imageListCommand(), imagePruneCommand())
	return cmd
}

func imageBuildCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "build [flags]",
		Short: "Build the default image",
		Long: `Build the default image, unless it is there, and print its name. It is Debian with
bash, git, python3, CA certificates and the usual shell tools.

mmdebstrap builds it without a registry. Where that is not installed, Docker builds
it from a Dockerfile. --base always takes the Dockerfile, and so needs Docker.`,
		Example: "  sandboxrun image build\n  sandboxrun image build --base node:22-slim --tag node-tools",
		Args:    cobra.NoArgs,
	}
	engine := addImageEngineFlag(cmd, "docker if a daemon answers")
	base := cmd.Flags().String("base", "", "add the default image's packages to the Debian or Ubuntu image `REF`")
	tag := cmd.Flags().String("tag", "", "with --base: the result's `NAME` (default: it becomes the default image)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case *base == "" && *tag != "":
			return errors.New("--tag names what --base builds: give both, or neither")
		case *base != "" && strings.EqualFold(*engine, "oci"):
			return errors.New("--base needs Docker: build it there, then use 'docker save' and 'sandboxrun image import'")
		case *base != "":
			*engine = cmp.Or(*engine, "docker")
		}
		name := cmp.Or(*tag, images.Default)
		return getImage(cmd.Context(), *engine, name, func(ctx context.Context, daemon *docker.Engine) error {
			if daemon != nil {
				return daemon.Build(ctx, *base, name, say)
			}
			return closeImage(images.Open(ctx, name, say))
		})
	}
	return cmd
}

func imagePullCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pull [flags] REF",
		Short: "Fetch an image, or a newer one for its tag",
		Long:  "Fetch an image with Docker's stored logins. A run never asks again for a tag that\nis cached; this does.",
		Args:  cobra.ExactArgs(1),
	}
	engine := addImageEngineFlag(cmd, "docker if a daemon answers")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ref := args[0]
		if ref == images.Default || strings.HasPrefix(ref, "rootfs:") {
			return fmt.Errorf("%s is in no registry: just give it to --image", ref)
		}
		return getImage(cmd.Context(), *engine, ref, func(ctx context.Context, daemon *docker.Engine) error {
			if daemon != nil {
				return daemon.Pull(ctx, ref, say)
			}
			return closeImage(images.Pull(ctx, ref, say))
		})
	}
	return cmd
}

func imageImportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE",
		Short: "Give the oci engine the images in an archive from 'docker save'",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return doImageWork(cmd.Context(), func(ctx context.Context) error {
				tags, err := images.Import(ctx, args[0], say)
				for _, tag := range tags {
					fmt.Println(text.Line(tag))
				}
				return err
			})
		},
	}
}

func addImageEngineFlag(cmd *cobra.Command, byDefault string) *string {
	return cmd.Flags().String("engine", "", "`docker|oci` (default: "+byDefault+")")
}

// getImage calls get for the engine that a run would use, and prints the image's name. For oci the daemon is nil.
func getImage(ctx context.Context, engine, ref string, get func(context.Context, *docker.Engine) error) error {
	daemon, err := engines.Daemon(ctx, engine)
	if err != nil {
		return err
	}
	if err := doImageWork(ctx, func(ctx context.Context) error { return get(ctx, daemon) }); err != nil {
		return err
	}
	fmt.Println(ref)
	return nil
}

// closeImage lets go of an image that was opened only to put it in the cache.
func closeImage(image *images.Image, err error) error {
	if err != nil {
		return err
	}
	return image.Close()
}

// doImageWork lets work tidy up after Ctrl-C, and gives its error an exit code.
func doImageWork(ctx context.Context, work func(context.Context) error) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch err := work(ctx); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return exit(record.Interrupted.ExitCode(), errors.New("interrupted"))
	default:
		return exit(record.Refused.ExitCode(), err)
	}
}
