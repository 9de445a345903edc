package text

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"
)

func TestStreamIsBlockHoweverTheTextIsCut(t *testing.T) {
	piece := rapid.StringMatching(`[:#\[a \r\n\x1b\x{a0}]{0,4}`)
	rapid.Check(t, func(t *rapid.T) {
		pieces := append(rapid.SliceOf(piece).Draw(t, "pieces"), ".")
		var stream Stream
		var out strings.Builder
		for _, piece := range pieces {
			out.WriteString(stream.Next(piece))
		}
		assert.Equal(t, Block(strings.Join(pieces, ""))+"\n", out.String()+stream.End())
	})
}
