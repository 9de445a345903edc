package starter

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/policy"
)

func starterFor(t *testing.T, files map[string]string, hosts ...string) *policy.Policy {
	t.Helper()
	project := fstest.MapFS{}
	for name, content := range files {
		project[name] = &fstest.MapFile{Data: []byte(content)}
	}
	text := Policy(project, func(string) []string { return hosts })
	p, err := policy.Parse([]byte(text))
	require.NoError(t, err, text)
	assert.Empty(t, lint.Policy(p, lint.Use{Mode: policy.ModeBypass}))
	return p
}

func TestFitsTheProject(t *testing.T) {
	for _, c := range []struct {
		files              map[string]string
		image, setup, gate string
	}{
		{nil, "", "", ""},
		{map[string]string{"Makefile": "all:\ntest: all\n"}, "", "", "make test"},
		{map[string]string{"go.mod": "module m\n\ngo 1.25.3\n", "go.sum": ""}, "golang:1.25", "go mod download", "go test ./..."},
		{map[string]string{"package.json": `{"scripts": {"test": "jest"}}`, "package-lock.json": "", ".nvmrc": "v22.1"},
			"node:22", "npm ci", "npm test"},
		{map[string]string{"package.json": `{"scripts": {"test": "echo no test specified"}}`}, "node:lts", "", ""},
		{map[string]string{"tests/test_a.py": ""}, "", "", "python3 -m unittest discover -s tests"},
		{map[string]string{"requirements.txt": "pytest"}, "",
			"python3 -m venv ~/venv && ~/venv/bin/python -m pip install -r requirements.txt pytest",
			"~/venv/bin/python -m pytest"},
	} {
		p := starterFor(t, c.files)
		assert.Equal(t, []string{c.image, c.setup, c.gate}, []string{p.Image, p.Setup.Run, p.Hooks.Gate.Run})
	}
}

func TestPythonGateRunsEveryTest(t *testing.T) {
	const class, function = "class TestA(unittest.TestCase):\n  def test_a(self): pass", "def test_a(): pass"
	for _, c := range []struct{ file, content, runner string }{
		{"tests/test_a.py", function, "pytest"},
		{"test_a.py", "class TestA:\n  pass", "pytest"},
		{"tests/a_test.py", class, "pytest"},
		{"tests/unit/test_a.py", class, "pytest"},
		{"test/test_a.py", class, "unittest discover -s test"},
		{"test_a.py", class, "unittest"},
	} {
		p := starterFor(t, map[string]string{"pyproject.toml": "", c.file: c.content})
		assert.Regexp(t, " -m "+c.runner+"$", p.Hooks.Gate.Run, c.file)
		assert.Len(t, p.Permissions.Deny, 2, "the tests are protected")
	}
}

func TestGuardsSecretsAndTests(t *testing.T) {
	p := starterFor(t, map[string]string{
		"Cargo.toml": "", "tests/a.rs": "", ".env.local": "", ".env.example": "", "CLAUDE.md": "",
	}, "pkg.example.com:8443")
	var denied []string
	for _, r := range p.Permissions.Deny {
		denied = append(denied, r.Rule)
	}
	assert.Equal(t, []string{"Read(.env)", "Read(.env.local)", "Edit(tests/**)"}, denied)
	assert.Equal(t, []string{"CLAUDE.md"}, p.Agent.Instructions)
	assert.Equal(t, []string{"pkg.example.com:8443"}, p.Setup.Allow)
	assert.Empty(t, p.Network.Allow)
}

func TestHostsLeaveOutCredentials(t *testing.T) {
	assert.Equal(t, []string{"a.example.com", "b.example.com:8443"},
		hostsIn("https://me:secret@a.example.com/go,https://b.example.com:8443|direct\n"))
}
