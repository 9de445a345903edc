package kubernetes

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sandboxrun/sandboxrun/internal/cluster/api"
	"github.com/sandboxrun/sandboxrun/internal/cluster/pod"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

const (
	// tries is how many pods a start may lose before anything has run.
	tries = 3
	// minPids has room for the threads of the guest, and of the keeper's three processes.
	minPids = 40
	// unheeded is how long the cluster may ignore a Job before we say so.
	unheeded = 20 * time.Second
)

// sending bounds the uploads in progress, each of which holds a compressor.
var sending = make(chan struct{}, 16)

// Start implements [sandbox.Engine]. It waits for as long as the cluster has no room, and says why.
func (e *Engine) Start(ctx context.Context, spec *sandbox.Spec) (sandbox.Container, error) {
	if _, err := e.Host(ctx); err != nil {
		return nil, err
	}
	if !spec.Copy {
		return nil, &policy.Error{Message: "a pod cannot work on this machine's files", Fix: "set workdir.copy"}
	}
	if spec.Limits.Pids < minPids {
		return nil, &policy.Error{
			Message: "a pod's keeper counts towards limits.pids, and leaves too few", Fix: fmt.Sprintf("set it to %d or more", minPids),
		}
	}
	p, err := e.newPlan(ctx, spec)
	if err != nil {
		return nil, err
	}
	for try := 1; ; try++ {
		c, err := e.launch(ctx, p, p.request.Job())
		if !errors.Is(err, wall.ErrDisrupted) || try == tries || ctx.Err() != nil {
			return c, err
		}
		p.progress(fmt.Sprintf("warning: %v; starting another", err))
	}
}

func (e *Engine) launch(ctx context.Context, p *plan, job *batchv1.Job) (sandbox.Container, error) {
	c := newRunning(e.client, p, job)
	ctx, cancel := context.WithTimeoutCause(ctx, pod.MaxQueue, fmt.Errorf("the cluster had no room for the pod in %s", pod.MaxQueue))
	defer cancel()
	defer context.AfterFunc(ctx, func() { c.fail(context.Cause(ctx)) })()
	defer time.AfterFunc(unheeded, c.sayUnheeded).Stop()
	for _, step := range []func() error{c.create, c.fill, c.connect} {
		if err := step(); err != nil {
			c.remove()
			return nil, err
		}
	}
	return c, nil
}

// create tries again while a quota on Jobs is full, which no watch would tell, or the server is unwell.
func (c *running) create() error {
	const longest = 16 * time.Second
	for pause := time.Second; ; pause = min(2*pause, longest) {
		err := c.client.Create(c.ctx, c.job)
		switch {
		case err == nil, apierrors.IsAlreadyExists(err): // The answer to an earlier try was lost.
			c.made = true
			go c.follow()
			return nil
		case pod.Passes(err.Error()):
		case api.Denied(err):
			return fmt.Errorf("the cluster does not take the Job: %w", err)
		case pause == longest:
			return fmt.Errorf("the cluster does not make the Job: %w", err)
		}
		c.sayWaiting(err.Error())
		select {
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		case <-time.After(pause):
		}
	}
}

// open waits until a container runs, and connects to it by way of another, or of itself.
func (c *running) open(container, through string) (*api.Stream, error) {
	state, err := c.until(func(s pod.State) bool { return s.Container(container).Running != nil })
	if err != nil {
		return nil, err
	}
	return c.client.Connect(c.ctx, state.Pod.Name, through, pod.Subcommands[container]), nil
}

// greeted waits until the guest has taken a stream. It may have given up on us.
func (c *running) greeted(stream *api.Stream) error {
	if _, err := io.ReadFull(stream, make([]byte, 1)); err != nil {
		return c.whyEnded(stream)
	}
	return nil
}

func (c *running) fill() error {
	stream, err := c.open(pod.Fill, pod.Fill)
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := c.greeted(stream); err != nil {
		return err
	}
	sending <- struct{}{}
	err = c.plan.send(stream)
	<-sending
	if err == nil {
		_, err = stream.Read(make([]byte, 1))
	}
	switch {
	case !errors.Is(err, api.ErrEnded):
		return err
	case stream.Complaint() != "":
		return errors.New("the pod did not take the files: " + stream.Complaint())
	}
	return c.whyEnded(stream)
}

// connect has the keeper note what came, before the sandbox can change it.
func (c *running) connect() (err error) {
	if c.keeper, err = c.open(pod.Keeper, pod.Keeper); err != nil {
		return err
	}
	if c.Stream, err = c.open(pod.Sandbox, pod.Keeper); err != nil {
		return err
	}
	// The keeper writes a second line once it knows the files.
	for _, stream := range []*api.Stream{c.Stream, c.keeper, c.keeper} {
		if err := c.greeted(stream); err != nil {
			return err
		}
	}
	c.returns = bufio.NewReader(c.keeper)
	go c.watchDisk()
	return nil
}
