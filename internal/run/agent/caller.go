package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/claude/caller"
	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/terminal"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// RunFor runs the CLI for a person or an SDK program, on this process's stdin and stdout. Its results are Host's.
func RunFor(ctx context.Context, config Config, request *caller.Request) (*run.Job, error) {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	d := &driver{request: request, out: request.NewOutput(os.Stdout, abandon), links: linksFor(request.Places)}
	narrowed := *config.Options.Policy
	narrowed.Agent.Tools = request.Tools
	config.Options.Policy = &narrowed
	config.Options.Files = append(config.Options.Files, d.links.files...)
	config.Mode = request.Mode
	config.Models = request.Models
	config.AnyMode = narrowed.Agent.Mode == "" // a caller may change it before its first prompt
	config.Attended = request.Interactive || request.FromSDK()
	config.OnMessage = d.out.Message

	j, err := Host(ctx, config, d.drive)
	if err != nil {
		return nil, err
	}
	if request.FromSDK() && !d.started {
		caller.Refuse(os.Stdin, os.Stdout, fmt.Errorf("%s: %s", j.Result.Status, j.Result.Reason))
	}
	return j, d.out.End(j.Result)
}

// driver is one run of a caller's request.
type driver struct {
	*Session
	request *caller.Request
	out     *caller.Output
	links   links
	started bool
}

func (d *driver) drive(ctx context.Context, s *Session) error {
	d.Session = s
	if len(d.links.late) > 0 {
		if err := s.Guest(ctx, nil, append([]string{"link-workdir"}, d.links.late...)...); err != nil && ctx.Err() == nil {
			s.Result.Warnings = append(s.Result.Warnings, "the workdir's path on the host does not work inside: "+err.Error())
		}
	}
	if addition := d.request.Instructions; addition != "" {
		if _, err := s.addInstructions(ctx, addition); err != nil {
			return err
		}
	}
	s.Result.Prompt = record.Event{Text: d.request.Prompt}.Redacted(s.Redactor.Text).Text
	command := sandbox.Command{Env: d.request.Env(os.Getenv)}
	for _, arg := range d.request.Args(d.links.places) {
		command.Args = append(command.Args, string(s.withoutKey([]byte(arg))))
	}
	if d.request.Interactive {
		return d.onTerminal(ctx, command)
	}
	return d.onPipes(ctx, command)
}

// withoutKey keeps the model's key out of the sandbox. A caller hands it on with
// its whole environment when it describes an MCP server.
func (s *Session) withoutKey(data []byte) []byte {
	for _, secret := range s.upstream.Secrets() {
		data = bytes.ReplaceAll(data, []byte(secret), []byte(gateway.Placeholder))
	}
	return data
}

func (d *driver) onTerminal(ctx context.Context, command sandbox.Command) error {
	if err := d.PutHome(ctx, claude.StateFile, claude.Onboarded(d.Sandbox.Cwd(), gateway.Placeholder)); err != nil {
		return err
	}
	code, err := terminal.RunSuspendable(ctx, d.Start, command, claude.Suspended)
	if err != nil {
		return err
	}
	return d.Conclude(ctx, code, "")
}

func (d *driver) onPipes(ctx context.Context, command sandbox.Command) error {
	var stderr text.Tail
	command.Stderr = &stderr
	start := d.runPrinting
	if d.request.FromSDK() {
		start = d.runRelayed
	}
	d.started = true
	code, err := start(ctx, command)
	if refused, ok := errors.AsType[refusal](err); ok {
		d.Result.Status = record.PolicyViolation
		d.Result.Reason = refused.Error()
		return nil
	}
	if err != nil {
		return err
	}
	said := stderr.Text(d.Redactor.Text)
	if code == 0 && said != "" {
		d.Result.Warnings = append(d.Result.Warnings, "the CLI said: "+said)
	}
	return d.Conclude(ctx, code, said)
}

func (d *driver) runPrinting(ctx context.Context, command sandbox.Command) (code int, err error) {
	command.Stdout = d.stream.Writer(d.stream.Observe)
	if !terminal.Is(os.Stdin) {
		command.Stdin = os.Stdin
	}
	process, err := d.Start(ctx, command)
	if err != nil {
		return 0, err
	}
	return await(ctx, process)
}

// refusal is something in the caller's input that ends the session.
type refusal struct{ error }

func (d *driver) runRelayed(ctx context.Context, command sandbox.Command) (code int, err error) {
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	stdin, toCLI := io.Pipe()
	defer stdin.Close()
	defer context.AfterFunc(ctx, func() { _ = toCLI.Close() })()
	relay := &caller.Relay{
		Hooks: d.Hooks, Observe: d.stream.Observe, WithoutKey: d.withoutKey, AddInstructions: d.addInstructions,
		ToCaller: d.out.Line, ToCLI: toCLI, Cwd: d.Sandbox.Cwd(),
	}
	command.Stdin = stdin
	command.Stdout = d.stream.Writer(relay.FromCLI)
	d.out.CheckTurn = func() (record.Status, string) { return d.checkTurn(ctx) }

	process, err := d.Start(ctx, command)
	if err != nil {
		return 0, err
	}
	d.cliPID.Store(int64(process.PID()))
	go func() {
		if err := relay.FromCaller(ctx, os.Stdin); err != nil {
			refuse(refusal{err})
		}
		_ = toCLI.Close()
	}()
	code, err = await(ctx, process)
	if refused, ok := errors.AsType[refusal](context.Cause(ctx)); ok {
		return 0, refused
	}
	return code, err
}
