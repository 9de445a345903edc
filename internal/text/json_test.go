package text_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/internal/text"
)

func TestJSONIsInertAndLosesNothing(t *testing.T) {
	piece := rapid.OneOf(rapid.String(),
		rapid.SampledFrom([]string{"#", "##[error]", "\n::error::", "\x1b[2J", "\u009b", "\u202e", "\x7f", `\`}))
	rapid.Check(t, func(t *rapid.T) {
		want := strings.Join(rapid.SliceOf(piece).Draw(t, "pieces"), "")
		var out strings.Builder
		require.NoError(t, text.WriteJSON(&out, want))
		require.Equal(t, text.Block(out.String()), out.String())
		var got string
		require.NoError(t, json.Unmarshal([]byte(out.String()), &got))
		require.Equal(t, want, got)
	})
}
