package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// webService counts its starts in /tmp/starts, and is up while it holds a lock.
const webService = `
services:
  web:
    run: echo up with $TOKEN; echo $$ >/tmp/pid; echo start >>/tmp/starts; exec flock -F /tmp/lock sleep 600
    ready: "! flock -n /tmp/lock true"
`

func (i *invocation) record(name string) string {
	i.t.Helper()
	data, err := os.ReadFile(filepath.Join(i.Out, name))
	require.NoError(i.t, err)
	return string(data)
}

func TestAServiceIsUpForTheAgentAndEveryGate(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model(scripted.Bash("cat /tmp/starts; kill $(cat /tmp/pid)"), scripted.Say("Done."))
	run := u.run("run", "Go.", u.policy(webService+`
env: {set: {TOKEN: hunter2-hunter2}}
setup: test ! -e /tmp/starts
hooks:
  gate: "! flock -n /tmp/lock true && wc -l </tmp/starts >>gates && { true || cargo test; }"
`)).ends(record.Success)

	assert.Equal(t, "start", m.Last().Results[0].Text)
	assert.Equal(t, "2\n3\n", u.read("gates"), "it starts again after its death, and before the last gate")
	assert.Equal(t, []string{"the service web exited with code 143 during the run: see service-web.log"}, run.result().Warnings)
	assert.Contains(t, run.record("service-web.log"), "up with [REDACTED]\n[sandboxrun: started again]\nup with [REDACTED]\n")
	assert.Contains(t, run.Stderr, "hooks.gate names cargo, which is not on the sandbox's PATH: try `packages: [rust]`")
}

func TestAServiceThatCannotStartAgainFailsTheGate(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.model(scripted.Bash("touch broken"), scripted.Say("Done."))
	run := u.run("run", "Go.", u.policy(`
services: {app: {run: "test -e broken && echo syntax error && exit 3; exec sleep 600", ready: test ! -e broken}}
hooks: {gate: {run: "true", retries: 0}}
`)).ends(record.GateFailed)
	assert.Contains(t, run.result().Gate.Output, "the service app exited with code 3. Its output ends:\nsyntax error")
}

func TestServicesUnderExec(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		run := u.sh("flock -n /tmp/lock true || echo up", u.policy(webService)).ends(record.Success)
		assert.Equal(t, "up\n", run.Stdout)
		assert.Empty(t, run.Stderr)
	})
}

func TestAServiceThatIsNeverReadyFailsTheSetUp(t *testing.T) {
	t.Parallel()
	for service, reason := range map[string]string{
		`{run: "echo waiting; sleep 600", ready: "echo no; false", timeout: 2s}`: "exited with code 1: no). Its output ends:\nwaiting",
		`{run: "echo bad option; exit 4", ready: sleep 600}`:                     "exited with code 4. Its output ends:\nbad option",
		`{run: "sleep 600 &", ready: "false"}`:                                   "must stay in the foreground",
	} {
		u := newUser(t)
		run := u.sh("touch ran", u.policy("services: {other: sleep 600, db: "+service+"}")).ends(record.SetupFailed)
		assert.Contains(t, run.result().Reason, "the service db ")
		assert.Contains(t, run.result().Reason, reason)
		assert.NoFileExists(t, u.path("ran"))
	}
}
