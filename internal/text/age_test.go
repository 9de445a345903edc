package text

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestParseAge(t *testing.T) {
	const day = 24 * time.Hour
	for written, want := range map[string]time.Duration{
		"7d": 7 * day, " 7 Days": 7 * day, "2w": 14 * day, "1d12h": 36 * time.Hour, "0.5d": 12 * time.Hour,
		"10 minutes": 10 * time.Minute, "0s": 0, "0": 0, "0d": 0,
	} {
		age, err := ParseAge(written)
		assert.NoError(t, err, written)
		assert.Equal(t, want, age, written)
	}
	for _, written := range []string{"", "7", "d", "-1d", "-1h", "1d5", "7dd", "99999999d", "1y"} {
		_, err := ParseAge(written)
		assert.ErrorContains(t, err, "7d", written)
	}
}
