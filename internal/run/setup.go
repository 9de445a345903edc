package run

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// setUp prepares the sandbox for the work. If it fails, the work must not start.
func (j *Job) setUp(ctx context.Context) (err error) {
	line := j.config.Options.Policy.Setup.Run
	switch done, home := j.workspace.SetUp(); {
	case home != "":
		err = j.loadHome(ctx, home)
	case line != "" && !done:
		err = j.runSetup(ctx, line)
	default:
		return nil
	}
	if err == nil && !j.apart {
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
	shown := &lineWriter{redactor: j.config.redactor, show: j.config.Options.Progress}
	began := time.Now()
	code, err := j.Sandbox.SetUp(ctx, io.MultiWriter(&output, shown))
	shown.flush()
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

// Past these, the set-up's output would only flood a terminal or a log.
const (
	maxLines      = 10_000
	maxLineLength = 1000
)

// lineWriter shows output line by line, redacted and as plain text.
type lineWriter struct {
	redactor *redact.Redactor
	show     func(string)
	// unsettled may be the start of a secret. line has been redacted, and has no end yet.
	unsettled, line string
	count           int
}

func (w *lineWriter) Write(p []byte) (int, error) {
	if w.count <= maxLines {
		var ready string
		ready, w.unsettled = w.redactor.Settled(w.unsettled+string(p), len(p))
		w.add(ready)
	}
	return len(p), nil
}

func (w *lineWriter) flush() { w.add(w.redactor.Text(w.unsettled) + "\n") }

func (w *lineWriter) add(ready string) {
	// A progress bar ends its lines with a carriage return.
	for piece := range strings.Lines(strings.ReplaceAll(ready, "\r", "\n")) {
		w.line += piece[:min(len(piece), maxLineLength-len(w.line))]
		if strings.HasSuffix(piece, "\n") {
			w.endLine()
		}
	}
}

func (w *lineWriter) endLine() {
	line := strings.TrimRight(strings.ReplaceAll(w.line, "\t", "    "), " \n")
	w.line = ""
	if line == "" {
		return
	}
	w.count++
	if w.count <= maxLines {
		w.show("  | " + text.Line(line))
	} else if w.count == maxLines+1 {
		w.show("the rest of the set-up's output is not shown")
	}
}

// saveHome is all the work of a sandbox that is only for the set-up.
func saveHome(ctx context.Context, j *Job) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	archive := tarball.Stream(func(w io.Writer) error { return j.runGuest(ctx, "save-home", sandbox.Command{Stdout: w}) })
	defer archive.Close()
	if err := j.workspace.SaveHome(archive); err != nil {
		j.end(record.SetupFailed, "cannot save the HOME that the set-up left: "+err.Error())
		return err
	}
	j.Result.Status = record.Success
	return nil
}

func (j *Job) loadHome(ctx context.Context, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	archive := tarball.Stream(func(w io.Writer) error { return tarball.Pack(w, root, nil) })
	defer archive.Close()
	if err := j.runGuest(ctx, "load-home", sandbox.Command{Stdin: archive}); err != nil {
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
