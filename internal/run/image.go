package run

import (
	"context"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
)

// readOwnImage reads a Dockerfile's inputs once, so that every sandbox of the command has the same image.
func (c *Config) readOwnImage(ctx context.Context, warn func(string)) error {
	o := c.Options
	own, err := workspace.OwnImage(ctx, workspace.Options{Dir: o.Workdir, RunDir: c.Out, Hide: o.Internal.Hide, Policy: o.Policy})
	if own == nil {
		return err
	}
	c.Options.Internal.Image = own
	for _, warning := range own.Warnings {
		warn(warning)
	}
	return nil
}

func (j *Job) hintAtDroppedVariables() {
	dropped := j.Sandbox.DroppedVariables()
	if r := j.Result; len(dropped) > 0 && (r.Status == record.SetupFailed || r.Status == record.GateFailed) {
		r.Hints = append(r.Hints, "these variables of the image did not reach the sandbox: "+
			text.Line(strings.Join(dropped, ", "))+"; set one that is needed under env.set")
	}
}
