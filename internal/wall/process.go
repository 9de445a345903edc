package wall

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
)

// Command is a process to start. Package sandbox describes its fields.
type Command struct {
	Args, Env []string
	// Dir is where it starts, and "" for the workdir.
	Dir            string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	TTY            *Size
}

// Size is a terminal's size in characters.
type Size struct{ Rows, Cols uint16 }

// Process is a started Command.
type Process struct {
	box    *box
	stream *wire.Stream
	pid    int

	done chan struct{}
	code int
	err  error
}

// spawn asks the guest for a process. It has two callers: runProbe, whose
// command is fixed, and [Proved.Start].
func (b *box) spawn(ctx context.Context, c Command, dir string) (*Process, error) {
	if b.ctx.Err() != nil {
		return nil, context.Cause(b.ctx)
	}
	stream, spawned, err := wire.Spawn.Open(ctx, b.session, wire.Command{
		Args: wire.Bytes(c.Args),
		Env:  wire.Bytes(MergeEnv(b.plan.Env, c.Env)),
		Dir:  dir,
		TTY:  (*wire.Size)(c.TTY),
	})
	if err != nil {
		return nil, b.explain(err)
	}
	go func() {
		if c.Stdin != nil {
			_, _ = io.Copy(stream, c.Stdin)
		}
		_ = stream.CloseWrite()
	}()
	p := &Process{box: b, stream: stream, pid: spawned.PID, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer stream.Close()
		p.code, p.err = p.relay(c.Stdout, c.Stderr)
	}()
	return p, nil
}

// MergeEnv sorts variables, and keeps the last of each name.
func MergeEnv(lists ...[]string) []string {
	byName := map[string]string{}
	for _, variable := range slices.Concat(lists...) {
		name, _, _ := strings.Cut(variable, "=")
		byName[name] = variable
	}
	return slices.Sorted(maps.Values(byName))
}

// waitOrKill is Wait, but kills the process if ctx ends or the sandbox stops first.
func (p *Process) waitOrKill(ctx context.Context) (int, error) {
	select {
	case <-p.done:
		return p.Wait()
	case <-ctx.Done():
	case <-p.box.ctx.Done():
	}
	cause := cmp.Or(context.Cause(ctx), context.Cause(p.box.ctx))
	_ = p.Signal(syscall.SIGKILL)
	_ = p.stream.Close()
	<-p.done
	return 0, cause
}

// relay passes on the process's output until its exit.
func (p *Process) relay(stdout, stderr io.Writer) (int, error) {
	for {
		kind, body, err := p.stream.ReadFrame()
		if err != nil {
			return 0, p.box.explain(err)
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

// PID is what the guest says that the process has for an id.
func (p *Process) PID() int { return p.pid }

// Signal signals the process and its group. Numbers are Linux's.
func (p *Process) Signal(signal syscall.Signal) error {
	ctx, cancel := context.WithTimeout(context.Background(), windDown)
	defer cancel()
	_, err := wire.Signal.Call(ctx, p.box.session, wire.SignalRequest{PID: p.pid, Signal: int(signal)})
	return err
}

// Resize sets the size of the process's terminal.
func (p *Process) Resize(size Size) error {
	ctx, cancel := context.WithTimeout(context.Background(), windDown)
	defer cancel()
	_, err := wire.Resize.Call(ctx, p.box.session, wire.ResizeRequest{PID: p.pid, Size: wire.Size(size)})
	return err
}
