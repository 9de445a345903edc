package claude

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/policy"
)

func TestSettingsSpellRulesAsTheCLIHeedsThem(t *testing.T) {
	p := &policy.Policy{Permissions: policy.Permissions{
		Deny:  []policy.Rule{{Rule: "Write(/workspace/tests/**)"}, {Rule: "bash(rm *)"}},
		Ask:   []policy.Rule{{Rule: "Bash(git *)"}},
		Allow: []policy.Rule{{Rule: "Write(/workspace/src/**)"}},
	}}
	data, err := Settings(p, []string{"/shim", "hook"}, []policy.Event{policy.PreToolUse})
	require.NoError(t, err)
	var s settings
	require.NoError(t, json.Unmarshal(data, &s))

	assert.True(t, strings.HasPrefix(s.Permissions.Deny[0], "Edit(//workspace/tests"), s.Permissions.Deny)
	assert.Equal(t, []string{"Bash(rm *)", "EnterWorktree", "WebSearch"}, s.Permissions.Deny[1:])
	assert.Equal(t, []string{"Edit(//workspace/src/**)"}, s.Permissions.Allow)
	assert.NotContains(t, string(data), "git")
	assert.Contains(t, string(data), `"command":"/shim","args":["hook"]`)
	assert.Contains(t, string(data), `"onFailure":"block"`)
}

func TestEmptyToolListMeansNoTools(t *testing.T) {
	assert.Contains(t, Args(&policy.Policy{Agent: policy.Agent{Tools: []string{}}}, ""), "--tools=")
	assert.NotContains(t, strings.Join(Args(&policy.Policy{}, ""), " "), "--tools")
	assert.False(t, rules.Offered([]string{}, "Bash"))
	assert.True(t, rules.Offered([]string{"task"}, "Agent"))
}

func TestPolicyOverridesOnlyOurDefaults(t *testing.T) {
	p := &policy.Policy{Env: policy.Env{Set: map[string]string{
		"CLAUDE_CODE_MAX_RETRIES": "0", "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "0",
	}}}
	assert.NotContains(t, UnattendedEnv(p, false), "CLAUDE_CODE_MAX_RETRIES=5")
	assert.Contains(t, Env(p), "CLAUDE_CODE_DISABLE_AUTO_MEMORY=1")
}

func loadSchema(t *testing.T, text string) (*Schema, error) {
	path := filepath.Join(t.TempDir(), "schema.json")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return LoadSchema(path)
}

func TestSchemaIsCutDownToDraft7(t *testing.T) {
	for from, to := range map[string]string{
		`{"$schema":"x","x-note":1,"type":"object"}`:                       `{"type":"object"}`,
		`{"properties":{"$schema":{"example":1,"const":{"example":1}}}}`:   `{"properties":{"$schema":{"const":{"example":1}}}}`,
		`{"$defs":{"a":{"anyOf":[true,{"nullable":true}]}}}`:               `{"$defs":{"a":{"anyOf":[true,{}]}}}`,
		`{"prefixItems":[{"type":"string"}],"items":false}`:                `{"items":[{"type":"string"}],"additionalItems":false}`,
		`{"minimum":1,"exclusiveMinimum":true,"dependencies":{"a":["b"]}}`: `{"minimum":1,"dependencies":{"a":["b"]}}`,
	} {
		assert.Equal(t, to, string(draft7([]byte(from))))
	}
}

func TestSchema(t *testing.T) {
	schema, err := loadSchema(t, "\uFEFF{\r\n\"type\": \"object\", \"required\": [\"n\"]}\r\n")
	require.NoError(t, err)
	assert.Equal(t, `--json-schema={"type":"object","required":["n"]}`, schema.arg)
	require.NoError(t, schema.Check([]byte(`{"n":1}`)))
	require.ErrorContains(t, schema.Check([]byte(`{}`)), "missing property 'n'")
	require.ErrorContains(t, schema.Check(nil), "no structured output")

	for text, want := range map[string]string{
		`{"type":`:                               "not JSON",
		`{"type":"array"}`:                       "object",
		`{"type":"object","required":"n"}`:       "required",
		`{"type":"object","$ref":"file:///etc"}`: "file:///etc",
		strings.Repeat(" ", maxSchema+1):         "larger than",
	} {
		_, err := loadSchema(t, text)
		assert.ErrorContains(t, err, want)
	}
}

func TestMessageSparesOnlyRealIDsAndImages(t *testing.T) {
	r, err := redact.New([]policy.Redaction{{Pattern: `\d{8}`}}, nil)
	require.NoError(t, err)
	const template = `{"uuid":"12345678-0000-4000-8000-000000000000","data":"/9j/12345678",` +
		`"result":{"id":"HIDE","data":["HIDE"],"signature":"HIDE"}}`
	got := redactMessage(r, []byte(strings.ReplaceAll(template, "HIDE", "12345678")))
	assert.Equal(t, strings.ReplaceAll(template, "HIDE", redact.Mask), string(got))
}
