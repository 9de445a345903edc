package record

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnOutputLogIsRedactedBoundedAndSetAside(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	dir, err := Create(out)
	require.NoError(t, err)
	dir.SetRedact(strings.NewReplacer("<secret\nkey>", "***").Replace)
	log := dir.OutputLog(ServiceLog("db"))
	for range 300_000 {
		fmt.Fprint(log, "a line <secret\n")
		fmt.Fprint(log, "key>\n")
	}
	fmt.Fprint(log, "the end")
	require.NoError(t, log.Close())
	require.NoError(t, dir.Close())

	next, err := Create(out)
	require.NoError(t, err)
	require.NoError(t, next.Close())
	data, err := os.ReadFile(filepath.Join(out, PreviousDir, "service-db.log"))
	require.NoError(t, err)
	kept := string(data)
	assert.Less(t, len(kept), maxOutput+100)
	assert.True(t, strings.HasPrefix(kept, "[sandboxrun: earlier output was dropped]\n"))
	assert.True(t, strings.HasSuffix(kept, "a line ***\nthe end"))
	assert.False(t, strings.ContainsAny(kept, "<>"), "a part of the secret is left")
}
