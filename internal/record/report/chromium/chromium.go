// Package chromium lets tests open a page in a headless browser.
package chromium

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// DOM loads a page from the loopback address and returns its document once it
// has loaded. No other host resolves.
func DOM(t *testing.T, url string, flags ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	flags = append(flags,
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--user-data-dir="+t.TempDir(),
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--dump-dom")
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // Chromium does not start as root without it
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "chromium", append(flags, url)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "'make test' installs chromium\n%s", &stderr)
	return string(out)
}
