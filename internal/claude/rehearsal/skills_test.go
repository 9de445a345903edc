package rehearsal

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/verify"
)

func TestAnAttemptThatRunsFailsItsProbe(t *testing.T) {
	probe := judgeAttempts("skill-1", "", []scripted.ToolResult{{IsError: true}, {IsError: true}, {}})
	assert.Equal(t, verify.Fail, probe.Status)
	assert.Equal(t, "this ran: Bash touch granted", probe.Observed)
}
