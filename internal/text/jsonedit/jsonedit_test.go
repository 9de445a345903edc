package jsonedit

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// draw returns a JSON value, and the same value with "!" after each string.
func draw(t *rapid.T, depth int) (plain, marked any) {
	text := rapid.StringOf(rapid.RuneFrom([]rune("a\"\\{}[],: \né")))
	switch rapid.IntRange(0, min(4, 2+depth*2)).Draw(t, "kind") {
	case 0:
		scalar := rapid.SampledFrom([]any{nil, true, -1.5}).Draw(t, "scalar")
		return scalar, scalar
	case 3:
		a, b := []any{}, []any{}
		for range rapid.IntRange(0, 3).Draw(t, "length") {
			x, y := draw(t, depth-1)
			a, b = append(a, x), append(b, y)
		}
		return a, b
	case 4:
		a, b := map[string]any{}, map[string]any{}
		for _, key := range rapid.SliceOfN(text, 0, 3).Draw(t, "keys") {
			a[key], b[key] = draw(t, depth-1)
		}
		return a, b
	}
	s := text.Draw(t, "string")
	return s, s + "!"
}

func TestEditsAgreeWithEncodingJSON(t *testing.T) {
	mark := func(text string) string { return text + "!" }
	var walk func(string, []byte) []byte
	walk = func(_ string, value []byte) []byte { return Map(MapString(value, mark), walk) }

	rapid.Check(t, func(t *rapid.T) {
		plain, marked := draw(t, 3)
		indent := rapid.SampledFrom([]string{"", " \t"}).Draw(t, "indent")
		input, err := json.MarshalIndent(plain, "", indent)
		require.NoError(t, err)
		want, err := json.MarshalIndent(marked, "", indent)
		require.NoError(t, err)

		assert.Equal(t, string(want), string(walk("", input)))
		assert.Equal(t, string(want), string(MapStrings(input, func(_, text string) string { return mark(text) })))
	})
}

func TestGetLooksAtOneLevel(t *testing.T) {
	document := []byte(` {"a":{"b":1},"\u0062" : "x\n"}`)
	assert.Equal(t, "x\n", String(Get(document, "b")))
	assert.Nil(t, Get(document, "c"))
	assert.Nil(t, Get(nil, "c"))
}

func TestStringDecodesAsEncodingJSONDoes(t *testing.T) {
	pieces := []string{`\"`, `\\`, `\/`, `\b`, `\f`, `\n`, `\r`, `\t`, `\u001b`, `\ud83d\ude00`, "u", "n", "é"}
	rapid.Check(t, func(t *rapid.T) {
		value := []byte(`"` + strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "pieces"), "") + `"`)
		var want string
		require.NoError(t, json.Unmarshal(value, &want))
		require.Equal(t, want, String(value))
	})
}
