package claude

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// The keywords of draft 7, by what their values hold.
var (
	plainKeywords = strings.Fields(`$ref $comment title description default examples type enum const format required
		multipleOf maximum minimum exclusiveMaximum exclusiveMinimum maxLength minLength pattern
		maxItems minItems uniqueItems maxProperties minProperties`)
	schemaKeywords = strings.Fields(`items additionalItems contains additionalProperties propertyNames
		if then else not allOf anyOf oneOf`)
	namingKeywords = strings.Fields(`properties patternProperties dependencies definitions $defs`)
)

// draft7 cuts a compact schema down to what the CLI takes. It refuses to start
// on any other draft and on any keyword that it does not know, and so on most of
// what schema generators write. The host checks the whole schema.
func draft7(schema []byte) []byte {
	if schema[0] == '[' {
		return jsonedit.Map(schema, eachDraft7)
	}
	if schema[0] != '{' {
		return schema
	}
	renamed := map[string]string{}
	if jsonedit.Get(schema, "prefixItems") != nil {
		renamed = map[string]string{"prefixItems": "items", "items": "additionalItems"}
	}
	out := []byte("{")
	for key, value := range jsonedit.Members(schema) {
		if name, ok := renamed[key]; ok {
			key = name
		}
		switch {
		case slices.Contains(schemaKeywords, key):
			value = draft7(value)
		case slices.Contains(namingKeywords, key):
			value = jsonedit.Map(value, eachDraft7)
		case !slices.Contains(plainKeywords, key):
			continue
		case strings.HasPrefix(key, "exclusive") && (value[0] == 't' || value[0] == 'f'): // draft 4
			continue
		}
		if len(out) > 1 {
			out = append(out, ',')
		}
		out = fmt.Appendf(out, "%s:%s", jsonedit.Quote(key), value)
	}
	return append(out, '}')
}

func eachDraft7(_ string, schema []byte) []byte { return draft7(schema) }
