package lint

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/sandboxrun/sandboxrun/policy"
)

// historyWait is how long a run waits for the search of git's history.
const historyWait = 2 * time.Second

// BeforeRun makes the checks that concern a run which is about to start, and heeds them.
func BeforeRun(ctx context.Context, p *policy.Policy, workdir string, use Use, warn func(string)) error {
	findings := append(Policy(p, use), Secrets(p, Error)...)
	if !use.AnyWorkdir {
		findings = append(findings, WorkdirBriefly(ctx, p, workdir, use)...)
	}
	return Heed(p, findings, warn)
}

// WorkdirBriefly is Workdir for a run that is waiting. A workdir that is not
// there is left to the start, which refuses it and says why.
func WorkdirBriefly(ctx context.Context, p *policy.Policy, workdir string, use Use) []Finding {
	dir, err := filepath.Abs(workdir)
	if info, missing := os.Stat(dir); err != nil || missing != nil || !info.IsDir() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, historyWait)
	defer cancel()
	return Workdir(ctx, p, dir, use)
}

// Heed passes each warning to warn and returns the errors, each a *policy.Error.
func Heed(p *policy.Policy, findings []Finding, warn func(string)) error {
	var errs []error
	for _, f := range findings {
		mistake := &policy.Error{Line: f.Line, Message: f.Message, Fix: f.Fix}
		if f.Line > 0 {
			mistake.File = p.File
		}
		if f.Severity == Error {
			errs = append(errs, mistake)
		} else {
			warn(mistake.Error())
		}
	}
	return errors.Join(errs...)
}
