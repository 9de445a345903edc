package kubernetes

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sandboxrun/sandboxrun/internal/cluster/api"
	"github.com/sandboxrun/sandboxrun/internal/cluster/pod"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// running is one Job. Its Stream is the sandbox's.
type running struct {
	*api.Stream
	client  *api.Client
	plan    *plan
	job     *batchv1.Job
	tracked *api.Tracked

	// ctx ends, and with it every stream, when the pod cannot go on.
	ctx  context.Context
	fail context.CancelCauseFunc

	keeper  *api.Stream
	returns *bufio.Reader
	// measured gets the keeper's verdict on limits.disk.
	measured chan error

	made  bool
	said  string
	close func() error
	exit  *sandbox.Exit
}

func newRunning(client *api.Client, p *plan, job *batchv1.Job) *running {
	c := &running{client: client, plan: p, job: job, tracked: client.Track(), measured: make(chan error, 1)}
	c.ctx, c.fail = context.WithCancelCause(context.Background())
	c.close = sync.OnceValue(c.end)
	job.Name = c.tracked.Name
	return c
}

// check fails for a pod that cannot go on, or is not the one that we asked for.
func (c *running) check() (pod.State, <-chan struct{}, error) {
	state, changed, err := c.tracked.Now()
	if err == nil && state.Pod != nil {
		err = pod.Compare(&c.job.Spec.Template.Spec, &state.Pod.Spec)
	}
	if err = cmp.Or(err, state.Fault()); err != nil {
		c.fail(err)
	}
	return state, changed, context.Cause(c.ctx)
}

// until waits for a state in which done holds, and check passes.
func (c *running) until(done func(pod.State) bool) (pod.State, error) {
	for {
		state, changed, err := c.check()
		if err != nil || done(state) {
			return state, err
		}
		select {
		case <-changed:
		case <-c.ctx.Done():
		}
	}
}

// follow checks the pod for as long as it lives.
func (c *running) follow() {
	_, _ = c.until(func(s pod.State) bool {
		c.sayWaiting(s.Why())
		return false
	})
}

func (c *running) sayWaiting(why string) {
	if why != "" && why != c.said {
		c.said = why
		c.plan.progress("waiting for the cluster: " + text.Line(why))
	}
}

// sayUnheeded is for a wait of which the cluster gives no cause.
func (c *running) sayUnheeded() {
	switch s, _, _ := c.tracked.Now(); {
	case s.Job == nil || s.Why() != "":
	case s.Pod == nil:
		c.plan.progress("waiting for the cluster: it has made no pod for the Job " + c.job.Name)
	case s.Pod.Spec.NodeName == "":
		c.plan.progress(fmt.Sprintf("waiting for the cluster: the scheduler %.60q has not placed the pod", s.Pod.Spec.SchedulerName))
	}
}

// whyEnded explains a stream that ended before we closed it.
func (c *running) whyEnded(stream *api.Stream) error {
	err := stream.Err()
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return err
	}
	// An eviction breaks the stream a moment before the watch tells of it.
	select {
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	case <-time.After(2 * time.Second):
	}
	return pod.Disrupted(strings.TrimSpace(cmp.Or(err, api.ErrEnded).Error() + " " + stream.Complaint()))
}

// remove deletes the Job. If that fails, the pod still ends with its streams, and the cluster deletes it.
func (c *running) remove() {
	c.fail(errors.New("the sandbox is closed"))
	c.tracked.Close()
	if err := c.client.Delete(c.job.Name); err != nil && c.made {
		c.plan.progress(fmt.Sprintf("warning: the Job %s is left to the cluster to remove: %v", c.job.Name, err))
	}
}

func (c *running) Inspect(context.Context) (evidence.Facts, error) {
	_, _, err := c.check()
	return c.plan.facts, err
}

func (c *running) Close() error { return c.close() }

func (c *running) Wait(ctx context.Context) (sandbox.Exit, error) {
	select {
	case <-ctx.Done():
		return sandbox.Exit{}, context.Cause(ctx)
	case <-c.Done():
	}
	if err := c.Close(); c.exit == nil {
		return sandbox.Exit{}, cmp.Or(err, wall.ErrLost)
	}
	return *c.exit, nil
}
