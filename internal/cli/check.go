package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
)

func init() { commands = append(commands, checkCommand) }

// checked is what `check --json` prints.
type checked struct {
	Version  int             `json:"version"`
	Findings []lint.Finding  `json:"findings"`
	Rules    []lint.Enforced `json:"rules"`
	// PolicyDigest is that of the policy under its floors, as a run with no other flag has it.
	PolicyDigest string `json:"policy_digest,omitempty"`
}

func checkCommand() *cobra.Command {
	var workdir string
	var floors []string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check [flags] POLICY",
		Short: "Find mistakes in a policy, and say which layer enforces each rule",
		Long: `Find mistakes in a policy, each with its line, cause and fix, and say which layer
enforces each rule. Nothing is started.

The exit code is 1 if there is an error, 2 if the policy goes past a floor, and 0
if there are only warnings.`,
		Example: "  sandboxrun check -C my-project sandboxrun.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one policy file, as in 'sandboxrun check sandboxrun.yaml'")
			}
			result, err := check(cmd.Context(), args[0], workdir, floors)
			if err != nil {
				return err
			}
			if asJSON {
				err = text.WriteJSON(cmd.OutOrStdout(), result)
			} else {
				err = result.print(cmd.OutOrStdout(), args[0])
			}
			if err != nil || result.count(lint.Error) > 0 {
				return exit(exitFailed, err)
			}
			return nil
		},
	}
	cmd.Flags().StringVarP(&workdir, "workdir", "C", ".", "the directory that the policy is for")
	cmd.Flags().StringArrayVar(&floors, "floor", nil, floorUsage)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings and the rules as JSON")
	return cmd
}

func check(ctx context.Context, file, workdir string, floors []string) (*checked, error) {
	dir, err := run.Workdir(workdir)
	if err != nil {
		return nil, err
	}
	result := &checked{Version: 1, Findings: []lint.Finding{}, Rules: []lint.Enforced{}}
	p, err := policy.Load(file)
	if err != nil {
		for _, mistake := range mistakes(err) {
			if mistake.Line == 0 {
				return nil, err // There is no file to find mistakes in.
			}
			result.Findings = append(result.Findings,
				lint.Finding{Severity: lint.Error, Line: mistake.Line, Message: mistake.Message, Fix: mistake.Fix})
		}
		result.Findings = append(result.Findings, lint.NoPolicy(file, lint.Error)...)
		return result, nil
	}
	floored, err := p.WithFloors(floors...)
	if err != nil {
		return nil, err
	}
	use := lint.Use{Mode: policy.ModeBypass, Floored: floored}
	findings := slices.Concat(lint.Empty(p), lint.Policy(p, use), lint.Workdir(ctx, p, dir, use),
		lint.Secrets(p, lint.Warning), lint.PassedSecrets(p), lint.NoPolicy(file, lint.Warning))
	result.Findings = append(result.Findings, lint.Sorted(findings)...)
	for _, floor := range floored.Floors() {
		if err := lint.Heed(floor, lint.Floor(floor), warn); err != nil {
			return nil, err
		}
	}
	result.Rules = lint.Enforcement(p, dir)
	result.PolicyDigest = floored.Digest()
	return result, nil
}

// mistakes takes apart what policy.Load has joined.
func mistakes(err error) (all []*policy.Error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, one := range joined.Unwrap() {
			all = append(all, mistakes(one)...)
		}
		return all
	}
	if mistake, ok := errors.AsType[*policy.Error](err); ok {
		return []*policy.Error{mistake}
	}
	return []*policy.Error{{Message: err.Error()}}
}

func (c *checked) count(severity lint.Severity) (n int) {
	for _, f := range c.Findings {
		if f.Severity == severity {
			n++
		}
	}
	return n
}

func (c *checked) print(w io.Writer, file string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, layer := range lint.Layers {
		rules := slices.DeleteFunc(slices.Clone(c.Rules), func(r lint.Enforced) bool { return r.Layer != layer })
		if len(rules) == 0 {
			continue
		}
		fmt.Fprintf(table, "%s: %s\n", layer, layer.Holds())
		for _, r := range rules {
			fmt.Fprintf(table, "  %s\t%s\n", r.Key, text.Line(r.Rule))
		}
		fmt.Fprintln(table)
	}
	for _, f := range c.Findings {
		fmt.Fprintf(table, "%s: line %d: %s: %s\n  fix: %s\n",
			text.Line(file), f.Line, f.Severity, text.Line(f.Message), text.Line(f.Fix))
	}
	if len(c.Findings) == 0 {
		fmt.Fprintf(table, "%s: no mistakes found\n", text.Line(file))
	}
	return table.Flush()
}

func warn(text string) { say("warning: " + text) }
