package yamlfile

import (
	"encoding/json"
	"reflect"
	"time"
)

// JSON writes the keys of a struct that are set, in a form that Decode reads
// back. Each text passes through mask.
func JSON[T any](value T, mask func(string) string) json.RawMessage {
	return encode(reflect.ValueOf(value), mask)
}

func encode(v reflect.Value, mask func(string) string) json.RawMessage {
	v = reflect.Indirect(v)
	members := map[string]json.RawMessage{}
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range Fields(v.Type()) {
			if member := v.Field(field.Index); !member.IsZero() {
				members[field.Name] = encode(member, mask)
			}
		}
		return marshal(members)
	case reflect.Map:
		for name, member := range v.Seq2() {
			members[name.String()] = encode(member, mask)
		}
		return marshal(members)
	case reflect.Slice:
		items := []json.RawMessage{}
		for _, item := range v.Seq2() {
			items = append(items, encode(item, mask))
		}
		return marshal(items)
	case reflect.String:
		return marshal(mask(v.String()))
	}
	if duration, ok := reflect.TypeAssert[time.Duration](v); ok {
		return marshal(duration.String())
	}
	return marshal(v.Interface())
}

func marshal[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value) // What Decode can make, JSON can hold.
	return data
}
