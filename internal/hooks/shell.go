package hooks

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// Command is a process to run in the sandbox's workdir.
type Command struct {
	Args, Env      []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Runner runs a command to its end, or kills it when ctx ends.
type Runner func(ctx context.Context, command Command) (code int, err error)

// Bash returns the arguments that run a command line in the sandbox. Without
// --norc, bash reads ~/.bashrc, which the agent can write, if stdin is a socket.
func Bash(line string, args ...string) []string {
	return append([]string{"bash", "--norc", "-c", line, "bash"}, args...)
}

func (h *Hooks) inSandbox(ctx context.Context, line string, command Command) (int, error) {
	command.Args = Bash(line)
	return h.Sandbox(ctx, command)
}

// hostShell runs the policy's commands on the host.
type hostShell struct {
	// base is the directory that their files are relative to: the policy's, or else the workdir.
	base string
	// dir is where they run: base. If there is no policy file, or the agent can write to
	// base, it is "" and each command gets an empty one.
	dir string
	env []string
}

func (s hostShell) run(ctx context.Context, line string, command Command) (code int, err error) {
	dir := s.dir
	if dir == "" {
		var remove func()
		if dir, remove, err = disk.TempDir(); err != nil {
			return 0, err
		}
		defer remove()
	}
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", line)
	cmd.Dir = dir
	cmd.Env = slices.Concat(s.env, []string{"PWD=" + dir})
	cmd.Stdin = command.Stdin
	cmd.Stdout = command.Stdout
	cmd.Stderr = command.Stderr
	// In a group of its own, a command that hangs can be killed with its children.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second

	err = cmd.Run()
	if cmd.ProcessState != nil && cmd.ProcessState.Exited() {
		return cmd.ProcessState.ExitCode(), nil
	}
	return 0, errors.Join(err, ctx.Err())
}
