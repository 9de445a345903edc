package report

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

func schema(t *testing.T, name string) *jsonschema.Schema {
	t.Helper()
	s, err := jsonschema.NewCompiler().Compile("../../../docs/schemas/" + name + ".schema.json")
	require.NoError(t, err)
	return s
}

func TestSchemasNameEveryField(t *testing.T) {
	sameFields(t, "verification", schema(t, "verification"), reflect.TypeFor[verify.Report]())
	sameFields(t, "result", schema(t, "result"), reflect.TypeFor[record.Result]())
	sameFields(t, "summary", schema(t, "summary"), reflect.TypeFor[record.Summary]())
}

// sameFields checks that s has the fields of typ, and requires those that are always written.
func sameFields(t *testing.T, path string, s *jsonschema.Schema, typ reflect.Type) {
	switch {
	case typ.Implements(reflect.TypeFor[json.Marshaler]()):
	case typ.Kind() == reflect.Pointer:
		sameFields(t, path, s, typ.Elem())
	case typ.Kind() == reflect.Slice:
		require.NotNil(t, s.Items2020, path)
		sameFields(t, path+"[]", s.Items2020, typ.Elem())
	case typ.Kind() == reflect.Struct:
		var all, required []string
		for _, field := range reflect.VisibleFields(typ) {
			name, optional, _ := strings.Cut(field.Tag.Get("json"), ",")
			if name == "" || name == "-" {
				continue
			}
			all = append(all, name)
			// The first release wrote no cost_estimated, and its records must stay valid.
			if optional == "" && name != "cost_estimated" {
				required = append(required, name)
			}
			if property := s.Properties[name]; property != nil {
				sameFields(t, path+"."+name, property, field.Type)
			}
		}
		assert.ElementsMatch(t, all, slices.Collect(maps.Keys(s.Properties)), "the fields of %s in docs/schemas", path)
		assert.ElementsMatch(t, required, s.Required, "the required fields of %s in docs/schemas", path)
	}
}

func TestSchemasTakeOurRecordsAndNoUnknownStatus(t *testing.T) {
	merged, err := Load(storeShard(t, 1))
	require.NoError(t, err)
	for name, r := range map[string]Record{
		"verification": Verification(sampleVerification()), "result": sampleRun(), "summary": merged[0],
	} {
		validate := func(document string) error {
			value, err := jsonschema.UnmarshalJSON(strings.NewReader(document))
			require.NoError(t, err)
			return schema(t, name).Validate(value)
		}
		document := render(t, JSON, r)
		assert.NoError(t, validate(document))
		assert.Error(t, validate(strings.ReplaceAll(document, `"status": "`, `"status": "un`)))
	}
}
