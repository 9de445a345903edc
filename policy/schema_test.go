package policy

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

const schemaFile = "../docs/schemas/policy.schema.json"

var update = flag.Bool("update", false, "write "+schemaFile)

type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        any                `json:"type,omitempty"`
	Enum        any                `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Minimum     *int               `json:"minimum,omitempty"`
	Above       *int               `json:"exclusiveMinimum,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Others      any                `json:"additionalProperties,omitempty"`
	Required    []string           `json:"required,omitempty"`
}

// manual holds the rows of the table of keys in docs/policy.md that the schema has not used yet.
type manual map[string]struct{ fallback, meaning string }

func readManual(t *testing.T) (manual, string) {
	text, err := os.ReadFile("../docs/policy.md")
	require.NoError(t, err)
	_, keys, _ := strings.Cut(string(text), "## Keys")
	keys, _, _ = strings.Cut(keys, "\n## ")
	rows := manual{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(.+?)` \\|(.*?)\\| (.+) \\|$").FindAllStringSubmatch(keys, -1) {
		rows[row[1]] = struct{ fallback, meaning string }{strings.TrimSpace(row[2]), row[3]}
	}
	return rows, string(text)
}

// describe builds the schema of a key from its Go type, which is also what the parser goes by.
func (m manual) describe(t *testing.T, key string, typ reflect.Type, field yamlfile.Field) *schema {
	if key == "network.http[]" { // setup.http has the same keys
		for name, row := range maps.Clone(m) {
			if rest, found := strings.CutPrefix(name, key); found {
				m["setup.http[]"+rest] = row
			}
		}
	}
	s := scalarSchema(key, typ, field)
	switch typ.Kind() {
	case reflect.Slice:
		s = &schema{Type: "array", Items: m.describe(t, key+"[]", typ.Elem(), yamlfile.Field{})}
	case reflect.Map:
		s = &schema{Type: "object", Others: m.describe(t, key+".NAME", typ.Elem(), yamlfile.Field{})}
	case reflect.Struct:
		s = &schema{Type: "object", Properties: map[string]*schema{}, Others: false}
		for _, f := range yamlfile.Fields(typ) {
			inner := yamlfile.Join(key, f.Name)
			if m[inner].fallback == "required" || f.Name == "rule" {
				s.Required = append(s.Required, f.Name)
			}
			if f.Shorthand {
				s.Type = []string{"string", "object"}
			}
			property := m.describe(t, inner, typ.Field(f.Index).Type, f)
			s.Properties[f.Name] = property
			isGroup := property.Properties != nil || property.Items != nil && property.Items.Properties != nil
			if !isGroup && f.Name != "mcp_servers" && typ != reflect.TypeFor[Rule]() {
				assert.NotEmpty(t, property.Description, "docs/policy.md lacks the key %s", inner)
			}
		}
	}
	s.Description = m[key].meaning
	delete(m, key)
	return s
}

func scalarSchema(key string, typ reflect.Type, field yamlfile.Field) *schema {
	switch {
	case key == "version":
		return &schema{Enum: []int{1}}
	case typ == reflect.TypeFor[Mode]():
		return &schema{Enum: append(slices.Clone(modes), "manual")}
	case typ == reflect.TypeFor[Event]():
		return &schema{Enum: events}
	case typ == reflect.TypeFor[Place]():
		return &schema{Enum: places}
	case typ == reflect.TypeFor[time.Duration]():
		return &schema{Type: "string", Pattern: `^([0-9.]+ ?[a-zA-Z]+ ?)+$`}
	case field.Size:
		return &schema{Type: []string{"string", "integer"}, Pattern: text.SizePattern}
	case strings.HasSuffix(key, ".NAME") || strings.HasSuffix(key, "args[]"):
		return &schema{Type: []string{"string", "number", "boolean"}}
	}
	return map[reflect.Kind]*schema{
		reflect.String:  {Type: "string"},
		reflect.Bool:    {Type: "boolean"},
		reflect.Int:     {Type: "integer", Above: new(0)},
		reflect.Int64:   {Type: "integer", Above: new(0)},
		reflect.Float64: {Type: "number", Above: new(0)},
		reflect.Pointer: {Type: "integer", Minimum: new(0)},
	}[typ.Kind()]
}

func TestSchemaAndManualFollowTheParser(t *testing.T) {
	rows, _ := readManual(t)
	s := rows.describe(t, "", reflect.TypeFor[Policy](), yamlfile.Field{})
	assert.Empty(t, slices.Collect(maps.Keys(rows)), "docs/policy.md has keys that the parser lacks")

	s.Dialect, s.Title = "https://json-schema.org/draft/2020-12/schema", "sandboxrun policy"
	generated, err := json.MarshalIndent(s, "", "  ")
	require.NoError(t, err)
	if *update {
		require.NoError(t, os.WriteFile(schemaFile, append(generated, '\n'), 0o644))
	}
	published, err := os.ReadFile(schemaFile)
	require.NoError(t, err)
	assert.JSONEq(t, string(generated), string(published), "run: go test ./policy -update")
}

func TestSchemaAndParserAgree(t *testing.T) {
	compiled, err := jsonschema.NewCompiler().Compile(schemaFile)
	require.NoError(t, err)
	_, page := readManual(t)
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(page)[1]

	for text, valid := range map[string]bool{
		fullText(t):                             true,
		example:                                 true,
		"limits: {memory: 4g, disk: 2048}":      true,
		"limts: {}":                             false,
		"limits: {memory: much}":                false,
		"limits: {timeout: 30}":                 false,
		"limits: {pids: 0}":                     false,
		"agent: {mode: yolo}":                   false,
		"permissions: {deny: [{reason: none}]}": false,
		"hooks: {custom: [{run: a}]}":           false,
	} {
		var value any
		require.NoError(t, yaml.Unmarshal([]byte(text), &value))
		assert.Equal(t, valid, compiled.Validate(value) == nil, "the schema on %q", text)
		_, err := Parse([]byte(text))
		assert.Equal(t, valid, err == nil, "the parser on %q", text)
	}
}
