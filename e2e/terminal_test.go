package e2e

import (
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/term"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// console is sandboxrun on a pty of its own, with a person at the other end.
type console struct {
	*invocation
	master, tty *os.File
	before      *term.State
	// read is how much of the text earlier calls of sees have used up.
	read int
}

func (u *user) atTerminal(args ...string) *console {
	u.t.Helper()
	return u.onTerminal(u.command(args...))
}

func (u *user) onTerminal(i *invocation) *console {
	u.t.Helper()
	master, tty, err := pty.Open()
	require.NoError(u.t, err)
	u.t.Cleanup(func() { _, _ = master.Close(), tty.Close() })
	c := &console{invocation: i, master: master, tty: tty}
	c.resize(30, 100)
	c.before = c.modes()
	i.Cmd.Stdin, i.Cmd.Stdout, i.Cmd.Stderr = tty, tty, tty
	i.Cmd.Env = append(i.Cmd.Env, "TERM=xterm-kitty")
	i.Cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(u.t, i.Cmd.Start())
	go func() { _, _ = io.Copy(i.stdout, master) }()
	return c
}

func (c *console) modes() *term.State {
	state, err := term.GetState(int(c.master.Fd()))
	require.NoError(c.t, err)
	return state
}

func (c *console) resize(rows, cols uint16) {
	require.NoError(c.t, pty.Setsize(c.master, &pty.Winsize{Rows: rows, Cols: cols}))
}

func (c *console) types(keys string) *console {
	_, err := c.master.WriteString(keys)
	require.NoError(c.t, err)
	return c
}

// layout matches what only places text. The CLI moves the cursor in place of a space.
var layout = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]|\x1b[78]|\s`)

// sees waits for text to be drawn, after what was last seen.
func (c *console) sees(text string) *console {
	c.t.Helper()
	want := layout.ReplaceAllString(text, "")
	require.Eventually(c.t, func() bool {
		drawn := layout.ReplaceAllString(c.stdout.String(), "")
		at := strings.Index(drawn[min(c.read, len(drawn)):], want)
		if at >= 0 {
			c.read += at + len(want)
		}
		return at >= 0
	}, deadline/3, 20*time.Millisecond, "waiting for %q on:\n%s", text, drawn{c})
	return c
}

// drawn prints a console as it is by then.
type drawn struct{ *console }

func (d drawn) String() string { return layout.ReplaceAllString(d.stdout.String(), " ") }

// leaves requires an exit code, and the terminal's modes as they were.
func (c *console) leaves(code int) {
	c.t.Helper()
	c.wait().exits(code)
	assert.Equal(c.t, c.before, c.modes())
}

func TestExecGivesAShellATerminal(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		c := u.atTerminal("exec", "--", "bash", "--norc").sees("$")
		c.types("tty; stty size; echo $TERM\r").sees("/dev/pts/0 30 100 xterm-256color")
		assert.NotEqual(t, c.before, c.modes())
		c.types("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.05; done; echo resized-$?\r")
		c.resize(40, 120)
		c.sees("resized-0")
		c.types("sh -c 'echo started-$0; exec sleep 60' 1\r").sees("started-1").types("\x1a").sees("Stopped")
		c.types("kill -9 %1; sh -c 'echo started-$0; exec sleep 60' 2\r").sees("started-2").types("\x03").sees("^C")
		c.types(`printf 'code-%s \e]52;c;aGk=\a\e[?25l\e[?1049h' $?; exit 7` + "\r").sees("code-130")
		c.leaves(7)
		c.await("\x1b[?1049l")
		assert.Contains(t, c.stdout.String(), "\x1b[?25h")
		assert.NotContains(t, c.stdout.String(), "\x1b]52")
	})
}

func TestTheTerminalIsRestoredAfterAnyEnding(t *testing.T) {
	t.Parallel()
	const hold = `printf '\033[?1000hready'; exec sleep 60`
	u := newUser(t)
	for signal, code := range map[syscall.Signal]int{syscall.SIGTERM: 130, syscall.SIGHUP: 130, syscall.SIGQUIT: 129} {
		c := u.atTerminal("exec", "--", "sh", "-c", hold).sees("ready")
		c.signal(signal)
		c.leaves(code)
		c.await("\x1b[?1000l")
	}
	c := u.atTerminal("exec", "--timeout=2s", "--", "sh", "-c", hold)
	c.leaves(record.Timeout.ExitCode())
	c.await("the time limit was reached (2s): raise it with --timeout or limits.timeout\r\n")
}

func TestClaudeAtATerminal(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("keep", "")
	m := u.model(
		scripted.Bash("touch approved"), scripted.Bash("sh -c 'rm keep'"), scripted.Say("All-finished."),
		scripted.Hang(nil),
	)
	c := u.atTerminal("claude", "--deny", "Bash(rm *)").sees("for shortcuts")
	c.types("First words").sees("words").types("\r").sees("Do you want to proceed?")
	assert.NoFileExists(t, u.path("approved"))
	require.Eventually(t, func() bool { c.types("1"); return len(m.Last().Results) > 0 }, deadline, time.Second)
	c.sees("All-finished.")
	c.types("\x15Second words").sees("words").types("\r")
	require.Eventually(t, func() bool { return m.Last().Turn == 3 }, deadline, 20*time.Millisecond)
	c.types("\x03").sees("Second words")
	c.types("\x15/exit").sees("Exit the CLI").types("\r")
	c.leaves(0)
	result := c.result()
	assert.Equal(t, []string{"approved"}, result.ChangedFiles)
	assert.Len(t, result.Denials, 1)
	assert.Positive(t, result.TotalCostUSD)
	assert.Empty(t, c.events(record.KindConnection), "the CLI asks for no host")
	c.sees("-- --resume " + result.SessionID)

	// Neither another kind of login nor this mode brings up a question.
	u.Env = append(u.Env, "ANTHROPIC_API_KEY=", "CLAUDE_CODE_OAUTH_TOKEN="+modelKey)
	// This time a shell starts it, to which Ctrl-Z comes back.
	again := u.command("claude", "--", "--continue", "--dangerously-skip-permissions")
	again.Cmd.Path, again.Cmd.Args = "/bin/bash", append([]string{"bash", "--norc", "-is"}, again.Cmd.Args...)
	c = u.onTerminal(again).types(`"$@"` + "\r").sees("All-finished.").sees("bypass permissions on")
	c.types("\x1a").sees("Stopped").types("echo at-the-$((6*7))\r").sees("at-the-42")
	c.types("fg; exit\r").sees("bypass permissions on")
	c.resize(30, 140)
	c.sees(strings.Repeat("─", 140))
	c.types("/exit").sees("Exit the CLI").types("\r")
	c.leaves(0)
	assert.Zero(t, c.result().TotalCostUSD, "the earlier run's cost is not this one's")
}
