package e2e

import (
	"cmp"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// modelKey is the credential on the host. Nothing in a sandbox may ever see it.
const modelKey = "sk-ant-e2e-0123456789abcdef"

var warmAgents sync.Map

// warmAgent puts a version of the CLI in the cache, using the developer's own
// settings for npm. "" is the pinned one.
func warmAgent(t testing.TB, version string) {
	t.Helper()
	version = cmp.Or(version, images.AgentVersion)
	fetch, _ := warmAgents.LoadOrStore(version, sync.OnceValues(func() ([]byte, error) {
		if found, _ := filepath.Glob(agentPattern(version)); len(found) > 0 {
			return nil, nil
		}
		dir := t.TempDir()
		policy := filepath.Join(t.TempDir(), "policy.yaml")
		if err := os.WriteFile(policy, []byte("agent: {version: "+version+"}"), 0o644); err != nil {
			return nil, err
		}
		// An emulated node would take an hour to rehearse it.
		engine := strings.Replace(engines[0], kubernetes, "oci", 1)
		cmd := exec.Command(program, "verify", "--agent", "--engine", engine, "-C", dir, "--policy", policy)
		cmd.Env = append(withoutModel(os.Environ()), "XDG_CACHE_HOME="+cache, "XDG_STATE_HOME="+t.TempDir())
		return cmd.CombinedOutput()
	}))
	output, err := fetch.(func() ([]byte, error))()
	require.NoError(t, err, "the CLI %s cannot be installed: %s", version, output)
}

func agentPattern(version string) string {
	return filepath.Join(cache, "sandboxrun", "agent", "*", version+"-*", "claude")
}

// agentBinary returns the path of a version of the CLI. "" is the pinned one.
func agentBinary(t testing.TB, version string) string {
	t.Helper()
	warmAgent(t, version)
	found, err := filepath.Glob(agentPattern(cmp.Or(version, images.AgentVersion)))
	require.NoError(t, err)
	require.NotEmpty(t, found)
	return found[0]
}

// model gives the user a scripted model and a key for it:
//
//	m := u.model(scripted.Bash("echo hi >a"), scripted.Say("Done."))
//	run := u.run("run", "Do it.").ends(record.Success)
//	m.Last().Results[0].Text
func (u *user) model(steps ...scripted.Step) *scripted.Model {
	u.t.Helper()
	warmAgent(u.t, "")
	m := scripted.New(steps...)
	server := httptest.NewServer(m)
	u.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	u.Env = append(u.Env, "ANTHROPIC_BASE_URL="+server.URL, "ANTHROPIC_API_KEY="+modelKey)
	return m
}

// ends requires a status, and the exit code that goes with it.
func (i *invocation) ends(status record.Status) *invocation {
	i.t.Helper()
	require.Equal(i.t, status, i.exits(status.ExitCode()).result().Status, i.Stderr)
	return i
}

// events returns the lines of the audit of one kind.
func (i *invocation) events(kind record.Kind) []record.Event {
	i.t.Helper()
	return slices.DeleteFunc(i.audit(), func(e record.Event) bool { return e.Kind != kind })
}

// everything returns what the run printed, and its records but for the patch.
func (i *invocation) everything() string {
	i.t.Helper()
	all := []string{i.Stdout, i.Stderr}
	for _, name := range []string{record.ResultFile, record.VerificationFile, record.AuditFile, record.TranscriptFile} {
		data, err := os.ReadFile(filepath.Join(i.Out, name))
		require.NoError(i.t, err)
		all = append(all, string(data))
	}
	return strings.Join(all, "\n")
}

// getenv returns the user's variable as NAME=VALUE.
func (u *user) getenv(name string) string {
	for _, variable := range slices.Backward(u.Env) {
		if strings.HasPrefix(variable, name+"=") {
			return variable
		}
	}
	return name + "="
}

func deniedRules(r *record.Result) (rules []string) {
	for _, denial := range r.Denials {
		rules = append(rules, denial.Rule)
	}
	return rules
}
