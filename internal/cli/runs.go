package cli

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run/runs"
	"github.com/sandboxrun/sandboxrun/internal/text"
)

func init() { commands = append(commands, runsCommand) }

func runsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "runs",
		Short: "List runs, or remove old ones",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(runsListCommand(), runsPruneCommand())
	return cmd
}

func runsListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [flags]",
		Short: "List your runs and batches on this machine, newest first",
		Args:  cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "print the list as one JSON document")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		list, err := runs.List()
		if err != nil {
			return exit(exitFailed, err)
		}
		out := bufio.NewWriter(cmd.OutOrStdout())
		switch {
		case *asJSON:
			err = json.NewEncoder(out).Encode(struct {
				Version int        `json:"version"`
				Runs    []runs.Run `json:"runs"`
			}{record.Version, list})
		case len(list) == 0:
			say("there are no runs yet")
		default:
			err = writeRuns(out, list)
		}
		if err := errors.Join(err, out.Flush()); err != nil {
			return exit(exitFailed, err)
		}
		return nil
	}
	return cmd
}

func writeRuns(out io.Writer, list []runs.Run) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "STARTED\tSTATUS\tTIME\tCOST\tFILES\tWORKDIR\tDIR\tTASK")
	for _, r := range list {
		task, _, _ := strings.Cut(strings.TrimSpace(r.Prompt), "\n")
		if r.Tasks > 0 {
			task = fmt.Sprintf("a batch of %d", r.Tasks)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t$%.2f\t%d\t%s\t%s\t%.50s\n",
			r.StartedAt.Local().Format(time.DateTime), text.Line(string(r.Status)),
			(time.Duration(r.DurationMS) * time.Millisecond).Round(time.Second), r.TotalCostUSD, r.FilesChanged,
			text.Line(cmp.Or(r.Workdir, "-")), text.Line(r.Dir), text.Line(cmp.Or(task, "-")))
	}
	return table.Flush()
}

func runsPruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune --older-than DURATION [flags]",
		Short: "Remove ended runs and batches from the state directory",
		Long: `Remove ended runs and batches from the state directory. One with an --out stays, and so
does a live one. Without --force, so do a killed run that the next start has yet to finish,
and a run on a copy whose changes 'sandboxrun apply' never took.`,
		Example: "  sandboxrun runs prune --older-than 7d --dry-run",
		Args:    cobra.NoArgs,
	}
	var pruning runs.Pruning
	age := cmd.Flags().String("older-than", "", "remove those that ended more than `DURATION` ago, such as 7d")
	cmd.Flags().BoolVar(&pruning.DryRun, "dry-run", false, "only say what would be removed")
	cmd.Flags().BoolVar(&pruning.Force, "force", false, "also remove those that hold the only copy of some work")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if !cmd.Flags().Changed("older-than") {
			return errors.New("say which runs to remove, as in 'sandboxrun runs prune --older-than 7d'")
		}
		if pruning.OlderThan, err = text.ParseAge(*age); err != nil {
			return fmt.Errorf("--older-than: %w", err)
		}
		verb := "removed"
		if pruning.DryRun {
			verb = "would remove"
		}
		removed := 0
		err = runs.Prune(pruning, func(r runs.Run, whyKept string) {
			if whyKept != "" {
				say(fmt.Sprintf("kept %s: %s", r.Dir, whyKept))
				return
			}
			removed++
			fmt.Fprintln(cmd.OutOrStdout(), verb, text.Line(r.Dir))
		})
		if err != nil {
			return exit(exitFailed, err)
		}
		say(fmt.Sprintf("%s %d run(s)", verb, removed))
		return nil
	}
	return cmd
}

// resolveLast replaces the word "last" in names by the newest run of workdir, unless a path has that name.
func resolveLast(workdir string, names []string) (err error) {
	for i, name := range names {
		if name != "last" {
			continue
		}
		if _, err := os.Lstat(name); err == nil {
			return nil
		}
		if names[i], err = runs.Last(workdir); err != nil {
			return err
		}
	}
	return nil
}
