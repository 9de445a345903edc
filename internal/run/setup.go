package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// SetUpOnce runs only the set-up phase, and saves the HOME that it leaves as
// the file home. Runs that have that file as Config.Home skip the phase.
func SetUpOnce(ctx context.Context, config Config, home string) *Job {
	return Do(ctx, config, func(ctx context.Context, j *Job) error {
		if err := j.saveHome(ctx, home); err != nil {
			j.end(record.SetupFailed, "cannot save the HOME that the set-up left: "+err.Error())
			return errors.Join(err, os.Remove(home))
		}
		j.Result.Status = record.Success
		return nil
	})
}

// setUp prepares the sandbox for the work. If it fails, the work must not start.
func (j *Job) setUp(ctx context.Context) (err error) {
	switch p := j.config.Options.Policy; {
	case j.config.Home != "":
		err = j.loadHome(ctx)
	case p.Setup.Run != "":
		err = j.runSetup(ctx, p.Setup.Run)
	default:
		return nil
	}
	if err == nil {
		err = WriteVerification(j.Dir, j.Sandbox.Report())
	}
	if err != nil {
		j.end(record.SetupFailed, err.Error())
	}
	return err
}

func (j *Job) runSetup(ctx context.Context, line string) error {
	j.config.Options.Progress("setting up: " + line)
	var output text.Tail
	began := time.Now()
	code, err := j.Sandbox.SetUp(ctx, &output)
	text := output.Text(j.Dir.Redact)
	j.Dir.Audit(record.Event{
		Kind: record.KindSetup, Input: line, Status: code, Failed: err != nil || code != 0,
		Text: text, DurationMS: time.Since(began).Milliseconds(),
	})
	if err == nil && code != 0 {
		return fmt.Errorf("setup.run exited with code %d:\n%s", code, text)
	}
	if err != nil && text != "" { // the reason will be what stopped it
		j.Result.Warnings = append(j.Result.Warnings, "the output of setup.run ends:\n"+text)
	}
	return err
}

func (j *Job) saveHome(ctx context.Context, path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	// Only the default for disk is wanted, which is the same on any machine.
	limits, _ := policy.Limits{Disk: j.config.Options.Policy.Limits.Disk}.Fit(1, 1<<30)
	err = j.runGuest(ctx, "save-home", sandbox.Command{Stdout: &boundedWriter{file, limits.Disk}})
	return errors.Join(err, file.Close())
}

func (j *Job) loadHome(ctx context.Context) error {
	file, err := os.Open(j.config.Home)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := j.runGuest(ctx, "load-home", sandbox.Command{Stdin: file}); err != nil {
		return fmt.Errorf("cannot restore the HOME that the set-up left: %w", err)
	}
	return j.Sandbox.Reverify(ctx)
}

func (j *Job) runGuest(ctx context.Context, subcommand string, command sandbox.Command) error {
	var stderr text.Tail
	command.Args = []string{sandbox.Guest, subcommand}
	command.Stderr = &stderr
	code, err := j.Sandbox.Run(ctx, command)
	if err == nil && code != 0 {
		err = fmt.Errorf("exit code %d: %s", code, stderr.Text(j.Dir.Redact))
	}
	return err
}

// boundedWriter keeps a sandbox from filling the host's disk, as a sparse file would.
type boundedWriter struct {
	to   io.Writer
	room int64
}

func (w *boundedWriter) Write(p []byte) (int, error) {
	if w.room -= int64(len(p)); w.room < 0 {
		return 0, errors.New("it is larger than limits.disk")
	}
	return w.to.Write(p)
}
