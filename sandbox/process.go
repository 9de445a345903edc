package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"syscall"

	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
)

// Command is a process to start in the sandbox's workdir.
type Command struct {
	// Args[0] is looked up in the sandbox's PATH. If it cannot be run, the
	// process ends as in a shell: with a line on stderr and code 126 or 127.
	Args []string
	// Env is added to the sandbox's variables.
	Env []string
	// A nil Stdin is empty, and a nil Stdout or Stderr discards. The two are
	// never written at the same time.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// TTY, if set, gives the process a terminal. All output is then Stdout.
	TTY *Size
}

// Size is a terminal's size in characters.
type Size struct{ Rows, Cols uint16 }

// Process is a started Command.
type Process struct {
	sandbox *Verified
	stream  *wire.Stream
	pid     int

	done chan struct{}
	code int
	err  error
}

// Start starts a process. ctx bounds the start only.
func (v *Verified) Start(ctx context.Context, c Command) (*Process, error) {
	return v.spawn(ctx, c, Workdir)
}

// Run starts a process and waits for its exit code. If ctx ends or the sandbox
// stops first, it kills the process and returns the cause.
func (v *Verified) Run(ctx context.Context, c Command) (int, error) { return v.run(ctx, c, Workdir) }

func (v *Verified) run(ctx context.Context, c Command, dir string) (int, error) {
	p, err := v.spawn(ctx, c, dir)
	if err != nil {
		return 0, err
	}
	select {
	case <-p.done:
		return p.Wait()
	case <-ctx.Done():
	case <-v.ctx.Done():
	}
	cause := cmp.Or(context.Cause(ctx), context.Cause(v.ctx))
	_, _ = p.Signal(syscall.SIGKILL), p.stream.Close()
	<-p.done
	return 0, cause
}

func (v *Verified) spawn(ctx context.Context, c Command, dir string) (*Process, error) {
	// Only the probe, which starts from the root, may run with no verdict.
	if dir == Workdir && v.Report() == nil {
		return nil, errors.New("the sandbox was not made by Start")
	}
	if v.ctx.Err() != nil {
		return nil, context.Cause(v.ctx)
	}
	stream, spawned, err := wire.Spawn.Open(ctx, v.session, wire.Command{
		Args: wire.Bytes(c.Args), Env: wire.Bytes(merge(v.plan.Env, c.Env)), Dir: dir, TTY: (*wire.Size)(c.TTY),
	})
	if err != nil {
		return nil, v.explain(err)
	}
	go func() {
		if c.Stdin != nil {
			_, _ = io.Copy(stream, c.Stdin)
		}
		_ = stream.CloseWrite()
	}()
	p := &Process{sandbox: v, stream: stream, pid: spawned.PID, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer stream.Close()
		p.code, p.err = p.relay(c.Stdout, c.Stderr)
	}()
	return p, nil
}

// relay passes on the process's output until its exit.
func (p *Process) relay(stdout, stderr io.Writer) (int, error) {
	for {
		kind, body, err := p.stream.ReadFrame()
		if err != nil {
			return 0, p.sandbox.explain(err)
		}
		out := stdout
		switch kind {
		case wire.Data:
		case wire.Stderr:
			out = stderr
		default:
			exit := wire.Exit{Code: -1}
			if json.Unmarshal(body, &exit) != nil || exit.Code < 0 || exit.Code > 255 {
				return 0, wire.ErrProtocol
			}
			return exit.Code, nil
		}
		if out == nil {
			continue
		}
		if _, err := out.Write(body); errors.Is(err, syscall.EPIPE) {
			// Closing the stream breaks the process's own pipe in turn.
			return 128 + int(syscall.SIGPIPE), nil
		} else if err != nil {
			return 0, err
		}
	}
}

// Wait returns the exit code, which is 128 plus the signal for a process that
// was killed, once all its output is written. An error means that there is no
// code: the output could not be written, or the sandbox stopped.
func (p *Process) Wait() (int, error) {
	<-p.done
	return p.code, p.err
}

// Signal signals the process and its group. Numbers are Linux's.
func (p *Process) Signal(signal syscall.Signal) error {
	ctx, cancel := context.WithTimeout(context.Background(), windDown)
	defer cancel()
	_, err := wire.Signal.Call(ctx, p.sandbox.session, wire.SignalRequest{PID: p.pid, Signal: int(signal)})
	return err
}

// Resize sets the size of the process's terminal.
func (p *Process) Resize(size Size) error {
	ctx, cancel := context.WithTimeout(context.Background(), windDown)
	defer cancel()
	_, err := wire.Resize.Call(ctx, p.sandbox.session, wire.ResizeRequest{PID: p.pid, Size: wire.Size(size)})
	return err
}
