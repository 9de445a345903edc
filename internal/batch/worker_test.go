package batch

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

func TestATaskIsRunningUntilItEndsOrItsBatchDies(t *testing.T) {
	t.Parallel()
	c := config(t, "1", "2")
	path := filepath.Join(c.Out, record.SummaryFile)
	var meanwhile []byte
	runBatch(t.Context(), t, c, func(ctx context.Context, a Attempt) (record.Result, string, error) {
		if a.Prompt == "1" {
			assert.Eventually(t, func() bool {
				s, err := record.ReadSummary(c.Out)
				return err == nil && s.Tasks[0].Status == record.Running && s.Tasks[1].Status == record.NotStarted
			}, time.Minute, 20*time.Millisecond)
			meanwhile, _ = os.ReadFile(path)
		}
		return succeed(ctx, a)
	})

	require.NoError(t, os.WriteFile(path, meanwhile, 0o644))
	s, err := record.ReadSummary(c.Out)
	require.NoError(t, err)
	assert.Equal(t, record.Interrupted, s.Tasks[0].Status)
}

// pause is a Limiter whose pause starts when it is told, and never ends.
type pause struct {
	on     bool
	waited func()
}

func (p *pause) Wait(ctx context.Context) error {
	if p.on {
		p.waited()
		<-ctx.Done()
	}
	return ctx.Err()
}

func TestNoAttemptStartsDuringAPause(t *testing.T) {
	t.Parallel()
	for _, first := range []string{"success", "gate_failed"} {
		ctx, cancel := context.WithCancel(t.Context())
		limiter := &pause{waited: cancel}
		c := config(t, first, "success")
		c.Limiter = limiter
		r := runBatch(ctx, t, c, func(ctx context.Context, a Attempt) (record.Result, string, error) {
			limiter.on = true
			return asPrompted(ctx, a)
		})
		assert.Equal(t, []string{"a"}, r.started)
	}
}

func TestAKilledAttemptCountsOnceTowardsTheBudget(t *testing.T) {
	t.Parallel()
	c := config(t, "1")
	// kill does what a batch does up to the moment of its death.
	kill := func(requests int) {
		b, err := Open(c)
		require.NoError(t, err)
		defer b.Close()
		digest := c.Tasks[0].digest(c.Policy)
		a, err := b.store.begin("a", digest, b.store.history("a", digest))
		require.NoError(t, err)
		if requests == 0 {
			return
		}
		dir, err := record.Create(a.dir)
		require.NoError(t, err)
		for range requests {
			dir.Audit(record.Event{Kind: record.KindModelRequest, Model: "claude-haiku-4-5", Usage: record.Usage{OutputTokens: 1e6}})
		}
		require.NoError(t, dir.Close())
	}
	kill(2)
	kill(0)

	c.BudgetUSD = 10
	r := runBatch(t.Context(), t, c, succeed)
	assert.Empty(t, r.started)
	assert.InDelta(t, 10, r.Summary.TotalCostUSD, 1e-9)

	c.BudgetUSD = 0
	r = runBatch(t.Context(), t, c, succeed)
	assert.InDelta(t, 11, r.Summary.TotalCostUSD, 1e-9)
	assert.True(t, r.Summary.CostEstimated && r.Summary.Tasks[0].CostEstimated)
}

func TestALostSandboxIsRepeatedAndIsNoVerdict(t *testing.T) {
	c := config(t, "always lost", "lost twice")
	runs := map[string]int{}
	lost := record.Result{Status: record.Interrupted, Reason: sandbox.ErrDisrupted.Error() + ": evicted"}
	r := runBatch(t.Context(), t, c, func(ctx context.Context, a Attempt) (record.Result, string, error) {
		if runs[a.Prompt]++; a.Prompt == "lost twice" && runs[a.Prompt] > 2 {
			return succeed(ctx, a)
		}
		return lost, "", nil
	})
	assert.Equal(t, map[string]int{"always lost": 1 + maxRepeats, "lost twice": 3}, runs)
	assert.Equal(t, []record.Status{record.Interrupted, record.Success}, r.statuses())
	assert.Equal(t, lost.Reason, r.Summary.Tasks[0].Reason)
	assert.Equal(t, 1, r.Summary.Tasks[1].Attempts)
	assert.InDelta(t, 7, r.Summary.TotalCostUSD, 1e-9, "what was lost was paid for")
	assert.Equal(t, 1, r.ExitCode)

	assert.Equal(t, []record.Status{record.Success, record.Success}, runBatch(t.Context(), t, c, succeed).statuses())
}
