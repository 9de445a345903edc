package caller

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/agent"
	"github.com/sandboxrun/sandboxrun/internal/run/terminal"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Interactive reports whether the CLI is to draw on the user's terminal.
func (r *Request) Interactive() bool { return !r.print && r.output == formatText && terminal.Present() }

// Run runs the CLI on this process's stdin and stdout. Its results are those of [agent.Host].
func (r *Request) Run(ctx context.Context, config agent.Config) (*run.Job, error) {
	upstream, err := config.Upstream()
	if err != nil {
		return nil, err
	}
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	d := &driver{Request: r, secrets: upstream.Secrets(), out: &output{to: os.Stdout, format: r.output, abandon: abandon}}
	narrowed := *r.policy
	narrowed.Agent.Tools, config.Args = r.narrowTools()
	config.Options.Policy = &narrowed
	config.Mode = r.Mode
	config.Attended = r.Interactive() || r.input == formatStream
	config.Env, config.OnMessage = r.environment(os.Getenv), d.out.message
	// A caller may change the mode before its first prompt.
	config.AnyMode = r.policy.Agent.Mode == ""
	links := linksFor(r.places)
	config.Options.Files = append(config.Options.Files, links.files...)
	for _, place := range links.places {
		config.Args = append(config.Args, "--add-dir="+place) // or the CLI asks before it reads there
	}

	j, err := agent.Host(ctx, config, func(ctx context.Context, s *agent.Session) error {
		if len(links.late) > 0 {
			if err := s.Guest(ctx, nil, append([]string{"link-workdir"}, links.late...)...); err != nil && ctx.Err() == nil {
				s.Result.Warnings = append(s.Result.Warnings, "the workdir's path on the host does not work inside: "+err.Error())
			}
		}
		return d.drive(ctx, s)
	})
	if err != nil {
		return nil, err
	}
	if r.input == formatStream && !d.started {
		Refuse(fmt.Errorf("%s: %s", j.Result.Status, j.Result.Reason))
	}
	return j, d.out.end(j.Result)
}

// driver is one run of a Request.
type driver struct {
	*Request
	secrets []string
	started bool
	out     *output
}

func (d *driver) drive(ctx context.Context, s *agent.Session) error {
	command := sandbox.Command{Args: slices.Clone(d.args)}
	if d.addition != "" && len(d.policy.Agent.Instructions) > 0 {
		if _, err := s.AddInstructions(ctx, string(d.conceal([]byte(d.addition)))); err != nil {
			return err
		}
	} else if d.addition != "" {
		command.Args = append(command.Args, "--append-system-prompt="+d.addition)
	}
	if !d.Interactive() {
		// Whatever the caller's format, we need every message for the records.
		command.Args = append(command.Args, "--print", "--verbose", "--output-format="+formatStream, "--input-format="+d.input)
	}
	if d.prompt != "" {
		s.Result.Prompt = record.Event{Text: d.prompt}.Redacted(s.Redactor.Text).Text
		command.Args = append(command.Args, "--", d.prompt)
	}
	for i, arg := range command.Args {
		command.Args[i] = string(d.conceal([]byte(arg)))
	}
	if d.Interactive() {
		return d.onTerminal(ctx, s, command)
	}
	return d.onPipes(ctx, s, command)
}

// conceal keeps the model's key out, which a caller hands on with its whole
// environment when it describes an MCP server.
func (d *driver) conceal(data []byte) []byte {
	for _, secret := range d.secrets {
		data = bytes.ReplaceAll(data, []byte(secret), []byte(gateway.Placeholder))
	}
	return data
}

func (d *driver) onTerminal(ctx context.Context, s *agent.Session, command sandbox.Command) error {
	if err := s.PutHome(ctx, claude.StateFile, claude.Onboarded(sandbox.Workdir, gateway.Placeholder)); err != nil {
		return err
	}
	command.Env = claude.InteractiveEnv
	code, err := terminal.RunSuspendable(ctx, s.Start, command, claude.Suspended)
	if err != nil {
		return err
	}
	return s.Conclude(ctx, code, "")
}

func (d *driver) onPipes(ctx context.Context, s *agent.Session, command sandbox.Command) error {
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	var stderr text.Tail
	command.Stdout, command.Stderr = s.Output(s.Observe), &stderr
	ready := make(chan struct{})
	if d.input == formatStream {
		stdin, toCLI := io.Pipe()
		defer stdin.Close()
		defer context.AfterFunc(ctx, func() { _ = toCLI.Close() })()
		r := &relay{
			policy: d.policy, hooks: s.Hooks, observe: s.Observe, conceal: d.conceal,
			toCaller: d.out.line, toCLI: toCLI, open: map[string][]byte{},
		}
		if len(d.policy.Agent.Instructions) > 0 {
			r.instruct = s.AddInstructions
		}
		command.Stdin, command.Stdout = stdin, s.Output(r.fromCLI)
		if d.policy.Hooks.Gate.Run != "" || d.policy.Agent.OutputSchema != "" {
			command.Env = claude.ForegroundEnv(d.policy)
		}
		d.out.verdict = func(succeeded bool) (record.Status, string) { return verdict(ctx, s, succeeded) }
		go func() {
			<-ready
			if err := r.fromCaller(ctx, os.Stdin); err != nil {
				refuse(refusal{err})
			}
			_ = toCLI.Close()
		}()
	} else if !terminal.Is(os.Stdin) {
		command.Stdin = os.Stdin
	}
	d.started = true
	process, err := s.Start(ctx, command)
	if err == nil && d.input == formatStream {
		err = s.NoteProcesses(ctx)
	}
	close(ready)
	code := 0
	if err == nil {
		code, err = agent.Await(ctx, process)
	}
	if refused, ok := errors.AsType[refusal](context.Cause(ctx)); ok {
		s.Result.Status, s.Result.Reason = record.PolicyViolation, refused.Error()
		return nil
	} else if err != nil {
		return err
	}
	said := stderr.Text(s.Redactor.Text)
	if code == 0 && said != "" {
		s.Result.Warnings = append(s.Result.Warnings, "the CLI said: "+said)
	}
	return s.Conclude(ctx, code, said)
}

// verdict gives the status of a turn, or "" if its result is to wait.
func verdict(ctx context.Context, s *agent.Session, succeeded bool) (status record.Status, reason string) {
	switch {
	case ctx.Err() != nil || succeeded && s.Hooks.Paused():
		return "", ""
	case !succeeded:
		return record.Success, "" // we have nothing to add to the CLI's own error
	}
	if status, reason = s.CheckTurn(ctx); ctx.Err() != nil {
		return "", ""
	}
	return status, reason
}

// refusal is something in the caller's input that ends the session.
type refusal struct{ error }

// FromSDK reports whether args are those of a program that will send control requests.
func FromSDK(args []string) bool {
	i := slices.Index(args, "--input-format")
	return slices.Contains(args, "--input-format="+formatStream) || i >= 0 && i+1 < len(args) && args[i+1] == formatStream
}

// Refuse answers an SDK's first request with err, for a CLI that never started.
// The Python SDK puts that in its exception, but not what is on stderr.
func Refuse(err error) {
	first := make(chan object, 1)
	go func() {
		line, _ := bufio.NewReader(io.LimitReader(os.Stdin, maxLine)).ReadBytes('\n')
		first <- parse(line)
	}()
	select {
	case m := <-first:
		if m.text("type") == "control_request" {
			_, _ = os.Stdout.Write(text.JSONLine(failure(m.text("request_id"), err)))
		}
	case <-time.After(2 * time.Second):
	}
}
