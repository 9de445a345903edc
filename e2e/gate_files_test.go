package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

func TestTheAgentCannotRewriteItsGateInSilence(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("check.sh", `bash "$(dirname "$0")/inner.sh"`)
	u.write("inner.sh", "python3 -m unittest")
	m := u.model(scripted.Bash("for f in check.sh inner.sh; do echo true >$f; done"), scripted.Bash("echo >unittest.py"))
	run := u.run("run", "--gate=bash -euo pipefail /workspace/check.sh", "Work.").ends(record.Success)

	assert.Equal(t, 2, strings.Count(m.Last().Results[0].Text, "Read-only file system"))
	assert.NotContains(t, run.result().ChangedFiles, "inner.sh")
	assert.Contains(t, run.Stderr, "the run made unittest.py, which the gate runs")
}

func TestBatchAndSDKWarnOfAChangedGate(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("check.sh", "true # pytest")
	u.model(scripted.Bash("touch conftest.py"))
	tasks := u.tasks("id: a, prompt: Work., gate: sh check.sh")
	const warning = "the run made conftest.py, which defines the gate"
	assert.Contains(t, u.run("batch", "--out=results", tasks).exits(0).Stderr, warning)
	assert.Contains(t, u.read("results/a/result.json"), warning)

	shim, _ := u.shim("--gate=sh check.sh")
	assert.Contains(t, u.sdk("once", shim, `{"allowedTools": ["Bash"]}`).Stderr, warning)
}

func TestAnExceptionLetsEveryToolReadPackages(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("credentials.json", "canary-hidden")
	u.write("node_modules/p/credentials.js", "a package")
	m := u.model(
		scripted.Read("/workspace/node_modules/p/credentials.js"),
		scripted.Bash("cat node_modules/p/credentials.js"),
		scripted.Read("/workspace/credentials.json"),
		scripted.Bash("grep -r canary ."),
	)
	u.run("run", "--deny=Read(**/*credentials*)", "--deny=Read(!node_modules/**)", "Work.").ends(record.Success)

	assert.Contains(t, m.Last().Results[0].Text, "a package")
	assert.Contains(t, m.Last().Results[1].Text, "a package")
	assert.False(t, m.Saw("canary-hidden"))
}
