package yamlfile

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sandboxrun/sandboxrun/internal/text"
)

const (
	// MaxProblems is how many mistakes are reported before reading stops.
	MaxProblems = 20
	// An alias costs a few bytes and can stand for a whole tree or a long text,
	// so what a file may expand to is limited in proportion to its size.
	freeValues    = 10_000
	valuesPerByte = 2
	freeText      = 64 << 20
	textPerByte   = 256
	maxText       = 1 << 30
	maxMergeDepth = 16
)

// Decode fills the struct or slice that into points to. A null counts as absent.
//
// A number must be above zero, since zero would read as "not set". A field that
// can be zero is a pointer.
func (d *Document) Decode(into any) []Problem {
	if d.root == nil {
		return nil
	}
	dec := decoder{
		valuesLeft: min(freeValues+valuesPerByte*d.size, 4*maxValues),
		textLeft:   min(freeText+textPerByte*d.size, maxText),
	}
	dec.value(d.root, reflect.ValueOf(into).Elem(), "", Field{})
	return dec.problems
}

type decoder struct {
	problems   []Problem
	valuesLeft int
	textLeft   int
}

func (d *decoder) fail(n *yaml.Node, fix, format string, args ...any) {
	if len(d.problems) < MaxProblems {
		d.problems = append(d.problems, Problem{n.Line, fmt.Sprintf(format, args...), fix})
	}
}

// spend reports whether decoding may go on to one more value.
func (d *decoder) spend(n *yaml.Node) bool {
	if d.valuesLeft < 0 || d.textLeft < 0 {
		return false
	}
	d.valuesLeft--
	d.textLeft -= len(resolve(n).Value)
	if d.valuesLeft < 0 || d.textLeft < 0 {
		d.fail(n, "write the values out, or use fewer aliases", "aliases expand to too many values or too much text")
		return false
	}
	return len(d.problems) < MaxProblems
}

func (d *decoder) value(n *yaml.Node, v reflect.Value, key string, field Field) {
	n = resolve(n)
	if !d.spend(n) {
		return
	}
	// In "run: ! grep -q TODO *", YAML takes the "!" for a tag and would drop it.
	if strings.HasPrefix(n.Tag, "!") && !strings.HasPrefix(n.Tag, "!!") {
		d.fail(n, "put the value in quotes", `%s starts with "!", which YAML reads as a tag`, describe(key))
		return
	}
	if isNull(n) {
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		d.structure(n, v, key)
	case reflect.Map:
		d.mapping(n, v, key)
	case reflect.Slice:
		d.list(n, v, key)
	default:
		d.scalar(n, v, key, field)
	}
}

func (d *decoder) list(n *yaml.Node, v reflect.Value, key string) {
	if n.Kind != yaml.SequenceNode {
		d.fail(n, `write [a, b], or one "- item" a line`, "%s must be a list", describe(key))
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	for i, item := range n.Content {
		if !d.spend(item) {
			return
		}
		if isNull(resolve(item)) {
			d.fail(item, "fill it in or remove it", "%s has an empty item", describe(key))
		}
		v.Grow(1)
		v.SetLen(i + 1)
		d.value(item, v.Index(i), Index(key, i), Field{})
	}
}

func (d *decoder) mapping(n *yaml.Node, v reflect.Value, key string) {
	v.Set(reflect.MakeMap(v.Type()))
	for _, m := range d.members(n, key, func(name string) string { return name }, 0) {
		item := reflect.New(v.Type().Elem()).Elem()
		d.value(m.value, item, Join(key, m.name.Value), Field{})
		v.SetMapIndex(reflect.ValueOf(m.name.Value), item)
	}
}

func (d *decoder) structure(n *yaml.Node, v reflect.Value, key string) {
	fields := Fields(v.Type())
	short := slices.IndexFunc(fields, func(f Field) bool { return f.Shorthand })
	if short >= 0 && n.Kind == yaml.ScalarNode {
		d.scalar(n, v.Field(fields[short].Index), key, fields[short])
		return
	}
	for _, m := range d.members(n, key, strings.ToLower, 0) {
		i := slices.IndexFunc(fields, func(f Field) bool { return strings.EqualFold(f.Name, m.name.Value) })
		if i < 0 {
			d.fail(m.name, fixUnknown(m.name.Value, v.Type()), "unknown key %.80q in %s", m.name.Value, describe(key))
			continue
		}
		d.value(m.value, v.Field(fields[i].Index), Join(key, fields[i].Name), fields[i])
	}
}

func fixUnknown(name string, t reflect.Type) string {
	var names []string
	for _, f := range Fields(t) {
		if f.Shorthand && strings.ContainsAny(name, " (") {
			return `put a value that holds ": " in quotes`
		}
		names = append(names, f.Name)
	}
	if _, edits := text.Nearest(name, names); edits > 1 {
		if homes := keysNamed(strings.ToLower(name), t, ""); len(homes) > 0 {
			return "did you mean " + strings.Join(homes, " or ") + "? Indent it under its parent"
		}
	}
	return text.Suggest(name, names)
}

// keysNamed finds a key that was written too far out.
func keysNamed(name string, t reflect.Type, key string) (found []string) {
	for _, f := range Fields(t) {
		if f.Name == name {
			found = append(found, Join(key, f.Name))
		} else if inner := t.Field(f.Index).Type; inner.Kind() == reflect.Struct {
			found = append(found, keysNamed(name, inner, Join(key, f.Name))...)
		}
	}
	return found
}

type member struct{ name, value *yaml.Node }

// members lists a mapping's own members, then those that "<<" merges in and it
// does not override. Names with the same identity count as repeated.
func (d *decoder) members(n *yaml.Node, key string, identity func(string) string, depth int) []member {
	if n.Kind != yaml.MappingNode {
		d.fail(n, `write "key: value" lines, with a space after the colon`, "%s must be a mapping", describe(key))
		return nil
	}
	var own, merged []member
	firstLine := map[string]int{}
	for i := 0; i < len(n.Content) && d.spend(n.Content[i]); i += 2 {
		name := resolve(n.Content[i])
		value := n.Content[i+1]
		line, repeated := firstLine[identity(name.Value)]
		switch {
		case name.Kind != yaml.ScalarNode:
			d.fail(name, "put text that starts with a brace in quotes", "a key in %s is not text", describe(key))
		case repeated:
			d.fail(name, "keep one, or merge the two",
				"key %.80q is repeated in %s (first on line %d)", name.Value, describe(key), line)
		case name.ShortTag() == "!!merge":
			merged = d.merge(value, key, identity, depth+1)
		default:
			own = append(own, member{name, value})
		}
		firstLine[identity(name.Value)] = cmp.Or(line, name.Line)
	}
	for _, m := range merged {
		if _, overridden := firstLine[identity(m.name.Value)]; !overridden {
			firstLine[identity(m.name.Value)] = m.name.Line
			own = append(own, m)
		}
	}
	return own
}

func (d *decoder) merge(n *yaml.Node, key string, identity func(string) string, depth int) (merged []member) {
	if depth > maxMergeDepth {
		d.fail(n, "write the values out", `"<<" is nested more than %d deep`, maxMergeDepth)
		return nil
	}
	sources := []*yaml.Node{n}
	if n = resolve(n); n.Kind == yaml.SequenceNode {
		sources = n.Content
	}
	for _, source := range sources {
		if d.spend(source) {
			merged = append(merged, d.members(resolve(source), key, identity, depth)...)
		}
	}
	return merged
}

func describe(key string) string { return cmp.Or(key, "the file") }
