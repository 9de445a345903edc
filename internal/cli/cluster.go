package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal/cluster/pod"
)

func init() { commands = append(commands, clusterCommand) }

func clusterCommand() *cobra.Command {
	manifest := &cobra.Command{
		Use:   "manifest [flags]",
		Short: "Print what an administrator applies once",
		Long: `Print what an administrator applies once: a namespace, the least RBAC that a runner
needs, a deny-all NetworkPolicy, and a policy that admits only sandboxes there.
Nothing in it runs. Name a namespace that holds nothing else.`,
		Example: "  sandboxrun cluster manifest | kubectl apply -f -",
		Args:    cobra.NoArgs,
	}
	namespace := manifest.Flags().String("namespace", "sandboxrun", "the `NAME` of the namespace")
	manifest.RunE = func(*cobra.Command, []string) error {
		text, err := pod.Manifest(*namespace)
		if err != nil {
			return err
		}
		if _, err := os.Stdout.WriteString(text); err != nil {
			return exit(exitFailed, err)
		}
		return nil
	}
	cmd := &cobra.Command{
		Use:   "cluster",
		Short: "Prepare a Kubernetes cluster for sandboxes",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(manifest)
	return cmd
}
