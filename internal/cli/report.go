package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal/record/attest"
	"github.com/sandboxrun/sandboxrun/internal/record/report"
)

func init() { commands = append(commands, reportCommand) }

func reportCommand() *cobra.Command {
	format := report.Text
	cmd := &cobra.Command{
		Use:   "report [flags] DIR...",
		Short: "Render stored runs, batches or verifications",
		Long: `Render what a run or a batch left in its directory, or a file saved from
'verify --format json'. The directories of a batch's shards are merged into one
report, which names each task that is missing. 'last' is the newest run of the current
directory.

The exit code is 0 whenever the report was written, whatever it says. A result that
contradicts its own gate or audit is refused.`,
		Example: `  sandboxrun report out --format html > run.html
  sandboxrun report shard-* --format junit > junit.xml`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) == 0 {
				return errors.New("name the directory of a run or a batch, as in 'sandboxrun report out'")
			}
			if err := resolveLast(".", paths); err != nil {
				return err
			}
			signer, err := verifyRecords(cmd, paths)
			if err != nil {
				return err
			}
			records, err := report.Load(paths...)
			if err != nil {
				return err
			}
			if signer != "" {
				signer += ", verified"
			} else if claimed := attest.ClaimedSigner(paths[0]); claimed != "" && len(paths) == 1 {
				signer = claimed + ", NOT verified: give --verify-key"
			}
			for i := range records {
				if signer != "" {
					records[i] = report.Signed(records[i], signer)
				}
			}
			if err := report.Write(cmd.OutOrStdout(), format, records...); err != nil {
				return exit(exitFailed, err)
			}
			return nil
		},
	}
	addVerifyKey(cmd)
	cmd.Flags().Var(&format, "format", "text, json, markdown, junit or html")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(report.Formats, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}
