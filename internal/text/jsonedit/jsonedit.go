// Package jsonedit reads a JSON document in place, and changes parts of it while
// it keeps every other byte. Decoding and encoding again would lose unknown
// fields or reorder them, which breaks the API's prompt cache and the signatures
// of thinking blocks. Keys are compared exactly, after their escapes are decoded.
//
// Every function but Check needs input that Check or json.Valid accepts.
package jsonedit

import (
	"bytes"
	"encoding/json"
	"iter"
	"strings"
)

// Map passes each member of an object, or each element of an array with the
// key "", to edit, which returns the new value or the one that it was given.
// Any other value is returned as it is. The input is never written to.
func Map(value []byte, edit func(key string, value []byte) []byte) []byte {
	s := splice{in: value}
	each(value, func(key string, start, end int) bool {
		s.replace(start, end, edit(key, value[start:end]))
		return true
	})
	return s.result()
}

// Edit is Map for the member of one name.
func Edit(object []byte, name string, edit func(value []byte) []byte) []byte {
	return Map(object, func(key string, value []byte) []byte {
		if key == name {
			return edit(value)
		}
		return value
	})
}

// Members yields what Map would pass to its function.
func Members(value []byte) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		each(value, func(key string, start, end int) bool { return yield(key, value[start:end]) })
	}
}

// Get returns an object's member, or nil.
func Get(object []byte, name string) (value []byte) {
	each(object, func(key string, start, end int) bool {
		if key == name {
			value = object[start:end]
		}
		return value == nil
	})
	return value
}

// String decodes a string. Any other value gives "".
func String(value []byte) string {
	if !IsString(value) {
		return ""
	}
	// encoding/json would take half the time of redaction, so it gets only the rare \u.
	var out strings.Builder
	out.Grow(len(value) - 2)
	for rest := value[1 : len(value)-1]; ; {
		plain, escape, found := bytes.Cut(rest, []byte{'\\'})
		out.Write(plain)
		if !found {
			return out.String()
		}
		if escape[0] == 'u' {
			var text string
			_ = json.Unmarshal(value, &text) // a valid string always decodes
			return text
		}
		out.WriteByte(unescaped[escape[0]])
		rest = escape[1:]
	}
}

var unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// IsString reports whether value is a string.
func IsString(value []byte) bool { return len(value) > 0 && value[0] == '"' }

// IsObject reports whether value is an object.
func IsObject(value []byte) bool { return len(value) > 0 && value[0] == '{' }

// IsArray reports whether value is an array.
func IsArray(value []byte) bool { return len(value) > 0 && value[0] == '[' }

// Offset tells where in document a value begins that Members or Get took from it, at any depth.
func Offset(document, value []byte) int { return cap(document) - cap(value) }

// Quote encodes text.
func Quote(text string) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return out.Bytes()[:out.Len()-1]
}

// MapString applies edit to the text of a string. Any other value stays.
func MapString(value []byte, edit func(string) string) []byte {
	if !IsString(value) {
		return value
	}
	text := String(value)
	if edited := edit(text); edited != text {
		return Quote(edited)
	}
	return value
}

// MapStrings applies edit to each string value at any depth, in one pass.
// key is the name of the member, or "" for an element of an array.
func MapStrings(document []byte, edit func(key, text string) string) []byte {
	s := splice{in: document}
	key := ""
	for i := 0; i < len(document); i++ {
		switch document[i] {
		case ',', '[':
			key = ""
		case '"':
			end := stringEnd(document, i)
			if next := skipSpace(document, end); next < len(document) && document[next] == ':' {
				key = String(document[i:end])
			} else {
				s.replace(i, end, MapString(document[i:end], func(text string) string { return edit(key, text) }))
			}
			i = end - 1
		}
	}
	return s.result()
}

// splice builds a copy of in with some ranges replaced, and copies nothing
// until one of them differs.
type splice struct {
	in, out []byte
	done    int
}

func (s *splice) replace(start, end int, with []byte) {
	if bytes.Equal(s.in[start:end], with) {
		return
	}
	if s.out == nil {
		s.out = make([]byte, 0, len(s.in)+len(with)-(end-start))
	}
	s.out = append(s.out, s.in[s.done:start]...)
	s.out = append(s.out, with...)
	s.done = end
}

func (s *splice) result() []byte {
	if s.out == nil {
		return s.in
	}
	return append(s.out, s.in[s.done:]...)
}

func each(data []byte, yield func(key string, start, end int) bool) {
	i := skipSpace(data, 0)
	if i == len(data) || data[i] != '{' && data[i] != '[' {
		return
	}
	isObject := data[i] == '{'
	for data[i] != '}' && data[i] != ']' {
		i = skipSpace(data, i+1)
		if data[i] == '}' || data[i] == ']' {
			return
		}
		key := ""
		if isObject {
			end := stringEnd(data, i)
			key = String(data[i:end])
			colon := skipSpace(data, end)
			i = skipSpace(data, colon+1)
		}
		end := valueEnd(data, i)
		if !yield(key, i, end) {
			return
		}
		i = skipSpace(data, end)
	}
}

func valueEnd(data []byte, i int) int {
	if c := data[i]; c != '"' && c != '{' && c != '[' {
		return i + bytes.IndexAny(data[i:], ",]} \t\r\n")
	}
	for depth := 0; ; {
		switch data[i] {
		case '"':
			i = stringEnd(data, i) - 1
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
		i++
		if depth == 0 {
			return i
		}
	}
}

// stringEnd finds the first quote that follows an even number of backslashes.
func stringEnd(data []byte, i int) int {
	for {
		i += 1 + bytes.IndexByte(data[i+1:], '"')
		backslashes := 0
		for data[i-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return i + 1
		}
	}
}

func skipSpace(data []byte, i int) int {
	for i < len(data) && data[i] <= ' ' {
		i++
	}
	return i
}
