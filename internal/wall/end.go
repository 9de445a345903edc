package wall

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// ErrMayLive means that the engine could neither remove a container nor tell that it has ended.
var ErrMayLive = errors.New("the sandbox may still be running")

var errClosed = errors.New("the sandbox is closed")

// supervise stops the sandbox at its time limit, and notices when it ends by itself.
func (b *box) supervise() {
	b.background.Go(b.keepTime)
	b.background.Go(func() {
		select {
		case <-b.session.Done():
			b.stop(b.whyLost())
		case <-b.ctx.Done():
			select {
			case <-b.session.Done():
			case <-time.After(windDown):
				_ = b.container.Close()
			}
		}
	})
}

func (b *box) keepTime() {
	began := time.Now()
	for left := b.timeout; left > 0; left = b.allowedTime() - time.Since(began) {
		select {
		case <-b.ctx.Done():
			return
		case <-time.After(left):
		}
	}
	b.stop(fmt.Errorf("%w (%s): raise it with --timeout or limits.timeout", ErrTimeout, b.timeout))
}

func (b *box) allowedTime() time.Duration {
	if b.request.Held == nil {
		return b.timeout
	}
	return b.timeout + min(b.request.Held(), b.timeout)
}

func (b *box) whyLost() error {
	if cause := context.Cause(b.ctx); cause != nil {
		return cause
	}
	exit := b.exit()
	if err := b.container.Close(); explainsEnd(err) {
		return err
	}
	// An engine also reports an earlier kill of any other process. The guest's own gives 137.
	if exit.OutOfMemory && exit.Code > 128 {
		limit := units.BytesSize(float64(b.plan.Limits.Memory))
		return fmt.Errorf("%w (%s): raise it with --memory or limits.memory", ErrOutOfMemory, limit)
	}
	return fmt.Errorf("%w: %s", ErrLost, describe(exit))
}

// explain replaces the error of a broken stream with why the sandbox stopped.
func (b *box) explain(err error) error {
	select {
	case <-b.session.Done():
	case <-time.After(100 * time.Millisecond):
		return err
	}
	select {
	case <-b.ctx.Done():
		return context.Cause(b.ctx)
	case <-time.After(stepTimeout):
		return err
	}
}

// exit closes the container and returns how its guest ended.
func (b *box) exit() Exit {
	_ = b.container.Close()
	exit, err := b.wait()
	if err != nil {
		return Exit{Code: -1, Stderr: err.Error()}
	}
	return exit
}

func (b *box) wait() (Exit, error) {
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	return b.container.Wait(ctx)
}

func describe(exit Exit) string {
	return strings.TrimSpace(fmt.Sprintf("the guest exited with code %d %s", exit.Code, exit.Stderr))
}

// giveUp undoes a start that was refused. Where no probe got to say why, a disruption is the better reason.
func (b *box) giveUp(refusal error) error {
	if err := b.close(); errors.Is(err, ErrDisrupted) && b.report.Load() == nil {
		return Refuse(b.identity, "kernel.engine", "the sandbox lasts until it is proved", err)
	}
	return refusal
}

// explainsEnd reports whether an error of a container's Close says why it ended.
func explainsEnd(err error) bool { return errors.Is(err, ErrViolation) || errors.Is(err, ErrDisrupted) }

// close undoes a start, however far it got.
func (b *box) close() (err error) {
	b.stop(errClosed)
	if b.container != nil {
		err = b.container.Close()
	}
	if b.session != nil {
		_ = b.session.Close()
	}
	b.removeCanaries()
	b.background.Wait()
	if err == nil || explainsEnd(err) {
		return err
	}
	if _, unknown := b.wait(); unknown != nil {
		return fmt.Errorf("%w: %w", ErrMayLive, err)
	}
	return err
}
