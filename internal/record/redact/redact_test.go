package redact

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/policy"
)

var phone = policy.Redaction{Pattern: `\b(1\d{2})\d{4}(\d{4})\b`, Replace: "${1}****${2}"}

func redactor(t testing.TB, secrets ...string) *Redactor {
	r, err := New([]policy.Redaction{phone}, secrets)
	require.NoError(t, err)
	return r
}

func expression(t *rapid.T, depth int) string {
	atoms := []string{"a", "k", "s", "ab", "1", "é", `\d`, `\w`, `\s`, `[^a]`, ".", `\b`, `\B`, "^", "$", `\n`}
	if depth == 0 {
		return rapid.SampledFrom(atoms).Draw(t, "atom")
	}
	shapes := []string{"XY", "XY", "XYX", "(X|Y)", "(X)+Y", "X(Y)*", "(X)?Y", "(X){2,3}", "(?i:X)Y", "(?ms:XY)", "X"}
	fill := strings.NewReplacer("X", expression(t, depth-1), "Y", expression(t, depth-1))
	return fill.Replace(rapid.SampledFrom(shapes).Draw(t, "shape"))
}

func TestFilterNeverChangesWhatMatches(t *testing.T) {
	pieces := []string{"a", "A", "b", "k", "\u212a", "s", "ſ", "1", "é", "É", "世", " ", "\n", "-", "\xff"}
	rapid.Check(t, func(t *rapid.T) {
		source := expression(t, rapid.IntRange(1, 3).Draw(t, "depth"))
		p, err := compile(source, "<$0>")
		require.NoError(t, err)
		plain := regexp.MustCompile(source)
		for range 20 {
			text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 30).Draw(t, "text"), "")
			want := strings.ReplaceAll(plain.ReplaceAllString(text, "<$0>"), "<>", "")
			require.Equal(t, want, p.replace(text, nil), "%s on %q", source, text)
		}
	})
}

func TestLineNumbersHideNoMatch(t *testing.T) {
	r, err := New([]policy.Redaction{
		{Pattern: `(?m)^(pw=).*$`, Replace: "${1}***"}, {Pattern: `BEGIN\n[a-z\n]+END`}, {Pattern: `key\s+\w`, Replace: "${0}!"},
	}, nil)
	require.NoError(t, err)
	for text, want := range map[string]string{
		"1\tpw=a\n2\tnot pw=b\n    10\tpw=c\npw=d\n": "1\tpw=***\n2\tnot pw=b\n    10\tpw=***\npw=***\n",
		"found\n7:pw=a":                        "found\n7:pw=***",
		"8\tx BEGIN\n9\tabc\n10\tEND y\n11\tz": "8\tx [REDACTED] y\n11\tz",
		"1\tkey a":                             "1\tkey a!",
	} {
		assert.Equal(t, want, r.Text(text))
	}
}

func TestSecrets(t *testing.T) {
	const line = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
	r := redactor(t, "hunter2", "hunter2-and-more", "true", "", "BEGIN\n"+line+"\nEND")
	assert.Equal(t, "[REDACTED] [REDACTED] true 2\t[REDACTED]", r.Text("hunter2-and-more hunter2 true 2\t"+line))
}

func TestWhichVariablesLookLikeSecrets(t *testing.T) {
	host := map[string]string{
		"NPM_TOKEN": "a", "db_password": "b", "OPAQUE": "ghp_0123456789abcdefghij", "DB": "postgres://u:pw@db/x",
		"CI": "no", "MAX_TOKENS": "no", "KEY_FILE": "no", "AUTHOR": "no", "PWD": "no", "SITE": "https://example.com",
	}
	p := &policy.Policy{Env: policy.Env{Set: map[string]string{"API_KEY": "c"}}}
	for name := range host {
		p.Env.Pass = append(p.Env.Pass, name)
	}
	assert.ElementsMatch(t, []string{"a", "b", "c", host["OPAQUE"], host["DB"], "pw"},
		Secrets(p, func(name string) string { return host[name] }))
}

func TestRequestChangesOnlyPromptsAndResults(t *testing.T) {
	const template = `{"system":[{"type":"text","text":"HIDE"}],"metadata":{"user_id":"KEEP"},"messages":[
		{"role":"user","content":"line\nHIDE"},
		{"content":[{"type":"thinking","thinking":"KEEP","signature":"KEEP"},
			{"type":"tool_use","id":"KEEP","input":{"text":"KEEP"}}],"role":"assistant"},
		{"role":"system","content":[{"type":"text","text":"HIDE"}]},
		{"role":"user","content":[
			{"tool_use_id":"KEEP","type":"tool_result","is_error":true,"content":"Exit code 3\nHIDE"},
			{"type":"tool_result","content":[{"type":"text","text":"HIDE"},
				{"type":"image","source":{"type":"base64","data":"+KEEP/"}},
				{"type":"document","title":"HIDE","source":{"type":"text","data":"HIDE"}}]}]}]}`
	body := strings.NewReplacer("KEEP", "13812345678", "HIDE", "13812345678").Replace(template)
	want := strings.NewReplacer("KEEP", "13812345678", "HIDE", "138****5678").Replace(template)
	assert.Equal(t, want, string(redactor(t).Request([]byte(body))))
}

func TestDeeplyNestedBlocksAreStillRedacted(t *testing.T) {
	body := `{"messages":[` + strings.Repeat(`{"content":[`, 50) + `{"text":"13812345678"}` + strings.Repeat(`]}`, 51)
	assert.Contains(t, string(redactor(t).Request([]byte(body))), "138****5678")
}

func TestMaskOverNeedsTheRealData(t *testing.T) {
	r := redactor(t, "hunter2")
	assert.Equal(t, "138****5678", r.MaskOver("Li 13812345678", "Li Wei 138****5678"))
	assert.Equal(t, Mask, r.MaskOver("pw=hunter2", "password="+Mask))
	assert.Empty(t, r.MaskOver("Li 138****5678", "Li Wei 138****5678"))
	assert.Empty(t, r.MaskOver("Li 13812345678", "/**** 139****0000 ****/"))
	assert.True(t, r.MayHoldMask("138****5678"))
	assert.False(t, r.MayHoldMask("plain"))
}
