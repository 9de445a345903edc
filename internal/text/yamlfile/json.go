package yamlfile

import (
	"bytes"

	"go.yaml.in/yaml/v4"

	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// jsonNodes turns valid JSON into the nodes that the YAML parser would give, lines included.
type jsonNodes struct {
	text []byte
	// line is the line at offset.
	line, offset int
}

func parseJSON(text []byte) *yaml.Node {
	j := jsonNodes{text: text, line: 1}
	return j.node(bytes.TrimSpace(text))
}

func (j *jsonNodes) node(value []byte) *yaml.Node {
	start := jsonedit.Offset(j.text, value)
	j.line += bytes.Count(j.text[j.offset:start], []byte("\n"))
	j.offset = start

	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Line: j.line}
	switch value[0] {
	case '{':
		n.Kind, n.Tag = yaml.MappingNode, "!!map"
	case '[':
		n.Kind, n.Tag = yaml.SequenceNode, "!!seq"
	case 'n':
		n.Tag = "!!null"
	case '"':
		n.Value = jsonedit.String(value)
	default:
		n.Value = string(value)
	}
	for key, member := range jsonedit.Members(value) {
		child := j.node(member)
		if n.Kind == yaml.MappingNode {
			n.Content = append(n.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: key, Line: child.Line})
		}
		n.Content = append(n.Content, child)
	}
	return n
}
