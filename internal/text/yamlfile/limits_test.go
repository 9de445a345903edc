package yamlfile

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"
	"pgregory.net/rapid"
)

func TestTooMuchIsRefusedBeforeItIsParsed(t *testing.T) {
	t.Parallel()
	many := func(item string) string { return strings.Repeat(item, MaxItems+1) }
	hundred := "[" + strings.Repeat("00000,", 100) + "0],"
	// No document is closed, so the parser could only have called it bad YAML.
	for _, c := range [][2]string{
		{"items", "[" + many("0,")},
		{"items", "tasks: &all [" + many("it's,")},
		{"items", `{"tasks":[` + many(`{"id":"]"},`)},
		{"items", "{" + many("a: b,\n")},
		{"items", "a: |\n  '[\n# \"\ntasks:\n" + many("-\r\n") + "["},
		{"items", many("a: b\r") + "["},
		{"items", many("---\n") + "["},
		{"values for its size", "[" + many("[0,0,0,0],")},
		{"values$", "[" + strings.Repeat(hundred, maxValues/100)},
		{"levels", strings.Repeat("[", maxDepth+1)},
		{"levels", strings.Repeat(`{"a":`, maxDepth+1)},
	} {
		_, problem := Parse([]byte(c[1]), 1)
		require.NotNil(t, problem, "%.40q", c[1])
		assert.Regexp(t, `of \d+ `+c[0], problem.Message, "%.40q", c[1])
	}
}

func TestTextIsNotTakenForItems(t *testing.T) {
	t.Parallel()
	list := "[" + strings.Repeat("0,", MaxItems+1)
	for _, text := range []string{
		`a: "\" ` + list + `"`, "a: 'it''s: " + list + "'", "a: see " + list, "a: b, " + list, "a: b # " + list,
		"a: b-" + list, "a: why? " + list, "a: b:" + list,
		"- a: &p |-\n    " + list + "\n\n" + strings.Repeat("    - x\n", MaxItems+1),
		"version: 1\ntasks:\n" + strings.Repeat("- {id: abc,<<: *d}\n", MaxItems),
		"[" + strings.Repeat("0,", MaxItems-1) + "0]",
		"[" + strings.Repeat("0,\n", MaxItems) + "]",
	} {
		assert.Nil(t, checkLimits([]byte(text)), "%.40q", text)
	}
}

func TestCountingKeepsItsPlaceAfterAnyText(t *testing.T) {
	t.Parallel()
	pieces := rapid.SampledFrom([]string{"a", " ", "\n", ": ", "- ", ",", "[", "]", "{", `"`, "'", `\`, "#", "|", "&", "?"})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(pieces, 0, 12).Draw(t, "text"), "")
		checkLimits([]byte(text)) // whatever it is, it must not panic
		for _, marshal := range []func(any) ([]byte, error){json.Marshal, yaml.Marshal} {
			document, err := marshal(map[string][]string{"a": {text, text}, "b": {text}})
			require.NoError(t, err)
			require.Nil(t, checkLimits(document))
			deep := string(document) + "\nc: " + strings.Repeat("[", maxDepth)
			require.NotNil(t, checkLimits([]byte(deep)), "%s", document)
		}
	})
}

func TestAliasesCannotMultiplyALongText(t *testing.T) {
	t.Parallel()
	document, problem := Parse([]byte("[&a "+strings.Repeat("x", 100_000)+strings.Repeat(", *a", 2000)+"]"), 1)
	require.Nil(t, problem)
	problems := document.Decode(new([]string))
	require.Len(t, problems, 1)
	assert.Contains(t, problems[0].Message, "too much text")
}

func TestEachKeyOfALargeMappingHasItsLine(t *testing.T) {
	t.Parallel()
	var text strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&text, "Key%d: 0\n", i+1)
	}
	document, problem := Parse([]byte(text.String()), 1)
	require.Nil(t, problem)
	for key, line := range map[string]int{"Key1": 1, "key500": 500, "Key1000": 1000, "Key0": 0} {
		assert.Equal(t, line, document.Line(key), key)
	}
}
