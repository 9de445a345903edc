package gateway

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

func TestPriceKnowsAModelHoweverItIsNamed(t *testing.T) {
	million := record.Usage{InputTokens: 1e6}
	for model, want := range map[string]float64{
		"claude-opus-4-20250514": 15, "claude-opus-4-0": 15, "claude-opus-4-5-20251101": 5, "claude-opus-5": 5,
		"claude-sonnet-5-5[1m]": 2, "us.anthropic.claude-haiku-4-5-20251001-v1:0": 1, "claude-3-5-haiku@20241022": 0.8,
	} {
		usd, known := Price(model, million)
		assert.True(t, known, model)
		assert.InDelta(t, want, usd, 1e-9, model)
	}
	for _, model := range []string{"", "local", "claude-opus-4-9"} {
		usd, known := Price(model, million)
		assert.False(t, known, model)
		assert.InDelta(t, 4, usd, 1e-9, model)
	}
}

func TestCostIsEstimatedWhereTheCLIFallsShort(t *testing.T) {
	const counted = (10*4 + 20*5 + 30*0.2 + 40*20) / 1e6
	for _, c := range []struct {
		model    string
		reported float64
		cutShort bool
		want     float64
	}{
		{"claude-opus-5-5", 0, false, counted},
		{"claude-opus-5-5", counted / 2, false, counted},
		{"claude-opus-5-5", counted, true, counted},
		{"claude-opus-5-5", 2 * counted, true, 2 * counted},
		{"unknown", 0, false, counted},
		{"unknown", counted / 2, true, counted},
		{"unknown", counted / 2, false, counted / 2},
	} {
		r := newRig(t, Config{}, nil, answer100Tokens)
		r.post(t, `{"model":"`+c.model+`"}`)
		<-r.exchanges
		usd, estimated := r.Cost(c.reported, c.cutShort)
		assert.InDelta(t, c.want, usd, 1e-12, c)
		assert.Equal(t, c.want != c.reported, estimated, c)
	}
}
