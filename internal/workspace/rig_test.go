package workspace

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/policy"
)

// A rig is a workdir whose "sandbox" is a shell with no mounts, so it shows what
// happens before and after a run. The tests in e2e show what the mounts hold.
type rig struct {
	t        testing.TB
	dir, out string
	policy   *policy.Policy
	// warned holds the warnings of apply.
	warned []string
}

const commitAll = "\ngit init -qb main; git add -A; git commit -qm first --allow-empty\n"

func newRig(t testing.TB, setUp string, deny ...string) *rig {
	t.Helper()
	base, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	r := &rig{t: t, dir: filepath.Join(base, "work"), policy: &policy.Policy{}}
	for name, value := range map[string]string{
		"HOME": filepath.Join(base, "home"), "XDG_STATE_HOME": "", "XDG_CACHE_HOME": "", "XDG_CONFIG_HOME": "",
		"GIT_CONFIG_NOSYSTEM": "1", "GIT_AUTHOR_NAME": "A", "GIT_COMMITTER_NAME": "A", "EMAIL": "a@example.invalid",
	} {
		t.Setenv(name, value)
	}
	for _, rule := range deny {
		r.policy.Permissions.Deny = append(r.policy.Permissions.Deny, policy.Rule{Rule: rule})
	}
	r.shIn(base, "mkdir home work; cd work\n"+setUp)
	return r
}

func (r *rig) shIn(dir, script string) string {
	r.t.Helper()
	// put FILE [TEXT] also makes the directories.
	cmd := exec.Command("bash", "-ec", `put() { mkdir -p "$(dirname "$1")"; echo "${2-x}" >"$1"; }`+"\n"+script)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(r.t, err, "%s\n%s", script, output)
	return strings.TrimSpace(string(output))
}

func (r *rig) sh(script string) string {
	r.t.Helper()
	return r.shIn(r.dir, script)
}

// options gives each run a directory of its own.
func (r *rig) options() Options {
	r.out = r.t.TempDir()
	return Options{Dir: r.dir, RunDir: r.out, Policy: r.policy}
}

func (r *rig) prepare() *Workspace {
	r.t.Helper()
	w, err := Prepare(r.t.Context(), r.options())
	require.NoError(r.t, err)
	r.t.Cleanup(w.Discard)
	return w
}

func (r *rig) finish(w *Workspace, script string) Outcome {
	r.t.Helper()
	r.shIn(w.Root(), script)
	outcome, err := w.Finish(r.t.Context())
	require.NoError(r.t, err)
	return outcome
}

func (r *rig) run(script string) Outcome {
	r.t.Helper()
	return r.finish(r.prepare(), script)
}

// onCopy runs script on a copy, and returns the run's directory.
func (r *rig) onCopy(script string) string {
	r.t.Helper()
	r.policy.Workdir.Copy = true
	require.Empty(r.t, r.run(script).Violations)
	return r.out
}

func (r *rig) apply(runDir string, reverse bool) error {
	r.t.Helper()
	target, err := OpenTarget(r.t.Context(), r.dir, func(line string) { r.warned = append(r.warned, line) })
	require.NoError(r.t, err)
	_, err = target.Apply(r.t.Context(), runDir, reverse)
	return err
}

// picture describes each file and link of dir as git would record it.
func picture(t require.TestingT, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(path string, info os.FileInfo, err error) error {
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(path, dir+"/")
		switch {
		case info.Name() == ".git" && info.IsDir():
			return filepath.SkipDir
		case info.Mode().IsRegular():
			content, err := os.ReadFile(path)
			files[name] = (info.Mode() & 0o100).String() + string(content)
			return err
		case !info.IsDir():
			files[name], _ = os.Readlink(path)
		}
		return nil
	}))
	return files
}
