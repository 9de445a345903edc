//go:build store

package sandboxrun_test

import (
	"os"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestStoreInterface writes down what the checkout in RELEASE offers. testdata/v1/README.md says how to run it.
func TestStoreInterface(t *testing.T) {
	checkout := os.Getenv("RELEASE")
	require.DirExists(t, checkout, "RELEASE must name a checkout of the release")
	compiled, err := compile(checkout)
	require.NoError(t, err)
	files := map[string]string{
		commandsFile: strings.Join(commandsAndFlags(t, checkout), "\n") + "\n",
		schemasFile:  strings.Join(schemaFields(t, checkout), "\n") + "\n",
	}
	for _, dir := range releasedPackages {
		pkg, err := compiled().Import(path.Join(module, dir))
		require.NoError(t, err)
		files[apiFile(dir)] = declarations(pkg)
	}
	for name, content := range files {
		require.NoError(t, os.MkdirAll(path.Dir(name), 0o755))
		require.NoError(t, os.WriteFile(name, []byte(content), 0o644))
	}
}
