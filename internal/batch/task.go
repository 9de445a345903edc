// Package batch runs many tasks, each in a verified sandbox on its own copy of
// a workdir, again and again until its gate passes. All its state is in the
// output directory, so that the same command resumes after any ending.
package batch

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/policy"
)

// Task is one entry of a task file. What it leaves unset comes from the policy.
type Task struct {
	ID     string `yaml:"id"`
	Prompt string `yaml:"prompt"`
	// Workdir is absolute once Load has returned it.
	Workdir      string        `yaml:"workdir"`
	Gate         policy.Gate   `yaml:"gate"`
	Attempts     int           `yaml:"attempts"`
	Mode         policy.Mode   `yaml:"mode"`
	Model        string        `yaml:"model"`
	Limits       policy.Limits `yaml:"limits"`
	MaxTurns     int           `yaml:"max_turns"`
	MaxBudgetUSD float64       `yaml:"max_budget_usd"`

	// Line is where the task starts in its file.
	Line int
}

// Policy returns the policy under which the task runs. It shares its lists with base.
func (t *Task) Policy(base *policy.Policy) *policy.Policy {
	asked := t.asks(base)
	if floored, err := asked.WithFloors(); err == nil {
		return floored
	}
	return asked // Load refuses such a task, and so would its start.
}

func (t *Task) asks(base *policy.Policy) *policy.Policy {
	usual, _ := base.CapMode(policy.ModeAcceptEdits)
	p := *base
	p.Workdir.Copy = true
	p.Limits = t.Limits.Over(p.Limits)
	p.Agent.Mode = cmp.Or(t.Mode, p.Agent.Mode, usual)
	p.Agent.Model = cmp.Or(t.Model, p.Agent.Model)
	p.Agent.MaxTurns = cmp.Or(t.MaxTurns, p.Agent.MaxTurns)
	p.Agent.MaxBudgetUSD = cmp.Or(t.MaxBudgetUSD, p.Agent.MaxBudgetUSD)
	p.Hooks.Gate.Run = cmp.Or(t.Gate.Run, p.Hooks.Gate.Run)
	p.Hooks.Gate.Retries = cmp.Or(t.Gate.Retries, p.Hooks.Gate.Retries)
	p.Hooks.Gate.Fresh = p.Hooks.Gate.Fresh || t.Gate.Fresh
	return &p
}

// digest changes with whatever would change a task's work. The number of
// attempts is left out: a task that is given more goes on from its last one.
type digest struct {
	// work also leaves out the batch's own limits: raising one for the tasks
	// that ran into it must not throw away the results of the others.
	work string
	// withLimits is not written, but is what some stored attempts have.
	withLimits string
}

func (t *Task) digest(base *policy.Policy) digest {
	under := func(p *policy.Policy) string {
		return fmt.Sprintf("sha256:%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %s", t.Prompt, t.Workdir, t.Policy(p).Digest())))
	}
	p := *base
	p.Limits = policy.Limits{}
	p.Agent.MaxTurns = 0
	p.Agent.MaxBudgetUSD = 0
	p.Agent.MaxTokens = 0
	return digest{under(&p), under(base)}
}

func (d digest) is(stored string) bool { return stored == d.work || stored == d.withLimits }

// ParseShard reads "I/N".
func ParseShard(text string) (record.Shard, error) {
	i, n, _ := strings.Cut(text, "/")
	index, indexErr := strconv.Atoi(strings.TrimSpace(i))
	count, countErr := strconv.Atoi(strings.TrimSpace(n))
	if indexErr != nil || countErr != nil || index < 1 || index > count || count > maxTasks {
		return record.Shard{}, &policy.Error{
			Message: fmt.Sprintf("%q is not a shard", text),
			Fix:     "write I/N with I from 1 to N, as in 2/4",
		}
	}
	return record.Shard{Index: index, Count: count}, nil
}

// In reports whether the task belongs to a shard. That depends on its id alone,
// so adding, removing or reordering tasks moves no other task away from its results.
func (t *Task) In(shard record.Shard) bool {
	if shard.Count == 0 {
		return true
	}
	sum := sha256.Sum256([]byte(t.ID))
	return binary.BigEndian.Uint64(sum[:])%uint64(shard.Count) == uint64(shard.Index-1)
}
