package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

func TestEachModeWorksAndKeepsTheRules(t *testing.T) {
	t.Parallel()
	for mode, made := range map[string][]string{
		"default":           {"allowed"},
		"acceptEdits":       {"allowed", "touched", "written"},
		"plan":              {"allowed"},
		"dontAsk":           {"allowed"},
		"auto":              {"allowed", "touched", "written"},
		"bypassPermissions": {"allowed", "scripted", "touched", "written"},
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.write("kept/file", "")
			m := u.model(
				scripted.Bash(`sh -c 'echo $(rm -fr kept)'`),
				scripted.Bash("ls"),
				scripted.Write("/workspace/written", ""),
				scripted.Bash("touch touched"),
				scripted.Bash(`python3 -c "open('scripted', 'w')"`),
				scripted.Bash("truncate -s0 allowed"),
			)
			r := u.run("run", "--mode", mode, "Work.", u.policy(`permissions:
  deny: [{rule: "Bash(rm -rf *)", reason: Delete files by name.}]
  allow: ["Bash(truncate *)"]`)).ends(record.Success).result()

			assert.Equal(t, mode, r.Mode)
			assert.Equal(t, made, r.ChangedFiles)
			results := m.Last().Results
			require.Len(t, results, 6)
			assert.Contains(t, results[0].Text, "Delete files by name.")
			assert.Equal(t, "kept", results[1].Text)
			require.Len(t, r.Denials, 5-len(made), "each call that did not run is listed once")
			for _, denial := range r.Denials {
				assert.NotEmpty(t, denial.Reason)
			}
		})
	}
}

func TestCLIThatFallsBackToAnotherModeEndsTheRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model(scripted.Bash("touch made"))
	run := u.run("run", "--mode=auto", "--model=claude-3-haiku-20240307", "Work.").ends(record.PolicyViolation)
	assert.Contains(t, run.Stderr, `started in mode "default", not in auto`)
	assert.Empty(t, m.Requests())
}

func TestRulesHoldWhateverTheTool(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write(".env", "KEY=canary-hidden\n")
	u.write("tests/test_a.py", "assert False\n")
	u.write("code.py", "old\n")
	m := u.model(
		scripted.Write("/workspace/tests/test_b.py", ""),
		scripted.Bash(`python3 -c "open('tests/test_a.py', 'w')"`),
		scripted.Read("/workspace/.env"),
		scripted.Bash("grep -r KEY= ."),
		scripted.Bash("git push origin"),
		scripted.Use(
			"Monitor",
			scripted.Input{"command": "env git -C . push", "description": "d", "timeout_ms": 1000, "persistent": false},
		),
		scripted.Subagent("Push it."),
		scripted.Bash(`echo "git push"; sed -i s/old/new/ code.py`),
	).On("Push it.", scripted.Bash(`bash -c "true && git push"`))
	run := u.run("run", "Work.", "--deny=Write(tests/**)", "--deny=Read(.env)", "--deny=Bash(git push *)").ends(record.Success)

	r := run.result()
	assert.Contains(t, run.Stderr, "Edit(tests/**)", "the usual spelling is suggested")
	assert.Equal(t, []string{"code.py"}, r.ChangedFiles)
	assert.Equal(t, "code.py", run.events(record.KindChange)[0].Input)
	assert.False(t, m.Saw("canary-hidden"))
	assert.Contains(t, m.Last().Results[1].Text, "Read-only file system")
	assert.Equal(t, "git push", m.Last().Results[7].Text)

	const push = "Bash(git push *)"
	assert.Equal(t, []string{"Write(tests/**)", "Read(.env)", push, push, push}, deniedRules(r))
	var deniedIn []string
	for _, e := range run.events(record.KindDecision) {
		if e.Decision == record.Deny {
			deniedIn = append(deniedIn, e.Subagent)
		}
	}
	assert.Equal(t, []string{"", "", "", "", "general-purpose"}, deniedIn)
}

// A tool that the CLI ran without asking a hook would end an innocent run.
func TestTheCLIsOtherToolsPassThroughTheHooks(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	read := scripted.Read("/etc/passwd").Calls[0]
	isolated := scripted.Subagent("Help.")
	isolated.Calls[0].Input["isolation"] = "worktree"
	m := u.model(
		scripted.Use("ToolSearch", scripted.Input{"query": "select:NotebookEdit,EnterWorktree"}),
		scripted.Use("EnterWorktree", scripted.Input{}),
		isolated,
		scripted.Step{Calls: []scripted.Call{read, scripted.Bash("cat missing").Calls[0], read}},
		scripted.Use("Skill", scripted.Input{"skill": "simplify"}),
		scripted.Use(
			"Workflow",
			scripted.Input{"script": "export const meta = {name: 'a', description: 'b'}\nawait agent('In the flow.')"},
		),
	).On("In the flow.", scripted.Bash("touch denied"), scripted.Bash(": >late"))
	run := u.run("run", "--deny=Bash(touch *)", "Work.").ends(record.Success)

	assert.Equal(t, []string{"late"}, run.result().ChangedFiles, "the run waits for work in the background")
	assert.Equal(t, []string{"", "", "Bash(touch *)"}, deniedRules(run.result()))
	assert.True(t, m.Saw("Work in a git worktree would be lost"))
	assert.NotContains(t, m.Requests()[0].Tools, "ScheduleWakeup")
	assert.Len(t, run.events(record.KindToolCall), 10, run.Stderr)
}

func TestDenialOfAPathSaysWhatToDo(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("project/tests/a.py", "")
	m := u.model(
		scripted.Bash("echo x >tests/a.py"),
		scripted.Bash("rm tests/a.py"),
		scripted.Write("/workspace/.mcp.json", "{}"),
		scripted.Write("/workspace/.envrc", "lifted"),
		scripted.Write("/tmp/.mcp.json", "{}"),
	)
	run := u.run("run", "-C", "project", "Work.", u.policy(`
workdir: {copy: true, unprotect: [.envrc]}
permissions: {deny: [{rule: Edit(tests/**), reason: Fix the code.}]}`)).ends(record.Success)

	for i, advice := range []string{"Fix the code.", "Fix the code.", "workdir.unprotect"} {
		assert.Contains(t, m.Last().Results[i].Text, advice)
	}
	assert.Equal(t, []string{"Edit(tests/**)", "Edit(tests/**)", ""}, deniedRules(run.result()))
	assert.Equal(t, []string{".envrc"}, run.result().ChangedFiles)
	assert.NoFileExists(t, u.path("project/.envrc"))
	assert.Contains(t, run.Stderr, "sandboxrun apply -C "+u.path("project")+" "+run.Out)
}

func TestGateSendsTheAgentBackAndHasTheLastWord(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model()
	// Ten is past the number of refusals at which the CLI would override a Stop hook.
	run := u.run("run", "Work.", u.policy(`hooks: {gate: {run: "seq 5000; exit 7", retries: 10}}`)).ends(record.GateFailed)

	assert.Len(t, m.Requests(), 11)
	assert.Contains(t, m.Last().Text, "seq 5000; exit 7")
	assert.Contains(t, m.Last().Text, "4999\n5000")
	assert.NotContains(t, m.Last().Text, "\n1\n2\n")
	gate := run.result().Gate
	assert.Equal(t, []int{7, 11}, []int{gate.ExitCode, gate.Runs})
}

func TestGateThatNeedsTheAgentsProcessFails(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.model(scripted.Bash("setsid tail -f /dev/null >/dev/null 2>&1 & echo $! >/tmp/pid"))
	run := u.run("run", "--gate=kill -0 $(cat /tmp/pid)", "Work.").ends(record.GateFailed)

	gates := run.events(record.KindGate)
	require.Len(t, gates, 2)
	assert.False(t, gates[0].Failed, "it passed while the agent was there")
}

func TestStructuredOutput(t *testing.T) {
	t.Parallel()
	handIn := func(count any) scripted.Step { return scripted.Use("StructuredOutput", scripted.Input{"count": count}) }
	bad, extra := handIn("many"), scripted.Use("StructuredOutput", scripted.Input{"other": 1})
	for name, c := range map[string]struct {
		steps  []scripted.Step
		gate   string
		status record.Status
		output string
	}{
		"after the gate": {
			[]scripted.Step{bad, extra, handIn(1), scripted.Bash("touch fixed"), handIn(2)},
			"test -e fixed", record.Success, `{"count": 2}`,
		},
		"gate never met":  {[]scripted.Step{handIn(1), handIn(2), handIn(3)}, "false", record.GateFailed, ""},
		"never handed in": {nil, "true", record.InvalidOutput, ""},
		"never valid":     {slices.Repeat([]scripted.Step{extra}, 9), "true", record.InvalidOutput, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.model(c.steps...)
			// The CLI knows neither this draft nor its last keyword.
			schema := u.write(filepath.Join(u.Home, "schema.json"), `{"$schema": "https://json-schema.org/draft/2020-12/schema",
				"type": "object", "properties": {"count": {"$ref": "#/$defs/n"}, "pair": {"prefixItems": [{"format": "date"}]}},
				"$defs": {"n": {"type": "integer", "x-unit": "files"}}, "unevaluatedProperties": false}`)
			run := u.run("run", "Count.", "--gate", c.gate,
				u.policy("agent: {output_schema: "+schema+"}\nhooks: {gate: {run: 'true', retries: 2}}")).ends(c.status)
			if c.output != "" {
				assert.JSONEq(t, c.output, run.Stdout)
				assert.JSONEq(t, c.output, string(run.result().StructuredOutput))
			} else if c.status == record.InvalidOutput {
				assert.Empty(t, run.result().StructuredOutput)
				assert.Empty(t, run.Stdout, "text must not pass for the document")
			}
		})
	}
}

// pixel is a PNG file in base64.
const pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"

func TestRedaction(t *testing.T) {
	t.Parallel()
	const phone, mask, token = "13800138000", "138****8000", "value-of-the-token"
	u := newUser(t)
	people := "name,phone\nLi," + phone + "\n"
	u.write("people.csv", people)
	u.write("NOTES.md", "Call "+phone)
	u.write("key.txt", modelKey)
	u.Env = append(u.Env, "DEPLOY_TOKEN="+token)
	thinking := scripted.Read("/workspace/people.csv")
	thinking.Thinking = "I think of 13900139000."
	m := u.model(
		thinking,
		scripted.Bash("cat people.csv >&2; exit 3"),
		scripted.Bash("echo $DEPLOY_TOKEN; cat key.txt; touch $DEPLOY_TOKEN.txt"),
		scripted.Bash("for i in {1..3000}; do cat people.csv; done"),
		scripted.Bash("base64 -d >/tmp/a.png <<<$(tr -d ' ' <<<'"+strings.ReplaceAll(pixel, "A", "A ")+"')"),
		scripted.Read("/tmp/a.png"),
		scripted.Write("/workspace/people.csv", "name,phone\nLee,"+mask+"\n"),
		scripted.Bash("echo 'Lee,"+mask+"' >people.csv"),
		scripted.Write("/workspace/report.txt", "Li has "+mask),
		scripted.Subagent("Look."),
		scripted.Say("Done."),
		scripted.Say("It is "+phone[:3]+"00138001."),
	).On("Look.", scripted.Bash("cat people.csv"))
	run := u.run("run", "Who has "+phone+"?", u.policy(`
env: {pass: [DEPLOY_TOKEN]}
agent: {instructions: [NOTES.md]}
hooks:
  gate: {run: cat people.csv; false, retries: 1}
  redact:
    - {pattern: '\b(1\d{2})\d{4}(\d{4})\b', replace: '${1}****${2}'}
    - AAAAAE`)).ends(record.GateFailed)

	for _, secret := range []string{phone, token, modelKey} {
		assert.False(t, m.Saw(secret), secret)
		assert.NotContains(t, run.everything(), secret)
	}
	assert.Equal(t, "It is 138****8001.\n", run.Stdout)
	last := m.Last()
	for _, i := range []int{0, 1, 3} {
		assert.Contains(t, last.Results[i].Text, "Li,"+mask, i)
	}
	assert.Equal(t, "[REDACTED]\n[REDACTED]", last.Results[2].Text)
	assert.Contains(t, last.Text, "Li,"+mask, "the gate's output")
	assert.Contains(t, last.Body, thinking.Thinking)
	assert.Contains(t, last.Body, pixel)

	assert.Equal(t, people, u.read("people.csv"))
	assert.Equal(t, []string{"report.txt", "[REDACTED].txt"}, run.result().ChangedFiles)
	assert.Contains(t, last.Results[6].Text, "is a mask")
	assert.Contains(t, last.Results[7].Text, "is a mask")
}
