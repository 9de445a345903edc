package gateway

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLimiterBacksOffAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLimiter()
		for _, want := range []float64{1, 2, 4, 8, 16, 32, 60, 60} {
			require.NoError(t, l.slowDown(0))
			require.NoError(t, l.slowDown(0), "a second request in the same pause")
			assert.InDelta(t, want, l.Paused().Seconds(), 0)
			require.NoError(t, l.Wait(t.Context()))
		}
		for range 10 {
			l.answered()
		}
		require.NoError(t, l.slowDown(0))
		assert.Equal(t, firstPause, l.Paused())

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.ErrorIs(t, l.Wait(ctx), context.Canceled)
	})
}

func TestLimiterCountsOverlappingPausesOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLimiter()
		require.NoError(t, l.slowDown(10*time.Second))
		time.Sleep(4 * time.Second)
		require.NoError(t, l.slowDown(10*time.Second))
		assert.Equal(t, 4*time.Second, l.Held())
		time.Sleep(time.Hour)
		require.NoError(t, l.slowDown(time.Second))
		assert.Equal(t, 14*time.Second, l.Held())
	})
}
