package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun"
	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox/oci"
)

// wayIn starts something under a policy file. It returns what was said, and
// whether that was taken for a mistake of the user's.
type wayIn func(u *user, file, out string, flags ...string) (said string, mistake bool)

func byCommand(name string, operands ...string) wayIn {
	return func(u *user, file, out string, flags ...string) (string, bool) {
		i := u.run(slices.Concat([]string{name, "--policy=" + file, "--out=" + out}, flags, operands)...)
		return i.Stderr, i.Code == 2
	}
}

func byGo(u *user, file, out string, _ ...string) (string, bool) {
	p, err := policy.Load(file)
	require.NoError(u.t, err)
	var said strings.Builder
	result, err := sandboxrun.Run(u.t.Context(), sandboxrun.Task{
		Prompt: "Go.", Workdir: u.Dir, Policy: p, RunDir: out, Engine: &oci.Engine{Runtime: u.Runtime},
		Progress: func(line string) { said.WriteString(line + "\n") },
	})
	return fmt.Sprint(said.String(), err), result.Status == ""
}

var waysIn = map[string]wayIn{
	"run":    byCommand("run", "Go."),
	"exec":   byCommand("exec", "--", "true"),
	"claude": byCommand("claude", "--", "-p", "Go."),
	"shim":   byCommand("shim", "-C", ".", "../shim"),
	"batch":  byCommand("batch", "../tasks.yaml"),
	"verify": byCommand("verify"),
	"Go":     byGo,
}

// adopt gives this process the user's scrubbed environment. The test cannot be parallel.
func (u *user) adopt() {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		u.t.Setenv(name, "") // to have it restored
		require.NoError(u.t, os.Unsetenv(name))
	}
	for _, variable := range u.Env {
		name, value, _ := strings.Cut(variable, "=")
		u.t.Setenv(name, value)
	}
}

func TestEveryWayInMakesEachCheck(t *testing.T) {
	u := newUser(t)
	u.model()
	u.adopt()
	u.Runtime = "not-installed" // A run that passes its checks then ends at once.
	u.write("../tasks.yaml", "tasks: [{id: a, prompt: Go.}]")
	u.write("hook.sh", "")
	u.write("tests/a", "")
	for _, c := range []struct {
		yaml, says        string
		flags             []string
		mistake, forAgent bool
	}{
		{yaml: "permissions: {deny: [Raed(.env)]}", says: "did you mean Read?", mistake: true},
		{yaml: "permissions: {deny: [WebFetch(example.com)]}", says: "takes only a domain", mistake: true},
		{yaml: "env: {set: {CLAUDE_CODE_USE_MANTLE: 1}}", says: "CLAUDE_CODE_USE_MANTLE", mistake: true, forAgent: true},
		{yaml: "# nothing yet\n", says: "the policy is empty"},
		{yaml: "permissions: {deny: [ReadFile(.env)]}", says: "no tool is named ReadFile"},
		{yaml: "permissions: {deny: ['Edit(test/**)']}", says: "did you mean Edit(tests/**)?"},
		{yaml: "hooks: {redact: ['^key=.*']}", says: "misses lines"},
		{yaml: "permissions: {ask: [Bsah(rm *)]}", says: "did you mean Bash?", mistake: true, forAgent: true},
		{yaml: "agent: {output_schema: none.json}", says: "schema cannot be used", mistake: true, forAgent: true},
		{
			yaml: "hooks: {custom: [{event: Stop, where: host, run: " + u.path("hook.sh") + "}]}",
			says: "where the agent can write", mistake: true, forAgent: true,
		},
		{yaml: "image: x", flags: []string{"--deny=Edti(a)"}, says: "did you mean Edit?", mistake: true},
		{yaml: "image: x", flags: []string{"--policy=other.yaml"}, says: "--policy is given more than once", mistake: true},
		{yaml: "image: x", flags: []string{"--gate=a", "--gate=b"}, says: "--gate is given more than once", mistake: true},
	} {
		file := u.write("../policy.yaml", c.yaml)
		for name, way := range waysIn {
			if name == "Go" && c.flags != nil || name == "batch" && strings.Contains(c.yaml, "where: host") {
				continue // Go has no flags, and in a batch the agent writes only to copies.
			}
			out := filepath.Join(t.TempDir(), "out")
			said, mistake := way(u, file, out, c.flags...)
			concerned := !c.forAgent || name != "exec" && name != "verify"
			assert.Equal(t, concerned, strings.Count(said, c.says) == 1, "%s with %s: %s", name, c.yaml, said)
			assert.Equal(t, concerned && c.mistake, mistake, "%s with %s: %s", name, c.yaml, said)
			if mistake {
				assert.NoDirExists(t, out)
			}
		}
	}
}

func TestEveryWayInStaysOnTheFloor(t *testing.T) {
	u := newUser(t)
	u.model()
	u.Env = append(u.Env, "SANDBOXRUN_FLOOR="+u.path("../floor.yaml"))
	u.adopt()
	u.write("../tasks.yaml", "tasks: [{id: a, prompt: Go.}]")
	file := u.write("../policy.yaml", "env: {pass: [A]}")
	for _, says := range []string{"floor.yaml cannot be used", "policy.yaml: line 1: env.pass[0]: A is not listed"} {
		for name, way := range waysIn {
			said, mistake := way(u, file, filepath.Join(t.TempDir(), "out"))
			assert.Contains(t, said, says, name)
			assert.True(t, mistake, name)
		}
		u.write("../floor.yaml", "env: {pass: []}")
	}
}

func TestEveryWayInRedactsItsRecords(t *testing.T) {
	u := newUser(t)
	u.model()
	u.Env = append(u.Env, "NPM_TOKEN=hunter2-hunter2")
	u.adopt()
	u.write("../tasks.yaml", "tasks: [{id: a, prompt: Go.}]")
	file := u.write("../policy.yaml", `limits: {memory: 1GiB, pids: 256, timeout: 2m}
env: {pass: [NPM_TOKEN]}
setup: 'echo "got $NPM_TOKEN, card-1234"; exit 1'
hooks: {redact: ['card-\d+']}`)
	for _, name := range []string{"run", "exec", "claude", "batch", "Go"} {
		out := filepath.Join(t.TempDir(), "out")
		all, _ := waysIn[name](u, file, out)
		require.NoError(t, filepath.WalkDir(out, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				all += u.read(path)
			}
			return err
		}))
		assert.Contains(t, all, "got [REDACTED], [REDACTED]", name)
		assert.NotRegexp(t, "hunter2|card-1234", all, name)
	}
}

func TestExecNamesTheFlagsThatBindOnlyAnAgent(t *testing.T) {
	t.Parallel()
	said := newUser(t).sh("true", "--gate=false", "--deny=Bash(rm *)", "--deny=Read(.env)").exits(0).Stderr
	assert.Contains(t, said, "these do nothing: --gate, --deny 'Bash(rm *)'\n")
}

func TestResumingKeepsTheRulesAndTheCopy(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write(".env", "SECRET\n")
	m := u.model(
		scripted.Bash("echo one >one"), scripted.Say("First."),
		scripted.Bash("echo two >two; cat one .e*v"), scripted.Say("Second."),
		scripted.Bash("cat one two .e*v"), scripted.Say("Third."),
	)
	first := u.run("claude", "--copy", "--deny=Read(.env)", "--gate=true", "--mode=bypassPermissions", "--", "-p", "Go.")
	first.ends(record.Success)
	second := u.run("claude", "--mode=bypassPermissions", "--", "-p", "--continue", "More.").ends(record.Success)
	assert.Contains(t, second.Stderr, "do not carry over: hooks.gate:")
	third := u.run("run", "--resume", second.Out, "Again.").ends(record.Success)
	assert.Equal(t, "one\ntwo", m.Last().Results[2].Text)
	assert.Equal(t, []string{"one", "two"}, third.result().ChangedFiles)
	assert.NoFileExists(t, u.path("one"))
}

func TestAnEarlierOOMKillIsNotBlamedForALaterFailure(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.model(scripted.Bash(`python3 -c "b'x' * (900 << 20)"`), scripted.Bash("kill -TERM $PPID; sleep 5"))
	result := u.run("run", "--memory=700MiB", "Go.").ends(record.AgentError).result()
	assert.EqualValues(t, 1, result.Resources.OOMKills)
}
