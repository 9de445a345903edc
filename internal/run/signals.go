package run

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
)

// ErrInterrupted is the cause of a context that a signal ended.
var ErrInterrupted = errors.New("interrupted")

type forcedKey struct{}

// OnSignals returns a context that the first SIGINT, SIGTERM or SIGHUP ends.
// The second makes every Job under it kill its sandbox at once, and the third
// has its default effect.
func OnSignals(ctx context.Context) context.Context {
	// A reader that leaves early must not kill us before the workdir is safe.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	signals, force := make(chan os.Signal, 2), make(chan struct{})
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	ctx, cancel := context.WithCancelCause(context.WithValue(ctx, forcedKey{}, force))
	go func() {
		<-signals
		cancel(ErrInterrupted)
		<-signals
		signal.Stop(signals)
		close(force)
	}()
	return ctx
}

// forced is closed on the second signal.
func forced(ctx context.Context) <-chan struct{} {
	force, _ := ctx.Value(forcedKey{}).(chan struct{})
	return force
}
