package e2e

import (
	"context"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
)

func TestBatchResumesAfterAnyEnding(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	hanging := make(chan struct{}, 9)
	m := u.model().
		On("Grow.", scripted.Write("/workspace/one", "1\n")).
		On("This is attempt 2", scripted.Hang(func() { hanging <- struct{}{} }))
	// With no --out, so that it is the very same command that finds its directory.
	args := []string{"batch", "--jobs=1", u.tasks(
		"id: a, prompt: First.",
		"id: b, prompt: Grow., attempts: 2, gate: {run: cat one two, retries: 0}",
		"id: c, prompt: Last.",
	)}
	untilItHangs := func() *invocation {
		run := u.start(args...)
		require.Eventually(t, func() bool { return len(hanging) > 0 }, deadline, 10*time.Millisecond, "%s", run.stderr)
		<-hanging
		return run
	}

	run := untilItHangs()
	assert.Contains(t, u.run(args...).exits(2).Stderr, "another batch is using")
	run.signal(syscall.SIGINT).wait().exits(130)
	assert.Contains(t, run.Stderr, "2 unfinished: the same command resumes")
	out := regexp.MustCompile(`records: (.*)`).FindStringSubmatch(run.Stderr)[1]
	assert.Equal(t, []string{"a success 1", "b interrupted 2", "c not_started 0"}, u.outcomes(out))

	run = untilItHangs()
	require.Eventually(t, func() bool { return slices.Contains(u.outcomes(out), "b running 2") }, deadline, 50*time.Millisecond)
	run.signal(syscall.SIGKILL).wait()
	assert.Contains(t, u.outcomes(out), "b interrupted 2")
	assert.NoFileExists(t, filepath.Join(out, "b", "result.json"))
	assert.NoFileExists(t, filepath.Join(out, "junit.xml"), "the earlier invocation's report does not pass for this one's")

	m.On("This is attempt 2", scripted.Write("/workspace/two", "2\n"))
	u.run(args...).exits(0)
	assert.Equal(t, []string{"a success 1", "b success 2", "c success 1"}, u.outcomes(out))
	assert.Len(t, conversations(m, "First."), 1)
	assert.Len(t, conversations(m, "Grow."), 1+3, "the first attempt was made once")
	assert.Empty(t, u.host("ls", filepath.Join(u.Home, ".local/state/sandboxrun/workspaces")), "the killed runner's copies are gone")
}

func TestBatchStartsAfreshWhenItsEditsNoLongerApply(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.model(scripted.Bash("touch made"))
	const task = "id: a, prompt: Go., gate: {run: test -s made, retries: 0}"
	u.run("batch", "--out=out", u.tasks(task)).exits(1)

	u.write("made", "by the user, meanwhile\n")
	assert.Contains(t, u.run("batch", "--out=out", u.tasks(task+", attempts: 2")).exits(0).Stderr, "a starts afresh")
	assert.Equal(t, []string{"a success 1"}, u.outcomes("out"))
}

func TestBatchStopsForWhatWouldFailEveryTask(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model(scripted.Fail(401))
	args := []string{"batch", "--out=out", "--jobs=1", u.tasks("id: a, prompt: Go.", "id: b, prompt: Go.")}

	run := u.run(append(args, "--image=rootfs:"+u.path("none"))...).exits(125)
	assert.Equal(t, []string{"a refused 1", "b not_started 0"}, u.outcomes("out"))
	assert.Contains(t, run.Stderr, "stopping: a ended as refused")
	assert.Empty(t, m.Requests())

	u.run(args...).exits(1)
	assert.Equal(t, []string{"a api_error 1", "b not_started 0"}, u.outcomes("out"))

	m.On("")
	run = u.run(append(args, "--batch-budget-usd=0.000001")...).exits(1)
	assert.Equal(t, []string{"a success 1", "b not_started 0"}, u.outcomes("out"), "a rejected key uses up no attempt")
	assert.Contains(t, run.Stdout, "raise --batch-budget-usd")
}

func TestBatchSlowsDownTogetherAndShowsALiveTable(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const pause = 3 * time.Second
	var mu sync.Mutex
	var limited, next time.Time
	var run *invocation
	waiting := make(chan struct{})

	// One task meets the limit while the other waits for an answer, which it gets during the pause.
	limit := scripted.Step{Text: "Done.", Status: 429, Times: 1, RetryAfter: pause}
	limit.Before = func(context.Context, scripted.Request) {
		<-waiting
		mu.Lock()
		defer mu.Unlock()
		if limited.IsZero() {
			limited = time.Now()
		}
	}
	answer := scripted.Bash("ls \x1b]0;title\x07")
	answer.Before = func(ctx context.Context, _ scripted.Request) {
		close(waiting)
		for ctx.Err() == nil && !strings.Contains(run.stderr.String(), "rate limited for") {
			time.Sleep(10 * time.Millisecond)
		}
	}
	overloaded := scripted.Step{Text: "Done.", Status: 529, Times: 1, Before: func(context.Context, scripted.Request) {
		mu.Lock()
		defer mu.Unlock()
		if next.IsZero() {
			next = time.Now()
		}
	}}
	u.model().On("Limited.", limit).On("Bystander.", answer, overloaded)

	screen, tty, err := pty.Open()
	require.NoError(t, err)
	defer screen.Close()
	require.NoError(t, pty.Setsize(tty, &pty.Winsize{Rows: 20, Cols: 100}))
	run = u.command("batch", "--out=out", "--jobs=2",
		u.tasks("id: a, prompt: Limited.", "id: b, prompt: Bystander.", "id: c, prompt: Last."))
	run.Cmd.Stderr = tty
	require.NoError(t, run.Cmd.Start())
	require.NoError(t, tty.Close())
	_, _ = io.Copy(run.stderr, screen) // it ends with EIO when the program does
	run.wait().exits(0)

	mu.Lock()
	defer mu.Unlock()
	assert.GreaterOrEqual(t, next.Sub(limited), pause, "the other task was held too")
	assert.Regexp(t, `TASK +ATTEMPT +TIME +DOING\r\n[ab] +1/1 +\d+s +starting`, run.Stderr)
	assert.Regexp(t, `█+░+ [12]/3, 0 failed, \$0\.\d\d, about \w+ left`, run.Stderr)
	assert.Contains(t, run.Stderr, "Bash ls")
	assert.NotContains(t, run.Stderr, "\x1b]")
	assert.Equal(t, strings.Count(run.Stderr, "\x1b[?7l"), strings.Count(run.Stderr, "\x1b[?7h"), "lines wrap again")
}
