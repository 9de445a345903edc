package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

func TestBackgroundTasksAreRejectedAndTheShellsOwnWork(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model(
		scripted.Use("Bash", scripted.Input{"command": "touch ran", "run_in_background": true}),
		scripted.Bash("sleep 600 >/tmp/log 2>&1 &"),
		scripted.Bash("pgrep -x sleep"),
	)
	u.run("run", "Go.").ends(record.Success)
	results := m.Last().Results
	require.Len(t, results, 3)
	assert.True(t, results[0].IsError, results[0].Text)
	assert.NoFileExists(t, u.path("ran"))
	assert.False(t, results[2].IsError, results[2].Text)
}
