package project

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// The fields that the CLI gets. None of them grants anything: a subagent's tools
// only narrow those that exist, where a skill's allowed-tools would approve calls.
var (
	skillFields = []string{
		"description", "when_to_use", "argument-hint", "disable-model-invocation", "user-invocable", "disallowed-tools",
		"context", "agent", "paths", "model", "effort",
	}
	subagentFields = []string{"name", "description", "tools", "disallowedTools", "skills", "maxTurns", "model", "effort", "color"}
	// remarks change nothing in the CLI, so their loss is not worth a word.
	remarks = []string{"license", "version", "compatibility", "metadata", "author"}
)

const maxFrontmatter = 64 << 10

var (
	frontmatter = lazy(`(?s)\A\s*---[ \t]*\n(.*?\n)??---[ \t]*(?:\n|\z)`)
	fieldStart  = lazy(`(?m)^["']?[\w-]+["']?[ \t]*:`)
)

// definition is a skill or a subagent, cut down to the allowed fields.
type definition struct {
	fields  map[string]*yaml.Node
	body    string
	leftOut []string
}

func parseDefinition(text string, allowed []string) (*definition, error) {
	d := &definition{fields: map[string]*yaml.Node{}, body: text}
	match := frontmatter().FindStringSubmatch(text)
	if match == nil && strings.HasPrefix(text, "---") {
		return nil, errors.New("has no line --- that ends its frontmatter")
	} else if match == nil {
		return d, nil
	}
	if len(match[1]) > maxFrontmatter {
		return nil, errors.New("has more than 64 KiB of frontmatter")
	}
	d.body = text[len(match[0]):]
	for pair := range slices.Chunk(keysAndValues(match[1]), 2) {
		key, value := pair[0].Value, pair[1]
		i := slices.IndexFunc(allowed, func(field string) bool { return plainKey(field) == plainKey(key) })
		switch {
		case i >= 0 && isText(value):
			d.fields[allowed[i]] = value
		case i >= 0:
			// Without it, a field that narrows would leave more than its author meant.
			return nil, fmt.Errorf("has a field %s that is neither text nor a list of texts", allowed[i])
		case !slices.Contains(remarks, plainKey(key)):
			d.leftOut = append(d.leftOut, fmt.Sprintf("%.40s", key))
		}
	}
	return d, nil
}

func plainKey(key string) string {
	return strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(key))
}

func isText(value *yaml.Node) bool {
	nested := func(item *yaml.Node) bool { return item.Kind != yaml.ScalarNode }
	return value.Kind == yaml.ScalarNode || value.Kind == yaml.SequenceNode && !slices.ContainsFunc(value.Content, nested)
}

// keysAndValues takes a field that is not YAML as text, as the CLI does. Many a description has a bare ": ".
func keysAndValues(text string) (nodes []*yaml.Node) {
	if whole := mapping(text); whole != nil {
		return whole
	}
	starts := fieldStart().FindAllStringIndex(text, -1)
	for i, start := range starts {
		end := len(text)
		if i+1 < len(starts) {
			end = starts[i+1][0]
		}
		field := mapping(text[start[0]:end])
		if field == nil {
			field = []*yaml.Node{scalar(strings.Trim(text[start[0]:start[1]], "\"': \t")), scalar(strings.TrimSpace(text[start[1]:end]))}
		}
		nodes = append(nodes, field...)
	}
	return nodes
}

func mapping(text string) []*yaml.Node {
	var document yaml.Node
	if yaml.Unmarshal([]byte(text), &document) != nil || len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		return nil
	}
	return document.Content[0].Content
}

func scalar(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }

func (d *definition) text(field string) string {
	if value := d.fields[field]; value != nil {
		return value.Value
	}
	return ""
}

// file writes the frontmatter anew, so that the CLI's parser sees no byte of the repository's outside quotes.
func (d *definition) file(order []string) []byte {
	out := []byte("---\n")
	for _, field := range order {
		if value := d.fields[field]; value != nil {
			out = fmt.Appendf(out, "%s: %s\n", field, spell(value))
		}
	}
	// The CLI would take empty frontmatter to run on into the body.
	return append(out, "version: \"1\"\n---\n"+d.body...)
}

func spell(value *yaml.Node) string {
	if value.Kind == yaml.SequenceNode {
		var items []string
		for _, item := range value.Content {
			items = append(items, spell(item))
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	if word := strings.ToLower(value.Value); word == "true" || word == "false" {
		return word
	}
	// The CLI ends the frontmatter at the first "---", also inside quotes.
	return strings.ReplaceAll(strconv.Quote(value.Value), "--", `-\u002d`)
}
