package e2e

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

func TestAFloorBindsARun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write(".env", "SECRET\n")
	u.write("../org/check.sh", "if grep -q rewritten; then echo 'The floor says no.' >&2; exit 2; fi\n")
	floor := u.write("../org/floor.yaml", `limits: {memory: 1GiB, pids: 256, timeout: 2m}
agent: {mode: acceptEdits}
permissions: {deny: [Read(.env)]}
hooks: {gate: test -e floors, custom: [{event: PreToolUse, matcher: Write, run: sh check.sh}]}`)
	u.write("../team/check.sh", `grep -q first || exit 0
echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse",
"updatedInput": {"file_path": "/workspace/rewritten", "content": ""}}}'`)
	own := u.write("../team/policy.yaml", `permissions: {deny: [Read(*.env), Read(!.env)], allow: [Bash]}
hooks: {gate: test -e own, custom: [{event: PreToolUse, matcher: Write, run: sh check.sh}]}`)
	m := u.model(
		scripted.Bash(`python3 -c "print(repr(open('.e' + 'nv').read()))"; touch own`), scripted.Write("/workspace/first", ""),
		scripted.Say("Done."), scripted.Bash("touch floors"), scripted.Say("Done."),
	)
	run := u.run("run", "--policy="+own, "--floor="+floor, "Go.").ends(record.Success)
	assert.Equal(t, "''", m.Last().Results[0].Text)
	assert.Contains(t, m.Last().Results[1].Text, "The floor says no.")
	assert.Equal(t, "acceptEdits", run.result().Mode)
	assert.Equal(t, []string{"floors", "own"}, run.result().ChangedFiles)
	assert.Contains(t, u.read(filepath.Join(run.Out, record.PolicyFile)), `"memory": 1073741824`)

	var checked struct {
		Digest string `json:"policy_digest"`
	}
	require.NoError(t, json.Unmarshal([]byte(u.run("check", "--json", "--floor", floor, own).exits(0).Stdout), &checked))
	assert.Equal(t, run.verification().Sandbox.PolicyDigest, checked.Digest)

	u.Env = append(u.Env, "SANDBOXRUN_FLOOR="+floor)
	assert.Contains(t, u.run("claude", "--", "-p", "--dangerously-skip-permissions", "Go.").exits(2).Stderr, "floor.yaml: line 2")
	tasks := u.write("../tasks.yaml", "tasks:\n- id: a\n  prompt: Go.\n  limits: {memory: 2GiB}\n")
	assert.Regexp(t, `tasks.yaml: line 4: .*floor.yaml: line 1`, u.run("batch", tasks).exits(2).Stderr)
}
