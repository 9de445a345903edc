package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/internal/workspace/branch"
)

// nameBranches gives each step its branch: name, or for a batch's task name/ID.
func nameBranches(ctx context.Context, steps []applyStep, name string, reverse bool) error {
	if reverse {
		return errors.New("--reverse takes back files, and --branch changes none: `git branch -D` removes a branch")
	}
	if err := branch.CheckName(ctx, name); err != nil {
		return fmt.Errorf("--branch: %w", err)
	}
	for i, step := range steps {
		switch {
		case step.isTask:
			steps[i].branch = name + "/" + step.name
		case len(steps) > 1:
			return errors.New("--branch makes one branch of one run: apply each run with a name of its own")
		default:
			steps[i].branch = name
		}
	}
	return nil
}

func (s applyStep) makeBranch(ctx context.Context, target *workspace.Target) (line string, err error) {
	made, err := target.Branch(ctx, s.runDir, s.branch, s.commitMessage())
	if errors.Is(err, branch.ErrEmpty) {
		return "no changes, so no branch", nil
	} else if err != nil {
		return "", err
	}
	line = fmt.Sprintf("made the branch %s in %s: %d commit(s)", s.branch, s.workdir, made.Commits)
	if made.Base != "" {
		line += fmt.Sprintf(" on %.12s", made.Base)
	}
	return line, nil
}

// commitMessage is the start of the user's prompt. The agent's answer is not the user's to sign.
func (s applyStep) commitMessage() string {
	const maxSubject = 72
	result, err := record.ReadResult(s.runDir)
	if err != nil || strings.TrimSpace(result.Prompt) == "" {
		return "Commit the changes of a sandboxed run"
	}
	line, _, _ := strings.Cut(strings.TrimSpace(result.Prompt), "\n")
	subject := []rune(text.Line(strings.TrimSpace(line)))
	if len(subject) > maxSubject {
		return string(subject[:maxSubject-3]) + "..."
	}
	return string(subject)
}

// afterConflict says what to do about a patch that does not fit.
func (s applyStep) afterConflict(reverse bool) string {
	if reverse {
		return "Those files have changed since: put them back as the run left them and try again, or undo by hand what " +
			record.PatchFile + " shows."
	}
	command := "sandboxrun apply"
	if s.workdir != "." {
		command += " -C " + asTyped(s.workdir)
	}
	return fmt.Sprintf("To resolve it with git, commit your own changes, then: %s --branch NAME %s && git merge NAME",
		command, asTyped(s.runDir))
}
