package e2e

import (
	"crypto/rand"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// killCLI signals the CLI from one of its own commands.
func killCLI(signal string) scripted.Step {
	return scripted.Bash(
		`for p in /proc/[0-9]*; do [ "$(readlink $p/exe)" = /.sandboxrun/claude ] && kill -` + signal + ` ${p#/proc/}; done`,
	)
}

func TestEachEndingHasItsStatus(t *testing.T) {
	t.Parallel()
	busy := slices.Repeat([]scripted.Step{scripted.Bash("true")}, 6)
	dear := scripted.Bash("true")
	dear.Usage = record.Usage{InputTokens: 10, OutputTokens: 100_000}
	const fewRetries = "--env=CLAUDE_CODE_MAX_RETRIES=1"

	for name, c := range map[string]struct {
		steps        []scripted.Step
		flag, policy string
		env          string
		status       record.Status
		says         string
		// requests is the most that may reach the model.
		requests, apiStatus int
	}{
		"turns": {steps: busy, flag: "--max-turns=2", status: record.MaxTurns, says: "--max-turns", requests: 2},
		"dollars": {
			steps: []scripted.Step{dear, dear}, flag: "--max-budget-usd=0.01",
			status: record.BudgetExceeded, says: "--max-budget-usd", requests: 1,
		},
		"tokens": {
			steps: busy, policy: "agent: {max_tokens: 200}",
			status: record.BudgetExceeded, says: "agent.max_tokens", requests: 2,
		},
		"rejected key": {
			steps:  []scripted.Step{scripted.Fail(401)},
			status: record.APIError, says: "ANTHROPIC_API_KEY", requests: 1, apiStatus: 401,
		},
		"bad request":  {steps: []scripted.Step{scripted.Fail(400)}, status: record.APIError, says: "400", requests: 8, apiStatus: 400},
		"server error": {steps: []scripted.Step{scripted.Fail(500)}, status: record.APIError, says: "500", requests: 7, apiStatus: 500},
		"wrong URL": {
			steps: []scripted.Step{scripted.Fail(404)}, status: record.APIError, says: "before /v1", requests: 2, apiStatus: 404,
		},
		"no server": {
			flag: fewRetries, env: "ANTHROPIC_BASE_URL=http://127.0.0.1:1",
			status: record.APIError, says: "cannot reach http://127.0.0.1:1", apiStatus: http.StatusBadGateway,
		},
		"time": {
			steps: []scripted.Step{scripted.Hang(nil)}, flag: "--timeout=3s",
			status: record.Timeout, says: "--timeout", requests: 1,
		},
		"memory":     {steps: busy, flag: "--memory=48MiB", status: record.OutOfMemory, says: "--memory", requests: 7},
		"CLI killed": {steps: []scripted.Step{killCLI("KILL")}, status: record.AgentError, says: "137", requests: 1},
		// The CLI exits with 0 after SIGINT.
		"CLI interrupted": {
			steps:  []scripted.Step{killCLI("INT"), scripted.Hang(nil)},
			status: record.AgentError, says: "the CLI", requests: 2,
		},
		"set-up":          {policy: "setup: echo broken; exit 4", status: record.SetupFailed, says: "broken"},
		"no image":        {flag: "--image=rootfs:/nowhere", status: record.Refused, says: "/nowhere"},
		"no CLI":          {flag: "--agent-binary=/nowhere", status: record.Refused, says: "--agent-binary"},
		"no bash in PATH": {flag: "--env=PATH=/opt/bin", status: record.Refused, says: "the policy's PATH"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			m := u.model(c.steps...)
			if c.env != "" {
				u.Env = append(u.Env, c.env)
			}
			if c.policy != "" {
				c.flag = u.policy(c.policy)
			}
			run := u.run(slices.DeleteFunc([]string{"run", c.flag, "Work."}, func(arg string) bool { return arg == "" })...).ends(c.status)
			assert.Contains(t, run.Stderr, c.says)
			assert.Empty(t, run.Stdout, "an error must not pass for an answer")
			assert.NotEmpty(t, run.result().Reason)
			assert.Equal(t, c.apiStatus, run.result().APIStatus)
			assert.LessOrEqual(t, run.result().NumTurns, len(m.Requests()))
			assert.LessOrEqual(t, len(m.Requests()), c.requests)
		})
	}
}

func TestImageThatCannotRunTheCLISaysWhatItLacks(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model()
	busybox, err := exec.LookPath("busybox")
	require.NoError(t, err)
	for lacks, bash := range map[string]string{"bash": "", "glibc": "#!/bin/sh\n"} {
		root := t.TempDir()
		require.NoError(t, os.Chmod(u.write(root+"/bin/sh", u.read(busybox)), 0o755))
		if bash != "" {
			require.NoError(t, os.Chmod(u.write(root+"/bin/bash", bash), 0o755))
		}
		run := u.run("run", "--image=rootfs:"+root, "Work.").ends(record.Refused)
		assert.Contains(t, run.Stderr, "the image lacks "+lacks)
	}
	assert.Empty(t, m.Requests())
}

// busyRun starts a run whose agent writes a file and then waits in a process
// that has marker in its command line.
func busyRun(u *user, before string) (run *invocation, marker string) {
	marker = rand.Text()
	u.model(scripted.Bash(before + "echo kept >started; exec -a " + marker + " tail -f /dev/null"))
	run = u.start("run", "Work.")
	if u.cluster != nil { // whose processes this machine does not see
		return run.await("echo kept"), marker
	}
	require.Eventually(u.t, func() bool { return isRunning(marker) }, deadline, 20*time.Millisecond)
	return run, marker
}

func isRunning(marker string) bool {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	return slices.ContainsFunc(files, func(file string) bool {
		line, _ := os.ReadFile(file)
		return strings.HasPrefix(string(line), marker)
	})
}

func TestSignalInterruptsTheAgent(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		u := newUser(t)
		run, marker := busyRun(u, "")
		r := run.signal(signal).wait().ends(record.Interrupted).result()
		assert.Positive(t, r.TotalCostUSD, "the CLI had the time to report")
		assert.Equal(t, []string{"started"}, r.ChangedFiles)
		assert.False(t, isRunning(marker))
	}
}

func TestSecondSignalKillsAnAgentThatDoesNotStop(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	run, marker := busyRun(u, killCLI("STOP").Calls[0].Input["command"].(string)+"; ")
	r := run.signal(syscall.SIGINT).await("interrupting").signal(syscall.SIGINT).wait().ends(record.Interrupted).result()
	assert.Contains(t, run.Stderr, "(estimated)")
	assert.True(t, r.CostEstimated && r.TotalCostUSD > 0)
	assert.Equal(t, scripted.DefaultUsage, r.Usage, "the gateway has counted")
	assert.Equal(t, []string{"started"}, r.ChangedFiles)
	assert.False(t, isRunning(marker))
}

func TestAgentDiesWithAKilledRunner(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		run, marker := busyRun(u, "")
		run.signal(syscall.SIGKILL).wait()
		assert.Eventually(t, func() bool { return !isRunning(marker) }, deadline, 20*time.Millisecond)
		if u.cluster != nil {
			u.cluster.awaitNothingLeft()
		}
		assert.NotContains(t, u.read("/proc/self/mountinfo"), u.Dir)
		assert.Len(t, run.events(record.KindToolCall), 1, "the audit is written as the run goes")
	})
}
