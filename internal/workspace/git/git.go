// Package git runs the host's git as a tool for data. No command gets a work
// tree, the user's environment, hooks or a network, so that none runs a filter,
// a monitor or a helper that a repository names.
package git

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// A Dir is the path of a git directory that no sandbox can write.
type Dir string

// Command prepares a git command. Its work tree is /, only because some commands
// insist on one: a command that might write there must be given another, and
// revisions must end with "--" so that no file there passes for one.
func (d Dir) Command(ctx context.Context, args ...string) *exec.Cmd {
	guards := []string{"-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"}
	cmd := exec.CommandContext(ctx, "git", append(guards, args...)...)
	cmd.Dir = "/"
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "LC_ALL=C", "GIT_DIR=" + string(d), "GIT_WORK_TREE=/",
		"GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1", "GIT_NO_REPLACE_OBJECTS=1",
		"GIT_ALLOW_PROTOCOL=none", "GIT_NO_LAZY_FETCH=1", "GIT_OPTIONAL_LOCKS=0",
	}
	// Ctrl-C goes to the terminal's whole process group, and must not cut short
	// the saving of a run's work.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// Run runs a command to its end. Either stream may be nil.
func (d Dir) Run(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	cmd := d.Command(ctx, args...)
	cmd.Stdin = stdin
	cmd.Stdout = stdout
	return Wait(cmd, args[0])
}

// Wait runs a prepared command to its end. name is for the error.
func Wait(cmd *exec.Cmd, name string) error {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	err := cmd.Run()
	if err == nil {
		return nil
	}
	if errors.Is(err, exec.ErrNotFound) {
		return errors.New("git is not installed on the host, and each run needs it for changes.patch: " +
			"install it, for example with `apt-get install git`")
	}
	const limit = 2000
	if text := strings.TrimSpace(stderr.String()); text != "" {
		return &Error{Command: name, Text: text[:min(len(text), limit)]}
	}
	return fmt.Errorf("git %s: %w", name, err)
}

// An Error is what git said when it failed.
type Error struct{ Command, Text string }

func (e *Error) Error() string { return "git " + e.Command + ": " + e.Text }

// Output runs a command with the given input, and returns what it printed.
func (d Dir) Output(ctx context.Context, input string, args ...string) (string, error) {
	var stdin io.Reader
	if input != "" {
		stdin = strings.NewReader(input)
	}
	var stdout strings.Builder
	err := d.Run(ctx, stdin, &stdout, args...)
	return stdout.String(), err
}

// Do runs a command that needs no input and whose output does not matter.
func (d Dir) Do(ctx context.Context, args ...string) error { return d.Run(ctx, nil, nil, args...) }

// Create makes a git directory that holds the given files, without starting git.
func Create(dir string, files map[string]string) (Dir, error) {
	for _, name := range []string{"objects", "refs"} {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o755); err != nil {
			return "", err
		}
	}
	if _, ok := files["HEAD"]; !ok {
		if err := os.WriteFile(filepath.Join(dir, "HEAD"), []byte("ref: refs/heads/none\n"), 0o644); err != nil {
			return "", err
		}
	}
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return "", err
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			return "", err
		}
	}
	return Dir(dir), nil
}

// IsID reports whether text is a full object id.
func IsID(text string) bool {
	return (len(text) == 40 || len(text) == 64) && strings.Trim(text, "0123456789abcdef") == ""
}

// Fields splits the output of a command that was given -z.
func Fields(output string) []string {
	return strings.FieldsFunc(output, func(r rune) bool { return r == 0 })
}
