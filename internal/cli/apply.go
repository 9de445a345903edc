package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/report"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/runs"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
)

func init() { commands = append(commands, applyCommand) }

func applyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply [flags] RUN-DIR|BATCH-DIR...",
		Short: "Apply what a run or a batch changed, or take it back",
		Long: `Merge a run's changes.patch into a directory, three-way. A patch is applied whole or
not at all, and never outside the directory or to a protected path. Only files change:
nothing is staged or committed.

For a batch, the patch of each successful task goes to that task's workdir, in the order
of the task file. Those that conflict are named and left out, and the exit code is 1.

With --branch, no file changes. The new branch starts where the run did, and has the
agent's commits and one for what was left uncommitted. A batch gives NAME/ID for each task.

'last' is the newest run of the directory.`,
		Example: `  sandboxrun apply last
  sandboxrun apply --reverse out
  sandboxrun apply --branch agent/fix out
  sandboxrun apply -C clone shard-*`,
	}
	workdir := cmd.Flags().StringP("workdir", "C", "",
		"the `DIR` to change (default: the current one, or for a batch each task's workdir)")
	reverse := cmd.Flags().BoolP("reverse", "R", false, "take the changes back")
	branch := cmd.Flags().String("branch", "", "make the work a new branch `NAME`, and change no file")
	addVerifyKey(cmd)
	cmd.RunE = func(cmd *cobra.Command, dirs []string) (err error) {
		if len(dirs) == 0 {
			return errors.New("name the directory of a run or a batch, as in 'sandboxrun apply out'")
		}
		if cmd.Flags().Changed("workdir") {
			if *workdir, err = run.Workdir(*workdir); err != nil {
				return err
			}
		}
		if err := resolveLast(cmp.Or(*workdir, "."), dirs); err != nil {
			return err
		}
		if _, err := verifyRecords(cmd, dirs); err != nil {
			return err
		}
		steps, err := allSteps(dirs, *workdir)
		if err == nil && cmd.Flags().Changed("branch") {
			err = nameBranches(cmd.Context(), steps, *branch, *reverse)
		}
		if err != nil {
			return err
		}
		if *reverse {
			slices.Reverse(steps)
		}
		return applyAll(run.OnSignals(cmd.Context()), cmd.OutOrStdout(), steps, *reverse)
	}
	return cmd
}

func allSteps(dirs []string, workdir string) ([]applyStep, error) {
	var steps []applyStep
	var shards []*record.Summary
	for _, dir := range dirs {
		more, summary, err := stepsIn(dir, workdir)
		if err != nil {
			return nil, err
		}
		steps = append(steps, more...)
		if summary != nil && summary.AllTasks != nil {
			shards = append(shards, summary)
		}
	}
	if absent := absentTasks(shards); len(absent) > 0 {
		say("left out: the tasks of shards that were not named: " + text.FirstFew(absent))
	}
	return steps, nil
}

// An applyStep is one run's patch and the directory that it goes to.
type applyStep struct {
	name, runDir, workdir string
	isTask                bool
	// branch, if set, gets the work in place of the files.
	branch string
}

// stepsIn lists the patches of a run, or of a batch along with its summary.
// workdir is "" unless the user named one.
func stepsIn(dir, workdir string) ([]applyStep, *record.Summary, error) {
	var isBatch bool
	info, err := os.Stat(dir)
	// A directory stands for itself whatever its name: it is the one that --verify-key has verified.
	isDir := err == nil && info.IsDir()
	switch name := filepath.Base(dir); {
	case !isDir && slices.Contains([]string{record.PatchFile, record.ResultFile, record.SummaryFile}, name):
		dir = filepath.Dir(dir)
		isBatch = name == record.SummaryFile
	default:
		if err := record.CheckOneKind(dir); err != nil {
			return nil, nil, err
		}
		_, err := os.Stat(filepath.Join(dir, record.SummaryFile))
		isBatch = err == nil && !record.IsRun(dir)
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, nil, fmt.Errorf("%s is not a directory: name the one that holds a run's %s", dir, record.PatchFile)
	}
	if !isBatch {
		steps, err := runSteps(dir, workdir)
		return steps, nil, err
	}
	summary, err := record.ReadSummary(dir)
	if err != nil {
		return nil, nil, err
	}
	// The summary chooses the patches. Any other fault of the records does not keep the user from them.
	if _, err := report.Load(filepath.Join(dir, record.SummaryFile)); errors.Is(err, report.ErrAltered) {
		return nil, nil, err
	}
	steps, err := batchSteps(dir, summary, workdir)
	return steps, summary, err
}

// otherPatches names the patches that lie below a run's directory, for one that has none of its own.
func otherPatches(dir string) string {
	var found []string
	for _, name := range []string{workspace.KilledPrefix + "*", record.PreviousDir} {
		patches, _ := fs.Glob(os.DirFS(dir), name+"/"+record.PatchFile) // the pattern is sound
		for _, file := range patches {
			found = append(found, filepath.Join(dir, filepath.Dir(file)))
		}
	}
	if len(found) == 0 {
		return ""
	}
	return "; there is a patch in " + text.FirstFew(found)
}

func runSteps(dir, workdir string) ([]applyStep, error) {
	result, unread := record.ReadResult(dir) // a killed run has a patch and no result
	_, err := os.Stat(filepath.Join(dir, record.PatchFile))
	switch {
	case err != nil && unread == nil:
		return nil, fmt.Errorf("%s has no %s: the run's status is %s%s", dir, record.PatchFile, result.Status, otherPatches(dir))
	case err != nil:
		return nil, fmt.Errorf("%s has neither %s nor %s: name the directory of a run or a batch%s",
			dir, record.PatchFile, record.SummaryFile, otherPatches(dir))
	case unread == nil && result.Status != record.Success:
		say(fmt.Sprintf("note: the run's status is %s", result.Status))
	}
	if workdir == "" {
		workdir = "."
	}
	return []applyStep{{name: dir, runDir: dir, workdir: workdir}}, nil
}

func batchSteps(dir string, summary *record.Summary, workdir string) (steps []applyStep, err error) {
	tasks := summary.Tasks
	if workdir != "" && slices.ContainsFunc(tasks, func(t record.Task) bool { return t.Workdir != tasks[0].Workdir }) {
		tasks = slices.DeleteFunc(slices.Clone(tasks), func(t record.Task) bool { return !sameDir(t.Workdir, workdir) })
		if len(tasks) == 0 {
			return nil, fmt.Errorf("the tasks in %s have several workdirs, and %s is none of them: "+
				"leave out -C, or name single tasks, as in %s", dir, workdir, filepath.Join(dir, "ID"))
		}
	}
	unsuccessful := 0
	for _, task := range tasks {
		step := applyStep{name: task.ID, runDir: filepath.Join(dir, task.ID), workdir: workdir, isTask: true}
		if task.Status != record.Success {
			unsuccessful++
			continue
		}
		if workdir == "" {
			if step.workdir, err = run.Workdir(task.Workdir); err != nil {
				return nil, fmt.Errorf("task %s: %w", task.ID, err)
			}
		}
		steps = append(steps, step)
	}
	if unsuccessful > 0 {
		say(fmt.Sprintf("left out: %d of %d tasks in %s, which did not succeed", unsuccessful, len(tasks), dir))
	}
	return steps, nil
}

// absentTasks returns the tasks of a split batch that none of the shards has.
func absentTasks(shards []*record.Summary) []string {
	var all []string
	present := map[string]bool{}
	for _, shard := range shards {
		all = shard.AllTasks
		for _, task := range shard.Tasks {
			present[task.ID] = true
		}
	}
	return slices.DeleteFunc(all, func(id string) bool { return present[id] })
}

func sameDir(a, b string) bool {
	one, errA := os.Stat(a)
	other, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(one, other)
}

func applyAll(ctx context.Context, out io.Writer, steps []applyStep, reverse bool) error {
	// Each target is scanned once, and held only while it has patches to come.
	targets := map[string]*workspace.Target{}
	last := map[string]int{}
	for i, step := range steps {
		last[step.workdir] = i
	}
	var failed []string
	for i, step := range steps {
		line, err := step.apply(ctx, targets, reverse)
		if last[step.workdir] == i {
			delete(targets, step.workdir)
		}
		if err != nil && ctx.Err() != nil {
			return exit(record.Interrupted.ExitCode(), fmt.Errorf("interrupted before %s: run the same command again", step.name))
		} else if err != nil {
			failed = append(failed, step.name)
			say(fmt.Sprintf("%s: %v", step.name, err))
			continue
		}
		fmt.Fprintln(out, text.Line(step.name+": "+line))
		if err := runs.MarkApplied(step.runDir, !reverse); err != nil {
			warn(fmt.Sprintf("'sandboxrun runs prune' will not know of this: %v", err))
		}
	}
	switch {
	case len(failed) == 0:
		return nil
	case len(steps) == 1:
		return exit(exitFailed, errors.New("nothing was changed"))
	}
	return exit(exitFailed, fmt.Errorf("%d of %d patches were left out whole: %s", len(failed), len(steps), text.FirstFew(failed)))
}

// apply returns a line that says what it did.
func (s applyStep) apply(ctx context.Context, targets map[string]*workspace.Target, reverse bool) (string, error) {
	if targets[s.workdir] == nil {
		target, err := workspace.OpenTarget(ctx, s.workdir, warn)
		if err != nil {
			return "", err
		}
		targets[s.workdir] = target
	}
	if s.branch != "" {
		return s.makeBranch(ctx, targets[s.workdir])
	}
	done, already := "applied to", "already applied to"
	if reverse {
		done, already = "taken back in", "nothing to take back in"
	}
	changed, err := targets[s.workdir].Apply(ctx, s.runDir, reverse)
	switch {
	case errors.Is(err, patch.ErrApplied):
		return already + " " + s.workdir, nil
	case errors.Is(err, patch.ErrConflict):
		return "", fmt.Errorf("%w\n%s", err, s.afterConflict(reverse))
	case err != nil:
		return "", err
	case len(changed) == 0:
		return "no changes", nil
	}
	return fmt.Sprintf("%s %s: %s", done, s.workdir, text.FirstFew(changed)), nil
}
