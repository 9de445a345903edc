//go:build slow

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSlowARehearsalPassesUnderAFloor(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	warmAgent(t, "")
	u.Env = append(u.Env, "SANDBOXRUN_FLOOR="+u.write("../floor.yaml", `agent: {mode: default}
permissions: {deny: [Bash(git push *)]}
hooks: {custom: [{event: PreToolUse, run: exit 0}]}`))
	assert.Contains(t, u.run("verify", "--agent").exits(0).Stdout, "Bash(git push *)")
}
