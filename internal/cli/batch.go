package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/sandboxrun/sandboxrun/internal/batch"
	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/attest"
	"github.com/sandboxrun/sandboxrun/internal/record/report"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/agent"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/internal/run/runs"
)

func init() { commands = append(commands, batchCommand) }

type batchFlags struct {
	*sandboxFlags
	retryFailed, asJSON bool
}

func batchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "batch [flags] TASKS",
		Short: "Run many tasks, each on its own copy, until their gates pass",
		Long: `Run each task of a YAML or JSON Lines file in its own verified sandbox, on its own
copy of a workdir. The mode is acceptEdits unless the task, the policy or --mode
sets another. A task whose gate fails is tried again, up to its attempts.

The same command resumes after any ending: a task that has finished runs again
only if it has changed. The workdirs are never touched; 'sandboxrun apply' takes
the patches.`,
		Example: `  sandboxrun batch tasks.yaml --out results --batch-budget-usd 20
  sandboxrun batch tasks.jsonl --shard 2/4 --out shard-2`,
	}
	s := cmd.Flags()
	f := &batchFlags{sandboxFlags: newSandboxFlags(cmd)}
	f.add("jobs", "int", "run `N` tasks at a time (default: what the CPUs and memory hold)")
	f.add("shard", "string", "run only part `I/N` of the tasks, counted from 1")
	f.add("batch-budget-usd", "float64", "start no more attempts once the batch has cost `USD`")
	s.BoolVar(&f.retryFailed, "retry-failed", false, "also run the tasks that failed earlier, afresh")
	s.BoolVar(&f.asJSON, "json", false, "print the summary as one JSON document")
	f.addShared()
	s.Lookup("out").Usage = "the batch's `DIR` (default: one for this task file in the state directory)"
	s.Lookup("workdir").Usage = "the `DIR` of tasks that name no workdir"
	_ = s.MarkHidden("copy")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return errors.New("name one task file, as in 'sandboxrun batch tasks.yaml'")
		}
		// Each task has a mode, a gate and a workdir of its own, which checkTasks looks at.
		shared, err := f.prepareAgent(cmd.Context(), lint.Use{AnyWorkdir: true}, nil)
		if err != nil {
			return err
		}
		config, err := f.batchConfig(cmd.Context(), args[0], &shared)
		if err != nil {
			return err
		}
		return runBatch(run.OnSignals(cmd.Context()), config, shared, f.asJSON)
	}
	return cmd
}

// batchConfig checks all that can be checked before a start, and completes shared.
func (f *batchFlags) batchConfig(ctx context.Context, path string, shared *agent.Config) (c batch.Config, err error) {
	c.Policy = shared.Options.Policy
	c.RetryFailed = f.retryFailed
	if f.set.Changed("copy") && !c.Policy.Workdir.Copy {
		return c, errors.New("--copy=false: a batch always works on copies; take the changes with 'sandboxrun apply'")
	}
	c.Policy.Workdir.Copy = true
	if err := errors.Join(
		run.Override(f.given, "jobs", &c.Jobs, run.Positive),
		run.Override(f.given, "batch-budget-usd", &c.BudgetUSD, run.Positive),
		run.Override(f.given, "shard", &c.Shard, batch.ParseShard),
	); err != nil {
		return c, err
	}
	if c.Tasks, err = batch.Load(path, shared.Options.Workdir, c.Policy); err != nil {
		return c, err
	}
	if c.Out = f.out; c.Out == "" {
		if c.Out, err = defaultBatchDir(path, shared.Options.Workdir, c.Shard); err != nil {
			return c, err
		}
	}
	ours := slices.DeleteFunc(slices.Clone(c.Tasks), func(t batch.Task) bool { return !t.In(c.Shard) })
	if err := checkTasks(ctx, path, ours, c); err != nil {
		return c, err
	}
	if _, err := shared.Provider(ctx); err != nil {
		return c, err
	}
	shared.Limiter = gateway.NewLimiter()
	c.Jobs, err = chooseJobs(ctx, shared.Engine, path, ours, c)
	return c, err
}

// defaultBatchDir is the same for the same command, so that it resumes.
func defaultBatchDir(path, workdir string, shard record.Shard) (string, error) {
	path, pathErr := filepath.Abs(path)
	workdir, workdirErr := filepath.Abs(workdir)
	parent, err := disk.StateDir("batches")
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q %d/%d", path, workdir, shard.Index, shard.Count))
	return filepath.Join(parent, fmt.Sprintf("%.40s-%.6x", filepath.Base(path), key)), errors.Join(pathErr, workdirErr, err)
}

func runBatch(ctx context.Context, config batch.Config, shared agent.Config, asJSON bool) error {
	config.Limiter = shared.Limiter
	if err := checkEarlierSignature(config.Out, shared.SignKey); err != nil {
		return err
	}
	b, err := batch.Open(config)
	if err != nil {
		return err
	}
	defer b.Close()
	listed, err := runs.Begin(b.Dir(), shared.Options.Workdir, true)
	if err != nil {
		warn("this batch is not in 'sandboxrun runs list': " + err.Error())
	}
	defer listed.Close()
	// The records are about to change, so an earlier signature becomes part of the batch's history.
	earlier := filepath.Join(b.Dir(), record.AttestationFile)
	err = os.Rename(earlier, filepath.Join(b.Dir(), record.BatchStateDir, "."+record.AttestationFile))
	if err == nil && shared.SignKey == nil {
		warn("this batch was signed, and no longer is: give --sign-key")
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	view := watchBatch(b, shared.Limiter, config.Jobs)
	shared.Options.Progress = func(line string) { view.noteOnce(shared.Redactor().Text(line)) }
	outcome, err := b.Run(ctx, batch.NewSandboxes(shared, b.Dir()), view.event)
	view.close()

	summary, format := report.Batch(b.Dir(), outcome.Summary), report.Text
	if asJSON {
		format = report.JSON
	}
	if err = errors.Join(err,
		storeReport(filepath.Join(b.Dir(), batch.MarkdownFile), report.Markdown, summary),
		storeReport(filepath.Join(b.Dir(), batch.JUnitFile), report.JUnit, summary),
		shared.SignKey.SignDir(b.Dir()),
		report.Write(os.Stdout, format, summary),
	); err != nil {
		outcome.ExitCode = cmp.Or(outcome.ExitCode, exitFailed)
	}
	sayWhatNext(b, outcome.Summary)
	return exit(outcome.ExitCode, err)
}

// checkEarlierSignature keeps a resumed batch from signing results that were altered since it last did.
func checkEarlierSignature(dir string, key *attest.Key) error {
	if key == nil || attest.ClaimedSigner(dir) == "" {
		return nil
	}
	if err := key.VerifyPath(dir); err != nil {
		return fmt.Errorf("%w: give another --out or, if you trust these records, remove their %s", err, record.AttestationFile)
	}
	return nil
}

func storeReport(path string, format report.Format, summary report.Record) error {
	var text bytes.Buffer
	if err := report.Write(&text, format, summary); err != nil {
		return err
	}
	return renameio.WriteFile(path, text.Bytes(), 0o644, renameio.WithTempDir(filepath.Dir(path)))
}

func sayWhatNext(b *batch.Batch, summary *record.Summary) {
	counts := b.Progress().Counts
	say("records: " + b.Dir())
	if left := counts.Total - counts.Ended(); left > 0 {
		say(fmt.Sprintf("%d unfinished: the same command resumes", left))
	}
	if counts.Failed > 0 {
		say(fmt.Sprintf("%d failed: to run those again, add --retry-failed", counts.Failed))
	}
	if slices.ContainsFunc(summary.Tasks, func(t record.Task) bool { return t.Status == record.Success && t.FilesChanged > 0 }) {
		say("to take the successful tasks' changes: sandboxrun apply " + asTyped(b.Dir()))
	}
}
