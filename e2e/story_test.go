package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

func TestFromATeamsSetUpToABranchForEachTask(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write(".claude/settings.json", `{"permissions": {"deny": ["Read(./secrets/**)"], "allow": ["Bash(curl:*)"]}}`)
	u.write("secrets/token", "the-teams-secret\n")
	u.onHost("put list old; put LICENSE" + firstCommit)
	u.run("init").exits(0)
	u.onHost("git add -A; git commit -qm policy")
	base := u.onHost("git rev-parse HEAD")
	floor := u.write("../floor.yaml", "limits: {memory: 1GiB, pids: 256, timeout: 2m}\npermissions: {deny: [Edit(LICENSE)]}\n")
	u.Env = append(u.Env, "SANDBOXRUN_FLOOR="+floor)
	sign, verify := u.keys("../key.pem", "ed25519")
	m := u.model().
		On("Commit.", scripted.Read("/workspace/secrets/token"), scripted.Write("/workspace/LICENSE", "mine\n"),
			scripted.Bash("echo one >list; git commit -qam 'By the agent'"), scripted.Write("/workspace/rest", "x\n")).
		On("Edit.", scripted.Bash("echo two >list"))
	tasks := u.tasks(
		"id: commits, prompt: Commit., mode: bypassPermissions, gate: test -e rest",
		"id: edits, prompt: Edit., mode: bypassPermissions, gate: grep -q two list",
		"id: fails, prompt: Idle., gate: {run: 'false', retries: 0}",
	)
	batch := []string{"batch", tasks, "--policy=sandboxrun.yaml", "--out=../results", sign}

	assert.Contains(t, u.run(append(batch, "--memory=2GiB")...).exits(2).Stderr, "floor.yaml: line 1")
	u.run(batch...).exits(1)
	assert.Equal(t, []string{"commits success 1", "edits success 1", "fails gate_failed 1"}, u.outcomes("../results"))
	result := (&invocation{t: t, Out: u.path("../results/commits")}).result()
	assert.ElementsMatch(t, []string{"Read(./secrets/**)", "Edit(LICENSE)"}, deniedRules(result))
	assert.False(t, m.Saw("the-teams-secret"))
	statuses, _ := u.listedRuns()
	assert.Equal(t, []record.Status{record.GateFailed}, statuses)
	assert.Contains(t, u.run("report", verify, "last").exits(0).Stdout, ", verified")

	u.onHost("cp -r ../results ../altered; sed -i s/+two/+evil/ ../altered/edits/changes.patch")
	assert.Contains(t, u.run("apply", verify, "--branch=bad", "../altered").exits(1).Stderr, "edits/changes.patch was changed")
	u.run("apply", verify, "--branch=agent", "last").exits(0)
	assert.Equal(t, "agent/commits agent/edits * main", u.onHost("git status --porcelain; git branch"))
	assert.Equal(t, "Ada: Commit. Ada: By the agent", u.onHost("git log --format='%an: %s' main..agent/commits"))
	assert.Equal(t, result.Commits[0]+" "+base+" "+base, u.onHost("git rev-parse agent/commits~ agent/commits~2 agent/edits~"))
	assert.Equal(t, "list rest one two",
		u.onHost("git diff --name-only main agent/commits; git show agent/commits:list agent/edits:list"))

	assert.Contains(t, u.run("apply", verify, "last").exits(1).Stderr, "--branch NAME "+u.path("../results/edits"))
}

func TestResumeLast(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.model(scripted.Say("One."), scripted.Say("Two."))
	first := u.run("run", "Go.").ends(record.Success)
	second := u.run("run", "--resume=last", "Go on.").ends(record.Success)
	assert.Equal(t, first.result().SessionID, second.result().SessionID)
}
