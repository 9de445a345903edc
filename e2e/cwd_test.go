package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

func TestAllStartsInCwdAndRulesStayAtTheTop(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("pkg/é.api/gate.sh", "pwd >>../../gate\n")
	u.write("gen/out/top", "")
	u.write("NOTES", "Notes of the top.")
	require.NoError(t, os.Symlink("pkg/é.api", u.path("api")))
	m := u.model(
		scripted.Bash("pwd"),
		scripted.Write("/workspace/pkg/é.api/gen/out/own", "x"),
		scripted.Write("/workspace/sibling", "x"),
		scripted.Write("/workspace/gen/out/new", "x"),
		scripted.Bash("cp NOTHING ../../gen/out/new"),
		scripted.Bash("tee gate.sh </dev/null"),
		scripted.Say("Done."),
		scripted.Say("Resumed."),
	)
	first := u.run("run", "The first prompt.", u.policy(`
workdir: {cwd: ./api/}
setup: pwd >../../setup
agent: {mode: acceptEdits, instructions: [NOTES]}
permissions: {deny: [Edit(gen/out/**)], allow: [Bash(tee *)]}
hooks:
  gate: {run: sh gate.sh, retries: 0}
  custom: [{event: UserPromptSubmit, run: pwd >../../hook}]
`)).ends(record.Success)

	const cwd = "/workspace/pkg/é.api"
	for _, name := range []string{"setup", "hook", "gate"} {
		assert.Equal(t, cwd+"\n", u.read(name), name)
	}
	assert.Equal(t, []string{"gate", "hook", "pkg/é.api/gen/out/own", "setup", "sibling"}, first.result().ChangedFiles)
	assert.Equal(t, "Edit(gen/out/**)", first.result().Denials[0].Rule)
	assert.Len(t, first.result().Denials, 2)
	assert.Contains(t, m.Requests()[1].Results[0].Text, cwd)
	assert.Contains(t, m.Last().Results[5].Text, "Read-only file system")

	second := u.run("run", "--cwd", "gen", "--resume", first.Out, "Go on.").ends(record.Success)
	assert.Equal(t, "Resumed.", second.result().Result)
}

func TestCwdMustBeADirectoryThatTheSandboxSees(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("secret/sub/file", "")
	require.NoError(t, os.Symlink(u.Home, u.path("out")))
	for cwd, problem := range map[string]string{
		"absent": "is not a directory", "secret/sub": "is hidden", "out": "leads out", "..": "is not in the workdir",
	} {
		assert.Contains(t, u.sh("true", "--deny", "Read(secret)", "--cwd", cwd).exits(2).Stderr, problem)
	}
	assert.Equal(t, "/workspace/secret/sub\n", u.sh("pwd", "--copy", "--cwd", "secret/sub").exits(0).Stdout)
}
