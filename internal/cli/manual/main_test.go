package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/cli"
)

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	committed, err := os.ReadFile("../../../docs/commands.md")
	require.NoError(t, err)
	assert.Equal(t, reference(cli.Root()), string(committed), "run 'make docs'")
}

func TestEveryCommandHasAManPage(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, release(cli.Root(), dir))
	commands := visible(cli.Root())
	require.NotEmpty(t, commands)
	for _, cmd := range commands {
		assert.FileExists(t, filepath.Join(dir, "man", "man1", strings.ReplaceAll(cmd.CommandPath(), " ", "-")+".1"))
	}
	for _, name := range []string{"sandboxrun.bash", "_sandboxrun", "sandboxrun.fish"} {
		assert.FileExists(t, filepath.Join(dir, "completions", name))
	}
}
