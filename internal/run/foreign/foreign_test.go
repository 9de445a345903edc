package foreign

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func FuzzDecodeShell(f *testing.F) {
	f.Add("file\x00/a\x00text\x00dir\x00/b\x00x\ny\x00env\x00\x00A=1\x00")
	f.Add("link\x00\x00")
	f.Fuzz(func(t *testing.T, output string) {
		seen := decodeShell(output)
		assert.Empty(t, seen.Tried, "a shell tries nothing")
		assert.LessOrEqual(t, 3*(len(seen.Files)+len(seen.Links)+len(seen.Dirs)), strings.Count(output, "\x00"))
	})
}
