// Package run is what every way in shares. [Prepare] checks what was asked for,
// and [Do] makes the run's directory, starts and proves the sandbox, does the
// work, closes, and tells the truth.
package run

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run/runs"
	"github.com/sandboxrun/sandboxrun/internal/run/services"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
	"github.com/sandboxrun/sandboxrun/verify"
)

// ExitKilled is the exit code of a process that SIGKILL ended.
const ExitKilled = 128 + 9

// grace is how long the work has to stop by itself once it is interrupted.
const grace = 10 * time.Second

// Job is one run.
type Job struct {
	// Sandbox is nil if the start was refused, and Dir if it could not be made.
	Sandbox *sandbox.Verified
	Dir     *record.Dir
	Result  *record.Result
	// Services is set by WithServices.
	Services *services.Group
	// Err is a mistake of the user's that kept the run from starting.
	Err error
	// Refusal is why the start was refused, if it was.
	Refusal error
	// Fault is a failure of our own, such as a record that could not be written.
	Fault error

	// Killed is set by the work if SIGKILL ended its own process, the CLI or exec's command.
	Killed bool

	config    Config
	listed    *runs.Start
	workspace *workspace.Workspace
	cache     *workspace.Cache
	// origin is what Config.KeepStart keeps.
	origin *workspace.Base
	// apart says that the job is only the set-up or the fresh gate of another, whose directory it shares.
	apart bool
	// disruption is set if a cluster lost the job's sandbox, or that of its set-up or fresh gate.
	disruption error
	// workBegan is when the set-up was over.
	workBegan time.Time
}

// ExitCode is the program's exit code for how the job ended.
func (j *Job) ExitCode() int {
	if j.Err != nil {
		return 2
	}
	return j.Result.Status.ExitCode()
}

// Do calls work in a verified sandbox, and writes result.json for every ending.
//
// work sets Result.Status; an error from it means agent_error unless it set
// another. Its context ends when ctx does or the sandbox stops, and it should
// then wind down: the sandbox is killed soon after.
func Do(ctx context.Context, config Config, work func(context.Context, *Job) error) *Job {
	j := &Job{config: config, Result: &record.Result{StartedAt: time.Now().UTC()}}
	var err error
	if j.Dir, err = CreateDir(config.Options.Workdir, config.Out); err != nil {
		j.Err = err
		j.end(record.Refused, err.Error())
		return j
	}
	j.Dir.SetRedact(config.redactor.Text)
	j.list()
	defer j.listed.Close()
	if err := j.start(ctx); err != nil {
		j.refuse(ctx, err)
	} else {
		j.Result.PreparationMS = time.Since(j.Result.StartedAt).Milliseconds()
		j.conclude(ctx, j.work(ctx, work))
	}
	j.release()
	j.write()
	return j
}

// list makes the run known to `runs list`. A batch is listed as one.
func (j *Job) list() {
	if j.config.Options.Internal.Base != nil || j.config.makeBase != nil {
		return
	}
	var err error
	if j.listed, err = runs.Begin(j.Dir.Path, j.config.Options.Workdir, false); err != nil {
		j.Result.Warnings = append(j.Result.Warnings, "this run is not in 'sandboxrun runs list': "+err.Error())
	}
}

// CreateDir makes out the directory of a new run in workdir.
func CreateDir(workdir, out string) (*record.Dir, error) {
	if err := workspace.CheckResultsDir(workdir, out); err != nil {
		return nil, err
	}
	return record.Create(out)
}

func (j *Job) start(ctx context.Context) (err error) {
	options := &j.config.Options
	options.RunDir = j.Dir.Path
	options.Internal.Audit = j.Dir.Audit
	// Writing a record waits for the disk, which the start need not.
	asked := options.Policy
	stored := sync.OnceValue(func() error { return storePolicy(j.Dir, asked, j.config.redactor) })
	go stored()    //nolint:errcheck // The call after the start reports it.
	defer stored() //nolint:errcheck // A refusal comes first.
	if j.config.Equip != nil {
		if err := j.config.Equip(ctx, options); err != nil {
			return err
		}
	}
	if err := j.startSandbox(ctx); err != nil {
		return err
	}
	for _, p := range j.Sandbox.Packages() {
		j.Result.Packages = append(j.Result.Packages, record.Package(p))
	}
	err = errors.Join(stored(), WriteVerification(j.Dir, j.Sandbox.Report()))
	if err == nil && j.config.KeepStart {
		err = j.keepStart(ctx)
	}
	if err != nil {
		_, _ = j.Sandbox.Close()
		j.Sandbox = nil
	}
	return err
}

// WriteVerification stores report as the run's verification.json.
func WriteVerification(dir *record.Dir, report *verify.Report) error {
	return writeReport(dir, record.VerificationFile, report)
}

func writeReport(dir *record.Dir, name string, report *verify.Report) error {
	data, err := json.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	return dir.WriteFile(name, append(data, '\n'))
}

func (j *Job) refuse(ctx context.Context, err error) {
	if ctx.Err() != nil {
		j.end(record.Interrupted, "interrupted before anything started")
		return
	}
	if j.noteDisruption(err); j.disruption != nil {
		j.end(record.Interrupted, j.disruption.Error())
		return
	}
	if j.endInSetup(err) {
		return
	}
	j.Refusal = err
	if _, usage := errors.AsType[*policy.Error](err); usage {
		j.Err = err
	}
	if refused, ok := errors.AsType[*sandbox.RefusedError](err); ok && refused.Report != nil {
		err = errors.Join(err, WriteVerification(j.Dir, refused.Report))
	}
	j.end(record.Refused, err.Error())
}

// work runs the work, and kills the sandbox under it if it does not stop when asked.
func (j *Job) work(ctx context.Context, work func(context.Context, *Job) error) error {
	workCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	box := j.Sandbox.Context()
	defer context.AfterFunc(box, func() { cancel(context.Cause(box)) })()

	done := make(chan struct{})
	defer close(done)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-done:
			return
		case <-forced(ctx):
		case <-time.After(grace):
		}
		_, _ = j.Sandbox.Close()
	})()
	if err := j.setUp(workCtx); err != nil {
		return err
	}
	j.workBegan = time.Now()
	return work(workCtx, j)
}

// conclude closes the sandbox and settles the status. What we saw ourselves
// outranks what the work made of it.
func (j *Job) conclude(ctx context.Context, workErr error) {
	r := j.Result
	stopped := context.Cause(j.Sandbox.Context())
	interrupted := context.Cause(ctx)
	outcome, closeErr := j.Sandbox.Close()
	if j.noteDisruption(closeErr) {
		closeErr = nil
	}
	r.ChangedFiles = outcome.Changed
	r.Commits = outcome.Commits
	r.Branch = j.Dir.Redact(outcome.Branch)
	r.Warnings = append(r.Warnings, outcome.Warnings...)
	r.Hints = append(r.Hints, outcome.Hints...)
	r.Resources = record.Resources{
		PeakMemoryBytes: outcome.PeakMemory,
		CPUTimeMS:       outcome.CPUTime.Milliseconds(),
		OOMKills:        outcome.OOMKills,
	}
	for _, path := range outcome.Changed {
		if !j.apart {
			j.Dir.Audit(record.Event{Kind: record.KindChange, Input: path})
		}
	}

	if _, refused := errors.AsType[*sandbox.RefusedError](workErr); refused {
		j.refuse(ctx, workErr)
	} else if workErr != nil && (r.Status == "" || r.Status == record.Success) {
		j.end(record.AgentError, workErr.Error())
	}
	switch {
	case len(outcome.Violations) > 0:
		j.end(record.PolicyViolation, strings.Join(outcome.Violations, "\n"))
	case errors.Is(stopped, sandbox.ErrViolation):
		j.end(record.PolicyViolation, stopped.Error())
	case errors.Is(interrupted, ErrInterrupted):
		j.end(record.Interrupted, "stopped by a signal; nothing was undone")
	case interrupted != nil:
		j.end(record.Interrupted, "called off by the batch or the program that started it; nothing was undone")
	case j.disruption != nil:
		j.end(record.Interrupted, j.disruption.Error())
	case errors.Is(stopped, sandbox.ErrTimeout):
		j.end(record.Timeout, stopped.Error())
	case errors.Is(stopped, sandbox.ErrOutOfMemory):
		j.end(record.OutOfMemory, stopped.Error())
	case errors.Is(stopped, sandbox.ErrLost):
		j.end(record.AgentError, stopped.Error())
	case outcome.OOMKills > 0 && j.Killed && r.Status == record.AgentError:
		j.end(record.OutOfMemory, j.memoryLimit())
	case outcome.OOMKills > 0:
		r.Warnings = append(r.Warnings, fmt.Sprintf("the kernel killed %d process(es): %s", outcome.OOMKills, j.memoryLimit()))
	}
	j.hintAtDroppedVariables()
	j.fault(closeErr)
}

// noteDisruption reports whether err is one. Whatever else the work made of it is then no verdict.
func (j *Job) noteDisruption(err error) bool {
	if !errors.Is(err, sandbox.ErrDisrupted) {
		return false
	}
	j.disruption = err
	return true
}

// Disrupted reports whether a run ended because a cluster lost its sandbox, so that another try may go well.
func Disrupted(r *record.Result) bool {
	return r.Status == record.Interrupted && strings.Contains(r.Reason, sandbox.ErrDisrupted.Error())
}

func (j *Job) memoryLimit() string {
	limit := ""
	for _, p := range j.Sandbox.Report().Probes {
		if p.ID == "limits.memory" {
			limit = p.Observed
		}
	}
	return fmt.Sprintf("%v (%s): raise it with --memory or limits.memory", sandbox.ErrOutOfMemory, limit)
}

func (j *Job) end(status record.Status, reason string) {
	j.Result.Status = status
	j.Result.Reason = reason
}

// fault records a failure of our own, after which the run is no success.
func (j *Job) fault(err error) {
	j.Fault = errors.Join(j.Fault, err)
	switch {
	case err == nil:
	case j.Result.Status == record.Success:
		j.end(record.AgentError, err.Error())
	default:
		j.Result.Warnings = append(j.Result.Warnings, err.Error())
	}
}

func (j *Job) write() {
	r := j.Result
	// A mistake of the user's touches nothing. In a batch it is one task's result.
	if j.Err != nil && j.config.Options.Internal.Base == nil && j.config.makeBase == nil {
		j.fault(j.Dir.Undo())
		j.listed.Undo()
		return
	}
	j.fault(j.Dir.Close())
	r.DurationMS = time.Since(r.StartedAt).Milliseconds() - r.PreparationMS
	r.Reason = j.Dir.Redact(r.Reason)
	for _, list := range [][]string{r.Warnings, r.Hints, r.ChangedFiles} {
		for i, text := range list {
			list[i] = j.Dir.Redact(text)
		}
	}
	j.fault(j.Dir.WriteResult(r))
	if err := j.config.SignKey.SignDir(j.Dir.Path); err != nil {
		j.fault(err)
		j.fault(j.Dir.WriteResult(r))
	}
}
