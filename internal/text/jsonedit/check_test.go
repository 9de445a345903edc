package jsonedit

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestCheckNamesWhatItRefuses(t *testing.T) {
	limits := Limits{Values: 8, Depth: 3}
	for document, want := range map[string]string{
		" ":                       "empty",
		`{"a":`:                   "not JSON at byte 5",
		`{} {}`:                   "after its end",
		"\"\xff\"":                "not UTF-8",
		`[{"a":1,"\u0061":2}]`:    `"a" occurs twice`,
		`{"\ud800":1,"\ufffd":2}`: "occurs twice",
		`[[[[]]]]`:                "more than 3 levels",
		`[1,2,3,4,5,6,7,8]`:       "more than 8 values",
	} {
		assert.ErrorContains(t, Check([]byte(document), limits), want, document)
	}
	assert.NoError(t, Check([]byte(` [[["\ud83d"]],{"a":1,"A":2}] `), Limits{Values: 9, Depth: 3}))
}

func TestWhatCheckAcceptsCanBeRead(t *testing.T) {
	var walk func(string, []byte) []byte
	walk = func(_ string, value []byte) []byte { return Map(MapString(value, strings.Clone), walk) }
	rapid.Check(t, func(t *rapid.T) {
		value, _ := draw(t, 2)
		whole, err := json.Marshal(value)
		require.NoError(t, err)
		at := rapid.IntRange(0, len(whole)-1).Draw(t, "at")
		for _, insert := range []string{"", `"`, `\`, `\u1`, ",", ":", "]", "}", "0", "\x00", "\n", "\xff"} {
			damaged := []byte(string(whole[:at]) + insert + string(whole[at+1:]))
			if Check(damaged, Limits{Values: 1000, Depth: 10}) == nil {
				require.True(t, json.Valid(damaged) && utf8.Valid(damaged), "%q", damaged)
				require.Equal(t, damaged, walk("", damaged))
			}
		}
	})
}
