package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

func TestRunStreamsAndAnotherResumesIt(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("server.py", localServer)
	u.write("data", "card 4111111111111111\n")
	u.write("private", "withheld-by-a-hook\n")
	shown := make(chan struct{})
	last := scripted.Say("Early line.\nMore of 4111111111111111, in the last line.\n::set-output\x1b")
	last.Midway = func(ctx context.Context) {
		select {
		case <-shown:
		case <-ctx.Done():
		}
	}
	m := u.model(
		scripted.Bash("cat data; touch /tmp/left").Saying("Looking."),
		scripted.Read("/workspace/private"),
		scripted.Use("mcp__local__where", nil),
		scripted.Use("mcp__local__drop", nil),
		last,
		scripted.Bash("ls /tmp/left"),
		scripted.Say("Resumed."),
	)
	first := u.start("run", "--stream", "The first prompt.", u.policy(localServerPolicy+`    absent: {command: no-such-program}
permissions: {deny: [mcp__local__drop]}
hooks:
  redact: ['\d{16}']
  custom: [{event: PostToolUse, matcher: Read, run: exit 1}]
`))
	first.await("Early line.\n")
	close(shown)
	first.wait().ends(record.Success)
	assert.Equal(t, "Looking.\nEarly line.\nMore of [REDACTED], in the last line.\n\\::set-output\\x1b\n", first.Stdout)
	assert.Equal(t, "/workspace inside", m.Last().Results[2].Text)
	assert.Contains(t, first.Stderr, `the MCP server "absent" did not start`)
	assert.True(t, m.Last().Results[3].IsError)
	assert.NotContains(t, u.read(filepath.Join(first.Out, record.SessionFile)), "4111111111111111")

	assert.Contains(t, u.run("run", "--resume", first.Out, "--out", first.Out, "Again.").exits(2).Stderr, "another --out")
	assert.Contains(t, u.run("run", "--resume", u.Dir, "Again.").exits(2).Stderr, "holds no conversation")
	second := u.run("run", "--resume", first.Out, "The second prompt.").ends(record.Success)
	assert.Equal(t, "Resumed.\n", second.Stdout)
	assert.Equal(t, first.result().SessionID, second.result().SessionID)
	assert.InDelta(t, first.result().TotalCostUSD*2/5, second.result().TotalCostUSD, 1e-9, "two turns against five")
	assert.Contains(t, m.Last().Prompt, "The first prompt.")
	assert.Contains(t, m.Last().Results[4].Text, "No such file", "the sandbox is a fresh one")
	assert.False(t, m.Saw("withheld-by-a-hook"))
	assert.Contains(t, u.read(filepath.Join(second.Out, record.SessionFile)), "The first prompt.")
}

func TestAKilledRunCanBeResumedByClaude(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model(scripted.Bash("echo marker-$((6*7))"), scripted.Hang(nil))
	killed := u.start("run", "The first prompt.")
	require.Eventually(t, func() bool {
		data, _ := os.ReadFile(filepath.Join(killed.Out, record.SessionFile))
		return strings.Contains(string(data), "marker-42")
	}, deadline, 20*time.Millisecond)
	killed.signal(syscall.SIGKILL).wait()

	m.On("The first prompt.")
	printed := u.run("claude", "--", "-p", "--resume", killed.Out, "The second prompt.").ends(record.Success)
	assert.Equal(t, "Done.\n", printed.Stdout)
	assert.Equal(t, "marker-42", m.Last().Results[0].Text)

	u.Stdin = strings.NewReader("The third prompt.")
	third := u.run("claude", "--", "--continue", "--output-format", "json").ends(record.Success)
	assert.Contains(t, third.Stdout, `"session_id":"`+printed.result().SessionID)
	assert.Contains(t, m.Last().Text, "The second prompt.")
	assert.Contains(t, m.Last().Text, "The third prompt.")
	assert.Contains(t, u.run("claude", "--", "--resume").exits(2).Stderr, printed.result().SessionID)
}
