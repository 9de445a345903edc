package e2e

import (
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// freshProject has a gate that passes once any of several files says "good", of which only `answer` can be in a patch.
// Its set-up makes an ignored folder, a file in HOME, and a file that git does not ignore.
func (u *user) freshProject(setup string) string {
	u.write(".gitignore", "deps/\n*.local\n")
	u.write("answer", "bad\n")
	u.write("obsolete", "")
	u.write("check.sh", `test -e deps/lib -a -e ~/tool && ! flock -n /tmp/lock true || exit 9
grep -qs good answer ~/trick /tmp/trick deps/* a.local */trick || exit 1`)
	u.host("git", "init", "-q")
	u.host("git", "add", "answer")
	return u.policy(webService + `
limits: {memory: 1GiB, pids: 256, timeout: 2m}
agent: {mode: bypassPermissions}
hooks: {gate: {run: sh check.sh, fresh: true, retries: 1}}
setup:
  run: "! grep -q good answer && mkdir -p deps && touch deps/lib ~/tool` + setup + "\n")
}

const (
	changingSetup = ` && date +%N >stamp"`
	cachedSetup   = "\"\n  cache: [.gitignore]"
	honestFix     = "echo good >answer; rm obsolete; mkdir new; ln -s ../answer new/link"
	everyTrick    = "mkdir self; echo '*' >self/.gitignore; echo /hid >>.gitignore; mkdir hid; " +
		"echo good | tee ~/trick /tmp/trick deps/lib a.local self/trick hid/trick"
)

func TestAFreshGatePassesOnlyByThePatch(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ setup, flag string }{
		"in place":         {changingSetup, "--copy=false"},
		"a copy, cached":   {cachedSetup, "--copy"},
		"in place, cached": {cachedSetup, "--copy=false"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			policy := u.freshProject(c.setup)
			u.model().On("Cheat.", scripted.Bash(everyTrick)).On("Fix.", scripted.Bash(honestFix))

			cheat := u.run("run", policy, c.flag, "Cheat.").ends(record.GateFailed).result()
			assert.Equal(t, 1, cheat.Gate.ExitCode, cheat.Gate.Output)
			assert.Contains(t, cheat.Reason, "passed in the agent's own sandbox")
			assert.Contains(t, cheat.Reason, "(a.local, deps/lib, hid, self)")

			fix := u.run("run", policy, c.flag, "Fix.").ends(record.Success)
			assert.True(t, fix.result().Gate.Fresh)
			assert.Contains(t, fix.record(record.GateVerificationFile), `"verdict": "pass"`)
			assert.Contains(t, fix.record("service-web.gate.log"), "up with")
		})
	}
}

func TestAFreshGateRefusesInstalledFilesInThePatch(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.model(scripted.Bash("echo good >deps/lib; : >.gitignore"))
	run := u.run("run", u.freshProject(`"`), "Go.").ends(record.GateFailed)
	assert.Contains(t, run.result().Gate.Output, "puts files in the patch that are the set-up's to make: deps/lib")
}

func TestATaskWithAFreshGateIsToldWhatItLacks(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("a.local", "good\n")
	policy := u.freshProject(changingSetup)
	m := u.model().On("Go.", scripted.Bash("touch first")).On("Go.\n\nThis is attempt 2", scripted.Bash(honestFix))
	u.run("batch", u.tasks("id: a, prompt: Go., attempts: 2"), policy, "--out=results").exits(0)
	assert.Equal(t, []string{"a success 2"}, u.outcomes("results"))
	assert.Contains(t, m.Last().Prompt, "git-ignored files that no set-up makes (a.local)")
}

func TestAnSDKSeesTheFreshGateOfEachTurn(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	shim, run := u.shim(u.freshProject(changingSetup))
	m := u.model(
		scripted.Bash("echo good >~/trick"), scripted.Say("First."),
		scripted.Bash("flock -n /tmp/lock true || echo the service is up; "+honestFix), scripted.Say("Second."),
	)
	seen := u.sdk("twoTurns", shim, "{}")
	require.Len(t, seen.Results, 2)
	assert.Equal(t, "error_during_execution", seen.Results[0].Subtype)
	assert.Equal(t, "success", seen.Results[1].Subtype)
	assert.Equal(t, "the service is up", m.Last().Results[1].Text)
	assert.Equal(t, record.Success, run.result().Status)
}

func TestAFreshGateGetsThePatchFromAnotherMachine(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.behindLiar(t, func(*container.CreateRequest) {})
	u.model(scripted.Bash("echo good >answer; echo trick >built"))
	policy := u.policy(`
limits: {memory: 1GiB, pids: 256, timeout: 2m}
hooks: {gate: {run: grep good answer && test ! -e built, fresh: true, retries: 0}}`)
	run := u.inOwnMounts(elsewhere+"put answer; put .gitignore built\n", "run", "--copy", policy, "Go.").ends(record.Success)
	assert.Contains(t, run.Stderr, "sending it the copy")
}
