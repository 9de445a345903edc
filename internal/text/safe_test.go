package text

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func TestLine(t *testing.T) {
	for in, want := range map[string]string{
		"plain, été, 日本":       "plain, été, 日本",
		"std::vector":          "std::vector",
		"a\nb\x1b[2J":          `a\nb\x1b[2J`,
		"\u009b2J\u202e":       `\u009b2J\u202e`,
		"  ::add-mask::x":      `  \::add-mask::x`,
		"x ##[error]y ##vso[z": `x ##\[error]y ##vso\[z`,
		"\xff":                 "\ufffd",
	} {
		require.Equal(t, want, Line(in))
	}
}

func TestBlockKeepsLayout(t *testing.T) {
	require.Equal(t, "a\n\tb\\rc\n\\::error::d", Block("a\r\n\tb\rc\n::error::d"))
}

func TestNothingActs(t *testing.T) {
	pieces := []string{":", "::", "#", "##", "[", "vso", " ", "\u00a0", "\t", "\n", "\r", "\x1b", "\u0085", "\xc2", "a"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		var in strings.Builder
		for range random.IntN(10) {
			in.WriteString(pieces[random.IntN(len(pieces))])
		}
		out := Block(in.String())
		require.True(t, utf8.ValidString(out))
		require.False(t, strings.ContainsAny(out, "\r\x1b\u0085"), "%q", out)
		require.NotContains(t, out, "##[")
		require.NotContains(t, out, "##vso[")
		for line := range strings.Lines(out) {
			require.False(t, strings.HasPrefix(strings.TrimSpace(line), "::"), "%q", out)
		}
		require.NotContains(t, Line(in.String()), "\n")
	}
}
