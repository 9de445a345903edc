package jsonedit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// Limits bounds what Check accepts, and with that the cost of reading it.
type Limits struct {
	// Values counts keys too.
	Values int
	Depth  int
}

// Check accepts one JSON value that all parsers read alike: it is UTF-8, and no
// object has a key twice, however the key is escaped.
func Check(data []byte, limits Limits) error {
	if !utf8.Valid(data) {
		return errors.New("it is not UTF-8")
	}
	// The option admits the escape of half a surrogate pair, which JavaScript writes for text that it has cut.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowInvalidUTF8(true))
	for values := 0; values == 0 || decoder.StackDepth() > 0; {
		token, err := decoder.ReadToken()
		if err != nil {
			return describe(err)
		}
		if kind := token.Kind(); kind != '}' && kind != ']' {
			values++
		}
		if values > limits.Values {
			return fmt.Errorf("it has more than %d values", limits.Values)
		}
		if decoder.StackDepth() > limits.Depth {
			return fmt.Errorf("it is nested more than %d levels deep", limits.Depth)
		}
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("it goes on after its end")
	}
	return nil
}

func describe(err error) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case !ok:
		return errors.New("it is empty")
	case errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("the key %.64q occurs twice in one object", syntax.JSONPointer.LastToken())
	}
	return fmt.Errorf("it is not JSON at byte %d: %w", syntax.ByteOffset, syntax.Err)
}
