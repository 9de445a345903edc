// Package e2e tests the built program against real engines and the real CLI.
// Only the model is scripted. 'make test' sets up all that it needs.
package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/verify"
)

var (
	// deadline bounds every wait. It is generous, since no test is about speed.
	// E2E_DEADLINE makes it longer for an emulated machine.
	deadline = 3 * time.Minute
	// ociRuntime, if set, replaces each engine's default runtime.
	ociRuntime = os.Getenv("E2E_RUNTIME")
	// program is the built sandboxrun.
	program string
	// cache outlives the tests, so that the CLI and the image are fetched once.
	cache string
	// engines are those that conformance tests run on. The first is the default.
	engines = strings.Fields(cmp.Or(os.Getenv("E2E_ENGINES"), "oci docker"))
)

func TestMain(m *testing.M) {
	scratch, err := os.MkdirTemp("", "sandboxrun-e2e-")
	if err == nil {
		err = setUp(scratch)
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(scratch)
	os.Exit(code)
}

func setUp(scratch string) error {
	caches, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	if deadline, err = time.ParseDuration(cmp.Or(os.Getenv("E2E_DEADLINE"), deadline.String())); err != nil {
		return err
	}
	cache = cmp.Or(os.Getenv("E2E_CACHE"), filepath.Join(strings.TrimSuffix(caches, "sandboxrun-test"), "sandboxrun-test"))
	if program = os.Getenv("E2E_PROGRAM"); program != "" {
		return nil
	}
	program = filepath.Join(scratch, "sandboxrun")
	if output, err := exec.Command("go", "build", "-o", program, "../cmd/sandboxrun").CombinedOutput(); err != nil {
		return fmt.Errorf("building sandboxrun: %w\n%s", err, output)
	}
	return os.Chmod(scratch, 0o755)
}

// warm gives each engine the guest and the default image, using the developer's
// own settings for Go and apt. Tests then need none of those, and see no message
// of a first use.
var warm = sync.OnceValue(func() error {
	dir, err := os.MkdirTemp("", "sandboxrun-warm-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	defer os.RemoveAll(dir + "-state")
	for _, engine := range engines {
		cmd := exec.Command(program, "verify", "--engine", engine, "--runtime", ociRuntime, "-C", dir)
		cmd.Env = append(withoutModel(os.Environ()), "XDG_CACHE_HOME="+cache, "XDG_STATE_HOME="+dir+"-state")
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("no %s sandbox starts here ('make test' sets one up): %w\n%s", engine, err, output)
		}
	}
	return nil
})

func withoutModel(env []string) []string {
	return slices.DeleteFunc(env, func(v string) bool {
		return strings.HasPrefix(v, "ANTHROPIC_") || strings.HasPrefix(v, "CLAUDE")
	})
}

// user is someone with a workdir, a home and a scrubbed environment of their own.
type user struct {
	t testing.TB
	// Dir is the workdir, and the current directory of each command.
	Dir, Home string
	// Engine and Runtime are given to each command that starts a sandbox.
	Engine, Runtime string
	// Env is the whole environment. A later entry wins.
	Env []string
	// Stdin is that of the next command.
	Stdin io.Reader
	// cluster is set if the engine is one, where sandboxes work only on copies.
	cluster *tenant
}

func newUser(t testing.TB) *user {
	t.Helper()
	require.NoError(t, warm())
	base := t.TempDir()
	u := &user{t: t, Dir: filepath.Join(base, "work"), Home: filepath.Join(base, "home"), Engine: engines[0], Runtime: ociRuntime}
	require.NoError(t, errors.Join(os.Mkdir(u.Dir, 0o755), os.Mkdir(u.Home, 0o755)))
	u.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + u.Home, "XDG_CACHE_HOME=" + cache, "GIT_CONFIG_NOSYSTEM=1"}
	for _, name := range []string{"DOCKER_HOST", "XDG_RUNTIME_DIR"} {
		if value := os.Getenv(name); value != "" {
			u.Env = append(u.Env, name+"="+value)
		}
	}
	return u
}

// onEachEngine runs a conformance test.
func onEachEngine(t *testing.T, test func(t *testing.T, u *user)) {
	for _, engine := range engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			if engine == kubernetes {
				test(t, newTenant(t).user)
				return
			}
			u := newUser(t)
			u.Engine = engine
			test(t, u)
		})
	}
}

// keep gives the workdir the files of a run, unless it has worked in place.
func (u *user) keep(i *invocation) *invocation {
	u.t.Helper()
	if u.cluster != nil {
		u.run("apply", i.Out).exits(0)
	}
	return i
}

// write makes a file in the workdir, or at an absolute path, and returns its path.
func (u *user) write(name, content string) string {
	u.t.Helper()
	path := u.path(name)
	require.NoError(u.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(u.t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func (u *user) read(name string) string {
	u.t.Helper()
	data, err := os.ReadFile(u.path(name))
	require.NoError(u.t, err)
	return string(data)
}

func (u *user) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(u.Dir, name)
}

// policy writes a policy outside the workdir and returns the flag that names it.
func (u *user) policy(yaml string) string {
	return "--policy=" + u.write(filepath.Join(u.t.TempDir(), "policy.yaml"), yaml)
}

// host runs a program on the host, in the workdir, and returns its stdout. It must succeed.
func (u *user) host(name string, args ...string) string {
	u.t.Helper()
	stderr := text.NewHead(1 << 16)
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = u.Dir, u.Env, stderr
	output, err := cmd.Output()
	require.NoError(u.t, err, "%s %q: %s", name, args, stderr)
	return string(output)
}

// command prepares sandboxrun. A command that starts a sandbox gets the user's
// engine, modest limits and a run directory, unless args has its own.
func (u *user) command(args ...string) *invocation {
	i := &invocation{t: u.t, stdout: text.NewHead(64 << 20), stderr: text.NewHead(1 << 20)}
	if slices.Contains([]string{"exec", "run", "verify", "claude", "batch"}, args[0]) {
		own := []string{args[0], "--engine", u.Engine}
		if u.Runtime != "" {
			own = append(own, "--runtime", u.Runtime)
		}
		if args[0] != "batch" {
			i.Out = filepath.Join(u.t.TempDir(), "run")
			own = append(own, "--out", i.Out)
		}
		if !slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--policy") }) {
			own = append(own, "--memory", "1GiB", "--pids", "256", "--timeout", (deadline * 2 / 3).String())
		}
		args = append(own, args[1:]...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	u.t.Cleanup(cancel)
	i.Cmd = exec.CommandContext(ctx, program, args...)
	i.Cmd.Dir, i.Cmd.Env, i.Cmd.WaitDelay = u.Dir, u.Env, time.Second
	i.Cmd.Stdin, i.Cmd.Stdout, i.Cmd.Stderr = u.Stdin, i.stdout, i.stderr
	u.Stdin = nil
	return i
}

// start starts sandboxrun and does not wait.
func (u *user) start(args ...string) *invocation {
	u.t.Helper()
	i := u.command(args...)
	require.NoError(u.t, i.Cmd.Start())
	return i
}

// run runs sandboxrun to its end.
func (u *user) run(args ...string) *invocation {
	u.t.Helper()
	return u.start(args...).wait()
}

// sh runs a shell script in a sandbox.
func (u *user) sh(script string, flags ...string) *invocation {
	u.t.Helper()
	return u.run(slices.Concat([]string{"exec"}, flags, []string{"--", "sh", "-c", script})...)
}

// invocation is one process of sandboxrun.
type invocation struct {
	t   testing.TB
	Cmd *exec.Cmd
	// Out is the run's directory, unless the test gave its own --out.
	Out string
	// Code, Stdout and Stderr are set by wait.
	Code           int
	Stdout, Stderr string

	stdout, stderr *text.Head
}

func (i *invocation) wait() *invocation {
	_ = i.Cmd.Wait()
	i.Code, i.Stdout, i.Stderr = i.Cmd.ProcessState.ExitCode(), i.stdout.String(), i.stderr.String()
	return i
}

// exits requires an exit code.
func (i *invocation) exits(code int) *invocation {
	i.t.Helper()
	require.Equal(i.t, code, i.Code, "%q\nstdout: %.4000s\nstderr: %.4000s", i.Cmd.Args[1:], i.Stdout, i.Stderr)
	return i
}

// await waits until the running process has printed text, on stdout or stderr.
func (i *invocation) await(text string) *invocation {
	i.t.Helper()
	printed := func() bool { return strings.Contains(i.stdout.String()+i.stderr.String(), text) }
	for began := time.Now(); !printed() && !i.hasEnded() && time.Since(began) < deadline; {
		time.Sleep(10 * time.Millisecond)
	}
	// Its last words may still be in the pipe.
	require.Eventually(i.t, printed, deadline/36, time.Millisecond,
		"waiting for %q\nstdout: %s\nstderr: %s", text, i.stdout, i.stderr)
	return i
}

func (i *invocation) hasEnded() bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", i.Cmd.Process.Pid))
	return err != nil || strings.Contains(string(stat), ") Z ")
}

func (i *invocation) signal(signal syscall.Signal) *invocation {
	i.t.Helper()
	require.NoError(i.t, i.Cmd.Process.Signal(signal))
	return i
}

func (i *invocation) result() *record.Result {
	i.t.Helper()
	result, err := record.ReadResult(i.Out)
	require.NoError(i.t, err, i.Stderr)
	return result
}

func (i *invocation) audit() []record.Event {
	i.t.Helper()
	events, err := record.ReadAudit(i.Out)
	require.NoError(i.t, err)
	return events
}

func (i *invocation) verification() *verify.Report {
	i.t.Helper()
	data, err := os.ReadFile(filepath.Join(i.Out, record.VerificationFile))
	require.NoError(i.t, err, i.Stderr)
	var report verify.Report
	require.NoError(i.t, json.Unmarshal(data, &report))
	return &report
}

// withStatus returns the ids of the probes that have one of these statuses.
func withStatus(report *verify.Report, statuses ...verify.Status) (ids []string) {
	for _, p := range report.Probes {
		if slices.Contains(statuses, p.Status) {
			ids = append(ids, p.ID)
		}
	}
	return ids
}
