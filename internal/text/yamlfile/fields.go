package yamlfile

import (
	"reflect"
	"strings"
	"sync"
)

// Field is a key that a struct accepts, from a tag such as `yaml:"memory,size"`.
// A field with no tag, or the tag "-", is no key.
type Field struct {
	Name  string
	Index int
	// Size marks an integer that is written as 4GiB.
	Size bool
	// Shorthand marks the field that a single value in place of the whole mapping sets.
	Shorthand bool
}

var fieldCache sync.Map

// Fields lists the keys of a struct type.
func Fields(t reflect.Type) []Field {
	cached, _ := fieldCache.Load(t)
	if fields, ok := cached.([]Field); ok {
		return fields
	}
	var fields []Field
	for i := range t.NumField() {
		name, option, _ := strings.Cut(t.Field(i).Tag.Get("yaml"), ",")
		if name != "" && name != "-" {
			fields = append(fields, Field{name, i, option == "size", option == "shorthand"})
		}
	}
	fieldCache.Store(t, fields)
	return fields
}
