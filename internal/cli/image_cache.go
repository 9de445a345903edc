package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/run/engines"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/sandbox/docker"
)

func imageListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [flags]",
		Aliases: []string{"ls"},
		Short:   "List the images, packages and CLIs that sandboxrun has cached",
		Args:    cobra.NoArgs,
	}
	onCaches(cmd, "nothing is cached", images.List,
		func(ctx context.Context, daemon *docker.Engine) ([]images.Item, error) { return daemon.List(ctx) })
	return cmd
}

func imagePruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune [flags]",
		Short: "Remove what sandboxrun has cached",
		Long: `Remove what sandboxrun has cached, and list it. The default image and the pinned CLI
stay, and so do an image that a sandbox is using and the images that Docker pulled.`,
		Args: cobra.NoArgs,
	}
	var selection images.Selection
	cmd.Flags().BoolVar(&selection.All, "all", false, "remove the default image and the pinned CLI too")
	cmd.Flags().Func("older-than", "keep what a run has used within this `DURATION`, such as 7d", func(s string) (err error) {
		selection.OlderThan, err = text.ParseAge(s)
		return err
	})
	cmd.Flags().BoolVar(&selection.DryRun, "dry-run", false, "list what would be removed, and remove nothing")
	onCaches(cmd, "nothing was removed", func() ([]images.Item, error) { return images.PruneSelected(selection) },
		func(ctx context.Context, daemon *docker.Engine) ([]images.Item, error) {
			return daemon.PruneSelected(ctx, selection)
		})
	return cmd
}

// onCaches makes cmd print the items that it gets from our cache directory and from the daemon.
func onCaches(cmd *cobra.Command, ifNone string,
	inFiles func() ([]images.Item, error), inDaemon func(context.Context, *docker.Engine) ([]images.Item, error),
) {
	engine := addImageEngineFlag(cmd, "both the daemon, if one answers, and the cache directory")
	asJSON := cmd.Flags().Bool("json", false, "print one JSON document")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		daemon, err := engines.Daemon(cmd.Context(), *engine)
		if err != nil {
			return err
		}
		return doImageWork(cmd.Context(), func(ctx context.Context) error {
			// One cache may fail halfway. What was listed or removed until then is still printed.
			var fromFiles, fromDaemon []images.Item
			var filesErr, daemonErr error
			if !strings.EqualFold(*engine, "docker") {
				fromFiles, filesErr = inFiles()
			}
			if daemon != nil {
				fromDaemon, daemonErr = inDaemon(ctx, daemon)
			}
			items := slices.Concat(fromFiles, fromDaemon)
			err := errors.Join(filesErr, daemonErr)
			switch {
			case *asJSON:
				return errors.Join(err, printItemsAsJSON(items))
			case len(items) > 0:
				return errors.Join(err, printItems(items))
			case err == nil:
				say(ifNone)
			}
			return err
		})
	}
}

func printItemsAsJSON(items []images.Item) error {
	if items == nil {
		items = []images.Item{} // [] rather than null
	}
	return json.NewEncoder(os.Stdout).Encode(struct {
		Version int           `json:"version"`
		Items   []images.Item `json:"items"`
	}{1, items})
}

func printItems(items []images.Item) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KIND\tID\tSIZE\tAGE\tUNUSED FOR\tNAMES")
	for _, item := range items {
		id := item.ID
		if !strings.Contains(id, "-") {
			id = fmt.Sprintf("%.12s", id)
		}
		size := units.BytesSize(float64(item.Size))
		age := units.HumanDuration(time.Since(item.Created))
		unused := units.HumanDuration(time.Since(item.Used))
		names := strings.Join(item.Names, ", ")
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", item.Kind, text.Line(id), size, age, unused, text.Line(names))
	}
	return table.Flush()
}
