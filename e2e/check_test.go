package e2e

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/run/lint"
)

func TestCheck(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.Env = append(u.Env, "DOCKER_HOST=unix:///nowhere", "ANTHROPIC_API_KEY="+modelKey)
	u.write(".env", "KEY=1")
	u.host("sh", "-ec", "git init -q; git add .env; git -c user.name=a -c user.email=a@example.com commit -qm add; rm .env")
	u.write("p.yaml", `agent: {mode: dontAsk, tools: [Read]}
permissions:
  deny:
    - Write(tests/**)
    - Read(.env)
    - Bash(rm *)
  approver: /bin/true
hooks:
  gate: make
`)
	var got struct {
		Findings []lint.Finding
		Rules    []lint.Enforced
	}
	require.NoError(t, json.Unmarshal([]byte(u.run("check", "--json", "p.yaml").exits(1).Stdout), &got))
	severities := map[int]lint.Severity{}
	for _, f := range got.Findings {
		severities[f.Line] = f.Severity
		assert.NotEmpty(t, f.Fix)
	}
	assert.Equal(t, map[int]lint.Severity{4: "warning", 5: "warning", 6: "warning", 7: "warning", 9: "error"}, severities)
	assert.Equal(t, lint.Kernel, got.Rules[0].Layer)

	run := u.run("run", "--policy=p.yaml", "Work.").exits(2)
	for _, line := range []string{"line 4", "line 9"} {
		assert.Contains(t, run.Stderr, line)
	}

	u.write("typo.yaml", "\uFEFFlimits:\r\n  memroy: 4g\r\n")
	assert.Regexp(t, `(?s)line 2: error: .*memroy.*memory`, u.run("check", "typo.yaml").exits(1).Stdout)
	u.write("empty.yaml", "")
	assert.Contains(t, u.run("check", "empty.yaml").exits(0).Stdout, "line 1: warning: the policy is empty")
	u.write("sound.yaml", "limits: {pids: 99}")
	assert.Regexp(t, `^{\s+"version": 1,\s+"findings": \[\],\s+"rules": \[\],\s+"policy_digest": "sha256:\w{64}"\s+}\n$`,
		u.run("check", "--json", "sound.yaml").exits(0).Stdout)
	assert.Contains(t, u.run("check", "absent.yaml").exits(2).Stderr, "absent.yaml")
}

func TestInitWritesAPolicyThatWorks(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write(".env", "KEY=hidden")
	u.write("code.py", "")
	u.write("tests/test_code.py", "import unittest\n")
	u.run("init").exits(0)
	written := u.read("sandboxrun.yaml")
	assert.Contains(t, written, "unittest")
	assert.Contains(t, u.run("check", "sandboxrun.yaml").exits(0).Stdout, "no mistakes found")

	run := u.sh("cat .env; touch tests/new || echo read-only", "--policy=sandboxrun.yaml").exits(0)
	assert.Equal(t, "read-only\n", run.Stdout)

	assert.Contains(t, u.run("init").exits(2).Stderr, "left as it is")
	assert.Equal(t, written, u.read("sandboxrun.yaml"))
}
