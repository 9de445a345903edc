package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/workspace/launch"
)

// SetUp runs the policy's setup.run, if it has one, with the set-up's own
// hosts and variables, and returns its exit code. Afterwards those hosts are closed
// and no process is left. If the code is 0, HOME has been cleared of all that
// the CLI would load and the probes have passed again, as in [Verified.Reverify].
// Otherwise the sandbox should only be closed.
func (v *Verified) SetUp(ctx context.Context, output io.Writer) (code int, err error) {
	line := v.options.Policy.Setup.Run
	if line == "" {
		return 0, nil
	}
	if err := v.network.open(v.network.duringSetup, true); err != nil {
		return 0, err
	}
	code, err = v.Run(ctx, Command{Args: launch.Shell(line), Env: v.setupEnv(), Stdout: output, Stderr: output})
	v.flushNetwork()
	err = cmp.Or(err, v.network.open(hosts{}, true), v.KillAll(ctx))
	if err != nil || code != 0 {
		return code, err
	}
	if err := v.tidy(ctx); err != nil {
		return 0, err
	}
	if err := v.Reverify(ctx); err != nil {
		return 0, err
	}
	return 0, v.openNetwork()
}

func (v *Verified) tidy(ctx context.Context) error {
	removed := text.NewHead(1000)
	stderr := text.NewHead(1000)
	code, err := v.Run(ctx, Command{Args: []string{Guest, "tidy"}, Stdout: removed, Stderr: stderr})
	if err != nil {
		return err
	}
	if code != 0 {
		return fmt.Errorf("cannot clear HOME of what the CLI would load: %s", stderr)
	}
	if names := strings.Fields(removed.String()); len(names) > 0 {
		v.options.Progress("warning: removed from HOME after the set-up, since the CLI would load it: " +
			strings.Join(names, ", ") + " (set variables such as PATH under env.set)")
	}
	return nil
}
