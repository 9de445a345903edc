package disk

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOtherSpellings(t *testing.T) {
	for name, want := range map[string][]string{
		".env":      {".ENV"},
		"2024":      {},
		"Key":       {"kEY", "\u212aey"},
		"cl\u00e9":  {"CL\u00e9", "cl\u00c9", "cle\u0301"},
		"cle\u0301": {"CLE\u0301", "cl\u00e9"},
	} {
		assert.Equal(t, want, OtherSpellings(name), name)
	}
}
