// Package rehearsal holds the scripts with which the real CLI shows, against the
// scripted model, that it heeds our hooks and a policy's rules.
package rehearsal

import (
	"context"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/claude/project"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
)

// Runner gives the CLI one prompt in a verified sandbox. An error means that nothing started.
type Runner func(context.Context, Run) (*record.Result, error)

// Run is what a Runner is to do.
type Run struct {
	Policy               *policy.Policy
	Workdir, Out, Prompt string
	// ModelEnv reads the variables that name the scripted model.
	ModelEnv func(name string) string
	OnEvent  func(record.Event)
	// After, if set, runs when the CLI has ended and the sandbox still lives.
	After func(context.Context, *hooks.Hooks, *record.Result)
}

// All returns a probe for each of our own mechanisms, and for each rule, hook, skill and subagent of the user's.
func All(ctx context.Context, user *hooks.Hooks, loaded *project.Loaded, run Runner) []verify.Probe {
	return slices.Concat(
		Mechanisms(ctx, user.Policy, run),
		rehearseRules(ctx, user, run),
		rehearseHooks(ctx, user, run),
		rehearseSkills(ctx, user.Policy, loaded, run),
	)
}

// NotInstalled is the one probe of a rehearsal that has no CLI.
func NotInstalled(cause error) verify.Probe {
	return probe("hooks-loaded", "the CLI is installed", false, cause.Error(), "make npm work, or name a CLI with --agent-binary")
}
