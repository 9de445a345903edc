package yamlfile

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v4"
)

// jsonParser turns JSON into the nodes that the YAML parser would give, lines included.
type jsonParser struct {
	decoder *json.Decoder
	text    []byte
	// line is the line at offset.
	line   int
	offset int64
}

func parseJSON(text []byte) (*yaml.Node, *Problem) {
	p := jsonParser{json.NewDecoder(bytes.NewReader(text)), text, 1, 0}
	p.decoder.UseNumber()
	root, err := p.value()
	if err != nil {
		return nil, &Problem{Line: p.line, Message: "bad JSON: " + err.Error()}
	}
	return root, nil
}

func (p *jsonParser) token() (json.Token, error) {
	token, err := p.decoder.Token()
	end := p.decoder.InputOffset()
	p.line += bytes.Count(p.text[p.offset:end], []byte("\n"))
	p.offset = end
	return token, err
}

func (p *jsonParser) value() (*yaml.Node, error) {
	token, err := p.token()
	if err != nil {
		return nil, err
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Line: p.line}
	switch token {
	case nil:
		n.Tag = "!!null"
		return n, nil
	case json.Delim('{'):
		n.Kind, n.Tag = yaml.MappingNode, "!!map"
	case json.Delim('['):
		n.Kind, n.Tag = yaml.SequenceNode, "!!seq"
	default:
		n.Value = fmt.Sprint(token)
		return n, nil
	}
	for p.decoder.More() {
		member, err := p.value()
		if err != nil {
			return nil, err
		}
		n.Content = append(n.Content, member)
	}
	_, err = p.token()
	return n, err
}
