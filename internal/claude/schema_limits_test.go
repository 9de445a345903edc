package claude

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASchemaPastItsLimitsIsNotCompiled(t *testing.T) {
	path := filepath.Join(t.TempDir(), "schema.json")
	for want, members := range map[string]string{
		"15000 values": `"anyOf":[` + strings.Repeat("{},", 30_000) + "{}]",
		"64 levels":    strings.Repeat(`"not":{`, 64) + strings.Repeat("}", 64),
		"occurs twice": `"type":"string"`,
	} {
		require.NoError(t, os.WriteFile(path, []byte(`{"type":"object",`+members+"}"), 0o600))
		_, err := LoadSchema(path)
		assert.ErrorContains(t, err, want)
	}
}
