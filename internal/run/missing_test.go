package run

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox/oci"
)

func TestANodeProjectWithNoPolicyHintsAtInit(t *testing.T) {
	dir := t.TempDir()
	hints := func(flags Flags) bool {
		var said strings.Builder
		_, err := Prepare(t.Context(), Request{
			Flags: flags, Engine: &oci.Engine{}, Workdir: dir, Use: lint.Use{Mode: policy.ModeBypass},
			Progress: func(line string) { said.WriteString(line) },
		})
		require.NoError(t, err)
		return strings.Contains(said.String(), "sandboxrun init")
	}
	assert.False(t, hints(Flags{}))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "package.json"), []byte("{}"), 0o644))
	assert.True(t, hints(Flags{}))
	assert.False(t, hints(Flags{"package": {"nodejs"}}))
}
