package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal/advise/doctor"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/text"
)

func init() { commands = append(commands, doctorCommand) }

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [flags]",
		Short: "Say what this machine lacks, and how to get it",
		Long: `Say what this machine lacks, and how to get it. If it has what a sandbox needs, one
is started and probed, which builds the default image the first time.

The exit code is 1 if no sandbox can start. A warning does not change it.`,
		Args: cobra.NoArgs,
	}
	flags := newSandboxFlags(cmd)
	flags.addEngine("check only `docker|oci|kubernetes`")
	flags.add("image", "string", "the `REF` of the image to start")
	options := doctor.Options{Flag: flags.given.Last, Progress: say}
	asJSON := cmd.Flags().Bool("json", false, "print the findings as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := run.OnSignals(cmd.Context())
		findings, err := doctor.Examine(ctx, options)
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			return exit(record.Interrupted.ExitCode(), context.Cause(ctx))
		}
		if err := printDiagnosis(findings, *asJSON); err != nil {
			return exit(exitFailed, err)
		}
		if !doctor.Healthy(findings) {
			return exit(exitFailed, nil)
		}
		return nil
	}
	return cmd
}

func printDiagnosis(findings []doctor.Finding, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(struct {
			Version  int              `json:"version"`
			Findings []doctor.Finding `json:"findings"`
		}{1, findings})
	}
	indent := strings.Repeat(" ", 8+1+17+1) // as wide as the first two columns
	var message strings.Builder
	for _, f := range findings {
		detail := strings.ReplaceAll(text.Block(f.Detail), "\n", "\n"+indent)
		fmt.Fprintf(&message, "%-8s %-17s %s\n", f.Status, f.Check, detail)
	}
	_, err := os.Stdout.WriteString(message.String())
	return err
}
