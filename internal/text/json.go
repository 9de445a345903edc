package text

import (
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf8"
)

// WriteJSON writes v as an indented JSON document that is safe to print. What
// would act on a terminal or a CI log is spelled as \u escapes, so a decoder
// still gets every string back exactly.
func WriteJSON[T any](w io.Writer, v T) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	_, err = w.Write(JSONLine(data))
	return err
}

// JSONLine returns a valid JSON document as WriteJSON spells it, with a newline after it.
func JSONLine(document []byte) []byte {
	out := make([]byte, 0, len(document)+1)
	var previous rune
	for _, r := range string(document) {
		switch {
		case r == '\t' || r == '\r': // these stand only between values
		case r != '\n' && acts(r) || r == '#' && previous == '#':
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			out = utf8.AppendRune(out, r)
		}
		previous = r
	}
	return append(out, '\n')
}
