package batch

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Room is how many attempts a machine holds at once.
type Room struct {
	// ByCPUs counts one CPU for a task that sets no limit, since an agent mostly waits for its model.
	ByCPUs int
	// ByMemory lets every attempt reach its limit, so that none is killed for another's.
	ByMemory int
}

// Jobs is the default parallelism.
func (r Room) Jobs() int { return min(r.ByCPUs, r.ByMemory) }

// Measure finds the room for the largest of the tasks in the file at path.
// A task that cannot run on the host at all is a *policy.Error.
func Measure(host sandbox.Host, path string, tasks []Task, base *policy.Policy) (Room, error) {
	largest, err := base.Limits.Fit(host.CPUs, host.Memory)
	if err != nil {
		return Room{}, err
	}
	if len(tasks) > 0 {
		largest = policy.Limits{}
	}
	for _, t := range tasks {
		asked := t.Limits.Over(base.Limits)
		limits, err := asked.Fit(host.CPUs, host.Memory)
		if mistake, ok := errors.AsType[*policy.Error](err); ok {
			return Room{}, &policy.Error{
				File: path, Line: t.Line, Message: fmt.Sprintf("task %q: %s", t.ID, mistake.Message), Fix: "lower it",
			}
		}
		largest.CPUs = max(largest.CPUs, cmp.Or(asked.CPUs, 1))
		largest.Memory = max(largest.Memory, limits.Memory)
	}
	return Room{max(1, int(host.CPUs/largest.CPUs)), max(1, int(host.Memory/largest.Memory))}, nil
}
