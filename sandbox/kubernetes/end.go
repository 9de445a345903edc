package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/cluster/api"
	"github.com/sandboxrun/sandboxrun/internal/cluster/pod"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// silence is how long a node may take to report that the sandbox has ended.
const silence = 2 * time.Minute

// watchDisk ends the sandbox when the keeper finds it past limits.disk, or can no longer tell.
func (c *running) watchDisk() {
	var growth int64
	_, err := fmt.Fscanln(c.returns, &growth)
	if err != nil {
		err = c.keeperEnded()
	} else if err = workspace.OverLimit(growth, c.plan.request.Limits.Disk); err != nil {
		err = fmt.Errorf("%w: %w", wall.ErrViolation, err)
	}
	c.measured <- err
	_ = c.Close()
}

func (c *running) keeperEnded() error {
	_ = c.keeper.Close()
	if complaint := c.keeper.Complaint(); complaint != "" { // of what the sandbox left
		return fmt.Errorf("%w: %s", wall.ErrViolation, complaint)
	}
	return c.whyEnded(c.keeper)
}

// end stops the sandbox, fetches its work, and removes the Job.
func (c *running) end() error {
	defer c.remove()
	early := c.Ended()
	_ = c.Stream.Close()
	timer := time.AfterFunc(silence, func() { c.fail(pod.Disrupted("its node has stopped answering")) })
	state, err := c.until(func(s pod.State) bool { return s.Container(pod.Sandbox).Terminated != nil })
	timer.Stop()
	if err != nil {
		if errors.Is(err, wall.ErrDisrupted) {
			return err
		}
		return pod.Disrupted(err.Error()) // Someone changed the pod, or took our rights.
	}
	ended := state.Container(pod.Sandbox).Terminated
	err = c.fetch()
	// A runtime can miss the OOM event. Whatever else kills the sandbox in a cluster kills the keeper too.
	killedAlone := ended.ExitCode == 137 && !errors.Is(err, wall.ErrDisrupted)
	c.exit = &sandbox.Exit{Code: int(ended.ExitCode), OutOfMemory: ended.Reason == "OOMKilled" || killedAlone, Stderr: c.Complaint()}

	// Nothing inside can end the guest, but by using up the memory. 124 is its own time limit.
	if early && !c.exit.OutOfMemory && c.exit.Stderr == "" && c.exit.Code != 124 && !errors.Is(err, wall.ErrDisrupted) {
		return errors.Join(c.whyEnded(c.Stream), err)
	}
	return err
}

func (c *running) fetch() error {
	_, _ = c.keeper.Write([]byte{0}) // The reads below fail too.
	verdict := <-c.measured
	if c.keeper.Ended() {
		return cmp.Or(verdict, c.keeperEnded())
	}
	err := c.plan.copy.FetchWith(func(n int) (io.ReadCloser, error) {
		sent, err := os.OpenRoot(c.plan.copy.Sent[n].Source)
		if err != nil {
			return nil, err
		}
		return tarball.Stream(func(w io.Writer) error {
			defer sent.Close()
			return tarball.Fatten(w, c.returns, sent)
		}), nil
	})
	if errors.Is(err, api.ErrEnded) || err != nil && c.keeper.Ended() {
		err = c.keeperEnded()
	}
	return errors.Join(verdict, err)
}
