package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal/record/attest"
)

func addVerifyKey(cmd *cobra.Command) {
	cmd.Flags().StringArray("verify-key", nil, "go on only if the PEM public key in `FILE` verifies the records")
}

// verifyRecords returns the fingerprint of --verify-key once that has verified each of paths, or "" if there is none.
func verifyRecords(cmd *cobra.Command, paths []string) (string, error) {
	files, err := cmd.Flags().GetStringArray("verify-key")
	if err != nil || !cmd.Flags().Changed("verify-key") {
		return "", err
	}
	if len(files) != 1 {
		return "", fmt.Errorf("--verify-key names %d files: give it one", len(files))
	}
	key, err := attest.LoadPublic(files[0])
	if err != nil {
		return "", fmt.Errorf("--verify-key: %w", err)
	}
	for _, path := range paths {
		if err := key.VerifyPath(path); err != nil {
			return "", exit(exitFailed, err)
		}
	}
	return key.KeyID()
}
