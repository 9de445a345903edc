// Package yamlfile reads the YAML and JSON files that people write, strictly:
// every key must be known and appear once, and every mistake has its line.
//
// The YAML library only parses. Values are decoded here, guided by the target's
// type, because YAML's own guesses lose data (version 2.10 is not 2.1).
package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/docker/go-units"
	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Problem is one mistake in a file.
type Problem struct {
	Line    int // 0 if it concerns the whole file
	Message string
	Fix     string
}

// ReadFile reads a file or a pipe. It stops just past limit, where Text will refuse the data.
func ReadFile(path string, limit int64) ([]byte, *Problem) {
	var data []byte
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		data, err = io.ReadAll(io.LimitReader(f, limit+1))
	}
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return nil, &Problem{Message: "cannot be read: " + err.Error(), Fix: "check the file's name"}
	}
	return data, nil
}

// Text checks the size of data and returns it as UTF-8 with no byte order mark.
func Text(data []byte, limit int64) ([]byte, *Problem) {
	if int64(len(data)) > limit {
		return nil, &Problem{
			Message: "the file is larger than the limit of " + units.BytesSize(float64(limit)),
			Fix:     "make it smaller",
		}
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, &Problem{Message: err.Error(), Fix: fixEncoding}
	}
	return text, nil
}

// Document is a parsed file.
type Document struct {
	root *yaml.Node // nil if the file is empty
	size int
	// keys has, for each large mapping that Line has searched, the index of each key in lower case.
	keys sync.Map
}

// Parse reads one YAML or JSON document, whose first line has the given number.
func Parse(text []byte, firstLine int) (*Document, *Problem) {
	root, problem := parse(text)
	if problem != nil {
		problem.Line += firstLine - 1
		return nil, problem
	}
	if root != nil && firstLine > 1 {
		shift(root, firstLine-1)
	}
	return &Document{root: root, size: len(text)}, nil
}

func parse(text []byte) (*yaml.Node, *Problem) {
	if problem := checkEncoding(text); problem != nil {
		return nil, problem
	}
	if problem := checkLimits(text); problem != nil {
		return nil, problem
	}
	// YAML parsers reject the surrogate pairs in which JSON writers spell emoji.
	if json.Valid(text) {
		return parseJSON(text), nil
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxProblem(err, text)
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case root != nil:
			return nil, &Problem{document.Line, "a second YAML document starts here", `remove the "---" and merge the two`}
		default:
			root = document.Content[0]
		}
	}
}

func shift(n *yaml.Node, lines int) {
	n.Line += lines
	for _, child := range n.Content {
		shift(child, lines)
	}
}

// IsList reports whether the document is a list rather than a mapping or a single value.
func (d *Document) IsList() bool { return d.root != nil && d.root.Kind == yaml.SequenceNode }

// Line gives the line of a key such as "tasks[2].id", or 0 if the document does
// not have it. The key "" is the document itself.
func (d *Document) Line(key string) int {
	if d == nil || d.root == nil {
		return 0
	}
	n := d.root
	line := n.Line
	for _, step := range strings.FieldsFunc(key, func(r rune) bool { return strings.ContainsRune(".[]", r) }) {
		if n, line = d.child(resolve(n), step); n == nil {
			return 0
		}
	}
	return line
}

func (d *Document) child(n *yaml.Node, step string) (*yaml.Node, int) {
	if n.Kind == yaml.SequenceNode {
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(n.Content) {
			return n.Content[i], n.Content[i].Line
		}
		return nil, 0
	}
	if i, found := d.findKey(n, step); found {
		return n.Content[i+1], n.Content[i].Line
	}
	return nil, 0
}

// findKey indexes a large mapping, or asking for the line of each of its keys would take quadratic time.
func (d *Document) findKey(mapping *yaml.Node, name string) (i int, found bool) {
	const large = 64
	if len(mapping.Content) < large {
		for i := 0; i < len(mapping.Content); i += 2 {
			if strings.EqualFold(mapping.Content[i].Value, name) {
				return i, true
			}
		}
		return 0, false
	}
	cached, _ := d.keys.Load(mapping)
	index, known := cached.(map[string]int)
	if !known {
		index = map[string]int{}
		for i := len(mapping.Content) - 2; i >= 0; i -= 2 {
			index[strings.ToLower(mapping.Content[i].Value)] = i
		}
		d.keys.Store(mapping, index)
	}
	i, found = index[strings.ToLower(name)]
	return i, found
}

// NearestLine is like Line, but falls back to the nearest enclosing key that is there.
func (d *Document) NearestLine(key string) int {
	for {
		if line := d.Line(key); line > 0 || key == "" {
			return line
		}
		key = key[:max(0, strings.LastIndexAny(key, ".["))]
	}
}

// Index names an item of the list at key.
func Index(key string, i int) string { return fmt.Sprintf("%s[%d]", key, i) }

// Join names a member of the mapping at key.
func Join(key, name string) string { return strings.TrimPrefix(key+"."+name, ".") }

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
