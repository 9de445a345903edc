package redact

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/policy"
)

func TestSettledHoldsBackOnlyWhatMayMatch(t *testing.T) {
	r, err := New(nil, []string{"secret"})
	require.NoError(t, err)
	ready, rest := r.Settled("a secret, a sec", 15)
	assert.Equal(t, []string{"a " + Mask + ", a ", "sec"}, []string{ready, rest})
}

func TestPiecesAreRedactedAsTheWholeIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rules := rapid.SampledFrom([][]policy.Redaction{nil, {{Pattern: `\b\d{3,}\b`}}}).Draw(t, "rules")
		r, err := New(rules, []string{"secrets", "two\nlines"})
		require.NoError(t, err)
		pieces := rapid.SliceOf(rapid.SampledFrom([]string{"s", "se", "crets", "ecrets", "two", "\n", "lines", "1", "23", " "})).
			Draw(t, "pieces")
		var shown, held string
		for _, piece := range pieces {
			ready, rest := r.Settled(held+piece, len(piece))
			shown, held = shown+ready, rest
		}
		assert.Equal(t, r.Text(strings.Join(pieces, "")), shown+r.Text(held))
	})
}
