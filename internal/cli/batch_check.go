package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/batch"
	"github.com/sandboxrun/sandboxrun/internal/run/engines"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// maxTaskFindings keeps a mistake that each task repeats in other words from filling the screen.
const maxTaskFindings = 20

// checkTasks does for the tasks in the file at path what run.Prepare does for
// one run. A finding is told once, with the first task that has it.
func checkTasks(ctx context.Context, path string, tasks []batch.Task, c batch.Config) error {
	type variant struct {
		mode    policy.Mode
		gate    string
		retries int
	}
	variants := map[variant]bool{}
	workdirs := map[string]bool{}
	told := map[lint.Finding]bool{}
	for _, f := range lint.Policy(c.Policy, lint.Use{}) {
		told[f] = true // by run.Prepare
	}
	use := lint.Use{Mode: policy.ModeAcceptEdits}
	general := lint.Policy(c.Policy, use)
	var errs []error
	for _, t := range tasks {
		p := t.Policy(c.Policy)
		var findings []lint.Finding
		if v := (variant{p.Agent.Mode, p.Hooks.Gate.Run, p.Hooks.Gate.MaxRetries()}); !variants[v] {
			variants[v] = true
			findings = lint.Policy(p, use)
		}
		if !workdirs[t.Workdir] {
			workdirs[t.Workdir] = true
			findings = append(findings, lint.WorkdirBriefly(ctx, p, t.Workdir, use)...)
		}
		for _, f := range findings {
			if told[f] || len(told) >= maxTaskFindings && f.Severity != lint.Error || len(errs) >= maxTaskFindings {
				continue
			}
			told[f] = true
			if !slices.Contains(general, f) {
				f.Message = fmt.Sprintf("for task %q (%s, line %d): %s", t.ID, path, t.Line, f.Message)
			}
			if err := lint.Heed(p, []lint.Finding{f}, warn); err != nil {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}

// clusterJobs is the default where the scheduler knows the room, and we do not.
const clusterJobs = 16

// chooseJobs returns --jobs or its default, and refuses a task that is too large for the machine.
func chooseJobs(ctx context.Context, engine sandbox.Engine, path string, tasks []batch.Task, c batch.Config) (int, error) {
	host, err := engine.Host(ctx)
	if err != nil {
		return 1, nil //nolint:nilerr // The first attempt is refused, and leaves the record of why.
	}
	room, err := batch.Measure(host, path, tasks, c.Policy)
	if engines.Cluster(engine) != nil {
		room.ByCPUs = clusterJobs
	}
	switch wanted := min(cmp.Or(c.Jobs, room.ByCPUs), len(tasks)); {
	case err != nil || wanted <= room.ByMemory:
	case c.Jobs == 0:
		say(fmt.Sprintf("the memory holds %d at a time; a lower --memory lets more run", room.ByMemory))
	default:
		warn(fmt.Sprintf("the memory holds %d at a time if each reaches its limit: lower --memory or --jobs", room.ByMemory))
	}
	return cmp.Or(c.Jobs, room.Jobs()), err
}
