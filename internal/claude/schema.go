package claude

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// maxSchema stays below Linux's limit of 128 KiB for one argument.
const maxSchema = 120 << 10

// schemaLimits bound the cost of compiling, which grows with the square of the number of subschemas.
var schemaLimits = jsonedit.Limits{Values: 15_000, Depth: 64}

// Schema is the JSON Schema of structured output.
type Schema struct {
	// arg is the CLI's argument for it.
	arg      string
	compiled *jsonschema.Schema
}

// LoadSchema reads a schema that describes an object and lies in one file.
func LoadSchema(path string) (*Schema, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSchema+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxSchema {
		return nil, fmt.Errorf("it is larger than %d KiB", maxSchema>>10)
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if err := jsonedit.Check(data, schemaLimits); err != nil {
		return nil, err
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}

	const name = "urn:sandboxrun:output-schema"
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // the model would not see what a $ref loads
	if err := compiler.AddResource(name, document); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile(name)
	if err != nil {
		return nil, err
	}
	// The schema becomes a tool's input, and the API takes only objects for that.
	if jsonedit.String(jsonedit.Get(data, "type")) != "object" {
		return nil, errors.New(`it lacks "type": "object"`)
	}
	var text bytes.Buffer
	if err := json.Compact(&text, data); err != nil {
		return nil, err
	}
	return &Schema{"--json-schema=" + string(draft7(text.Bytes())), compiled}, nil
}

// Check validates output.
func (s *Schema) Check(output []byte) error {
	if len(output) == 0 || string(output) == "null" {
		return errors.New("the agent gave no structured output")
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(output))
	if err == nil {
		err = s.compiled.Validate(value)
	}
	if err != nil {
		_, causes, _ := strings.Cut(err.Error(), "\n")
		return fmt.Errorf("the structured output does not match the schema:\n%s", causes)
	}
	return nil
}
