package sandboxrun_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/advise/doctor"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
)

const (
	commandsFile = "testdata/v1/commands.txt"
	schemasFile  = "testdata/v1/schemas.txt"
)

func holdsEveryLine(t *testing.T, file string, current []string) {
	t.Helper()
	released := strings.Split(strings.TrimSpace(readText(t, file)), "\n")
	require.Greater(t, len(released), 100)
	lost := slices.DeleteFunc(released, func(line string) bool { return slices.Contains(current, line) })
	assert.Empty(t, lost, "these lines of %s were released, and must keep working", file)
}

// Another test holds docs/commands.md to the program's help.
func TestReleasedCommandsAndFlagsRemain(t *testing.T) {
	t.Parallel()
	holdsEveryLine(t, commandsFile, commandsAndFlags(t, "."))
}

// Other tests hold the schemas to what the program reads and writes.
func TestReleasedFieldsOfTheSchemasRemain(t *testing.T) {
	t.Parallel()
	holdsEveryLine(t, schemasFile, schemaFields(t, "."))
}

func TestReleasedFieldsWithoutASchemaRemain(t *testing.T) {
	t.Parallel()
	for typ, released := range map[reflect.Type]string{
		reflect.TypeFor[record.Event](): "version time kind tool tool_use_id subagent input host model decision by rule " +
			"reason text failed status usage bytes_sent bytes_received duration_ms",
		reflect.TypeFor[lint.Finding]():   "severity line message fix",
		reflect.TypeFor[lint.Enforced]():  "rule layer key line",
		reflect.TypeFor[doctor.Finding](): "check status detail",
		reflect.TypeFor[images.Item]():    "kind id names size created current",
	} {
		var current []string
		for _, field := range reflect.VisibleFields(typ) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			current = append(current, name)
		}
		assert.Subset(t, current, strings.Fields(released), typ)
	}
}

func TestReleasedExitCodesRemain(t *testing.T) {
	t.Parallel()
	for code, statuses := range map[int]string{
		0:   "success",
		1:   "gate_failed max_turns budget_exceeded api_error invalid_output policy_violation setup_failed agent_error",
		124: "timeout",
		125: "refused",
		130: "interrupted",
		137: "out_of_memory",
	} {
		for status := range strings.FieldsSeq(statuses) {
			assert.Equal(t, code, record.Status(status).ExitCode(), status)
		}
	}
}

// flagLine matches a flag in a command's help: its letter, its name, and the name of its value if it takes one.
var flagLine = regexp.MustCompile(`^  (?:(-\w), |    )(--[\w-]+)( \S)?`)

// commandsAndFlags lists each command of a checkout, and each spelling of its flags.
func commandsAndFlags(t *testing.T, checkout string) (lines []string) {
	var command string
	for line := range strings.Lines(readText(t, checkout, "docs/commands.md")) {
		if heading, ok := strings.CutPrefix(line, "## "); ok {
			command = strings.TrimSpace(heading)
			lines = append(lines, command)
		}
		flag := flagLine.FindStringSubmatch(line)
		if flag == nil {
			continue
		}
		for spelling := range strings.FieldsSeq(flag[1] + " " + flag[2]) {
			if flag[3] != "" {
				spelling += " VALUE"
			}
			lines = append(lines, command+" "+spelling)
		}
	}
	return lines
}

// schemaFields lists each field in the schemas of a checkout, with its type and each value that it can have.
func schemaFields(t *testing.T, checkout string) (lines []string) {
	for _, name := range []string{"policy", "result", "summary", "verification"} {
		var top schema
		require.NoError(t, json.Unmarshal([]byte(readText(t, filepath.Join(checkout, "docs/schemas", name+".schema.json"))), &top))
		lines = append(lines, top.fields(name)...)
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

type schema struct {
	Type       json.RawMessage // a name, or a list of them
	Const      json.RawMessage
	Enum       []json.RawMessage
	Properties map[string]schema
	Items      *schema
}

func (s schema) fields(path string) []string {
	lines := []string{path}
	for _, typ := range regexp.MustCompile(`\w+`).FindAllString(string(s.Type), -1) {
		lines = append(lines, path+": "+typ)
	}
	for _, value := range append(s.Enum, s.Const) {
		if value != nil {
			lines = append(lines, fmt.Sprintf("%s = %s", path, value))
		}
	}
	for name, property := range s.Properties {
		lines = append(lines, property.fields(path+"."+name)...)
	}
	if s.Items != nil {
		lines = append(lines, s.Items.fields(path+"[]")...)
	}
	return lines
}
