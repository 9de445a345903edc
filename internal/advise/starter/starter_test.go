package starter

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/syntax"

	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/policy"
)

// files are a home directory's: those below p/ are the project's. A name that starts with $ is
// a variable, and one that starts with ! is a command with its output.
type files map[string]string

// starterIn returns the policy for dir, which must have no finding and only valid scripts.
func starterIn(t *testing.T, dir string, given files) (*policy.Policy, Starter) {
	t.Helper()
	home := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(home, dir), 0o755))
	for name, content := range given {
		if !strings.ContainsAny(name[:1], "$!") {
			require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o755))
			require.NoError(t, os.WriteFile(filepath.Join(home, name), []byte(content), 0o644))
		}
	}
	s := For(filepath.Join(home, dir), Machine{
		Getenv: func(name string) string {
			if name == "HOME" {
				return home
			}
			return given["$"+name]
		},
		Ask: func(_ map[string]string, command ...string) string {
			for name, output := range given {
				if strings.HasPrefix("!"+strings.Join(command, " "), name) {
					return output
				}
			}
			return ""
		},
		Resolve: func(host string) []netip.Addr {
			addresses := map[string]string{"inner.example.com": "10.1.2.3", "metadata.example.com": "169.254.1.1"}
			address, _ := netip.ParseAddr(addresses[host])
			return []netip.Addr{address}
		},
	})
	s.Workdir = strings.TrimPrefix(s.Workdir, home+"/")
	p, err := policy.Parse([]byte(s.Text))
	require.NoError(t, err, s.Text)
	assert.Empty(t, lint.Policy(p, lint.Use{Mode: policy.ModeBypass}), s.Text)
	_, err = syntax.NewParser().Parse(strings.NewReader(p.Setup.Run+"\n"+p.Hooks.Gate.Run), "")
	require.NoError(t, err, s.Text)
	return p, s
}

func starterFor(t *testing.T, project files) *policy.Policy {
	t.Helper()
	given := files{}
	for name, content := range project {
		if !strings.ContainsAny(name[:1], "$!") {
			name = "p/" + name
		}
		given[name] = content
	}
	p, _ := starterIn(t, "p", given)
	return p
}

func hosts(p *policy.Policy) (names []string) {
	for _, entry := range p.Setup.HTTP {
		names = append(names, entry.Host)
	}
	return names
}

const tested = `{"scripts": {"test": "jest"}, "devDependencies": {"jest": "1"}}`

func TestFitsTheProject(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		files              files
		setup, cache, gate string
	}{
		{nil, "", "", ""},
		{files{"Makefile": "all:\ntest: all\n"}, "", "", "make test"},
		{files{"go.mod": "", "go.sum": ""}, "go mod download\ngo test -exec true ./...", "**/go.mod **/go.sum", "go test ./..."},
		{files{"package.json": tested, "package-lock.json": ""}, "npm ci", "package-lock.json **/package.json", "npm test"},
		{files{"package.json": tested}, "npm install --no-package-lock", "**/package.json", "npm test"},
		{files{"package.json": `{"scripts": {"test": "echo no test specified"}}`}, "", "", ""},
		{files{"package.json": "{", "tests/test_a.py": ""}, "", "", "python3 -m unittest discover -s tests"},
		{files{"package.json": tested, "pnpm-lock.yaml": "lockfileVersion: '6.0'"},
			"pnpm@8\npnpm install", "pnpm-lock.yaml **/package.json", "pnpm test"},
		{files{"package.json": `{"packageManager": "pnpm@9.1.0+sha512.ab", "workspaces": []}`, "yarn.lock": ""},
			"pnpm@9.1.0\n", "**/package.json", "pnpm --recursive test"},
		{files{"package.json": tested, "yarn.lock": ""}, "yarn@1\nyarn install --frozen", "yarn.lock **/package.json", "yarn test"},
		{files{"package.json": tested, "yarn.lock": "__metadata:\n  version: 8"},
			"cli-dist@4\nyarn install --immutable", "yarn.lock **/package.json", "yarn test"},
		{files{"requirements.txt": "pytest"}, "pip install -r requirements.txt pytest", "requirements.txt **/*requirements*.txt",
			"python3 -m pytest"},
		{files{"pyproject.toml": "[build-system]\n[project.optional-dependencies]\ntests = ['pytest']"},
			"pip install -e '.[tests]' pytest", "**/pyproject.toml", "python3 -m pytest"},
		{files{"pyproject.toml": "[project]\ndependencies = ['a>1']\n[dependency-groups]\nb = ['pytest']\n" +
			"dev = [{include-group = 'b'}]"},
			"pip install 'a>1' pytest\n", "**/pyproject.toml", "python3 -m pytest"},
		{files{"pyproject.toml": "[dependency-groups]\ntest = ['pytest']", "uv.lock": ""},
			"--group test\nuv pip install", "uv.lock **/pyproject.toml", "python3 -m pytest"},
		{files{"pyproject.toml": "[build-system]", "poetry.lock": "", "test_a.py": ""},
			"poetry install --only-root", "poetry.lock **/pyproject.toml", "python3 -m unittest"},
		{files{"Cargo.toml": "[workspace]"}, "cargo fetch", "**/Cargo.toml", "cargo test --offline --workspace"},
		{files{"pom.xml": ""}, "mvn", "pom.xml **/pom.xml", "mvn --batch-mode --offline test"},
		{files{"build.gradle.kts": ""}, "fetchAll", "**/*.gradle.kts", "gradle --no-daemon --build-cache --offline test"},
	} {
		p := starterFor(t, c.files)
		assert.Contains(t, p.Setup.Run, c.setup, c.files)
		assert.Equal(t, c.setup == "", p.Setup.Run == "", c.files)
		assert.Equal(t, c.cache, strings.Join(p.Setup.Cache, " "), c.files)
		assert.Equal(t, c.gate, p.Hooks.Gate.Run, c.files)
		assert.Equal(t, c.gate != "", p.Hooks.Gate.Fresh, c.files)
		assert.Empty(t, p.Image)
	}
}

func TestVersionsComeFromTheProject(t *testing.T) {
	t.Parallel()
	engines := func(allowed string) string { return `{"engines": {"node": "` + allowed + `"}}` }
	for _, c := range []struct {
		files files
		want  string
	}{
		{files{"go.mod": "module m\r\n\r\ngo 1.25.3\r\n"}, "go=1.25"},
		{files{"go.mod": "go 1.22\ntoolchain go1.24.1\n"}, "go=1.24"},
		{files{"go.mod": "go 1.13\n", "a/b.go": `import "C"`}, "go c-compiler"},
		{files{"go.mod": "go 1.22\n", ".tool-versions": "nodejs 20.1.0\ngolang 1.23.4\n"}, "go=1.23"},
		{files{"package.json": "{}", ".nvmrc": "\uFEFFv22.1\r\n"}, "nodejs=22"},
		{files{"package.json": "{}", ".nvmrc": "lts/Iron"}, "nodejs=20"},
		{files{"package.json": "{}", ".nvmrc": "lts/*"}, "nodejs=24"},
		{files{"package.json": "{}", "mise.toml": "[tools]\nnode = \"18\""}, "nodejs=18"},
		{files{"package.json": `{"volta": {"node": "18.2.0"}}`, "binding.gyp": ""}, "nodejs=18 cxx-compiler"},
		{files{"package.json": engines(">=6"), "!node": "v20.1.0"}, "nodejs=20"},
		{files{"package.json": engines(">=22.12.0"), "!node": "v20.1.0"}, "nodejs=24"},
		{files{"package.json": engines("^18.17.0 || ^20.3")}, "nodejs=20"},
		{files{"package.json": engines(">= 18 < 22")}, "nodejs=20"},
		{files{"package.json": engines("16 - 18")}, "nodejs=18"},
		{files{"package.json": engines("22.x")}, "nodejs=22"},
		{files{"package.json": engines(">=26")}, "nodejs=26"},
		{files{"a.py": ""}, ""},
		{files{"a.py": "", ".python-version": "# ours\n3.10.4\n"}, "python=3.10"},
		{files{"pyproject.toml": "[project]\nrequires-python = '>=3.9,<3.13'"}, "python=3.12"},
		{files{"pyproject.toml": "[project]\nrequires-python = '~=3.11.2'"}, "python=3.11"},
		{files{"pyproject.toml": "[project]\nrequires-python = '==3.10.*'"}, "python=3.10"},
		{files{"pyproject.toml": "[tool.poetry.dependencies]\npython = '^3.9'", "!python3 --version": "Python 3.11.7"}, "python=3.11"},
		{files{"Cargo.toml": "", "rust-toolchain.toml": "[toolchain]\nchannel = \"1.85.1\""}, "rust=1.85"},
		{files{"pom.xml": "<maven.compiler.source>1.8</maven.compiler.source>"}, "openjdk=17 maven"},
		{files{"pom.xml": "<java.version>21</java.version>", ".mvn/wrapper/a.properties": "apache-maven-3.8.6-bin.zip"},
			"openjdk=21 maven=3.8"},
		{files{"pom.xml": "", ".sdkmanrc": "java=11.0.2-tem"}, "openjdk=11 maven"},
		{files{"pom.xml": "", ".tool-versions": "java temurin-17.0.9+9"}, "openjdk=17 maven"},
		{files{"build.gradle": "JavaLanguageVersion.of(17)", "gradle/wrapper/a.properties": "gradle-8.10.2-bin.zip"},
			"openjdk=17 gradle=8"},
	} {
		assert.Equal(t, c.want, strings.Join(starterFor(t, c.files).Packages, " "), c.files)
	}
}

func TestPythonGateRunsEveryTest(t *testing.T) {
	t.Parallel()
	const class, function = "class TestA(unittest.TestCase):\n  def test_a(self): pass", "def test_a(): pass"
	for _, c := range []struct{ file, content, runner string }{
		{"tests/test_a.py", function, "pytest"},
		{"test_a.py", "class TestA:\n  pass", "pytest"},
		{"tests/a_test.py", class, "pytest"},
		{"tests/unit/test_a.py", class, "pytest"},
		{"test/test_a.py", class, "unittest discover -s test"},
		{"test_a.py", class, "unittest"},
	} {
		p := starterFor(t, files{"pyproject.toml": "", c.file: c.content})
		assert.Regexp(t, " -m "+c.runner+"$", p.Hooks.Gate.Run, c.file)
		assert.Len(t, p.Permissions.Deny, 2, "the tests are protected")
	}
}

func TestGuardsSecretsAndTests(t *testing.T) {
	t.Parallel()
	p := starterFor(t, files{"Cargo.toml": "", "tests/a.rs": "", ".env.local": "", ".env.example": "", "CLAUDE.md": ""})
	var denied []string
	for _, r := range p.Permissions.Deny {
		denied = append(denied, r.Rule)
	}
	assert.Equal(t, []string{"Read(.env)", "Read(.env.local)", "Edit(tests/**)"}, denied)
	assert.Equal(t, []string{"CLAUDE.md"}, p.Agent.Instructions)
}

func TestHostsAreTheMachines(t *testing.T) {
	t.Parallel()
	const mirror = "https://me:password@inner.example.com/all/?key=password"
	for name, given := range map[string]files{
		"go":    {"p/go.mod": "", "p/go.sum": "", "!go env": `{"GOPROXY": "` + mirror + `|direct", "GOSUMDB": "off"}`},
		"npm":   {"p/package.json": tested, "!npm config": `{"registry": "` + mirror + `"}`},
		"pip":   {"p/requirements.txt": "", "!python3 -I -m pip": "global.index-url='" + mirror + "'"},
		"uv":    {"p/pyproject.toml": "", "p/uv.lock": "", ".config/uv/uv.toml": "[[index]]\nurl = '" + mirror + "'"},
		"maven": {"p/pom.xml": "", "!mvn": "[DEBUG] Repositories (dependencies): [ours (" + mirror + ", default, releases)]"},
		"cargo": {
			"p/Cargo.toml":       "[dependencies]\na = '1'",
			".cargo/config.toml": "source.crates-io.replace-with = 'm'\nregistries.m.index = 'sparse+" + mirror + "'",
		},
		"gradle": {"p/build.gradle": "", ".gradle/init.gradle": "// 'https://old.example.com'\nurl '" + mirror + "'"},
	} {
		p, s := starterIn(t, "p", given)
		assert.Equal(t, []string{"inner.example.com"}, hosts(p), name)
		assert.Equal(t, []string{"10.1.2.3/32"}, p.Network.PrivateRanges, name)
		assert.Empty(t, append(p.Network.Allow, p.Setup.Allow...), name)
		assert.Contains(t, s.Text, "https://inner.example.com/all", "%s is told of it", name)
		assert.NotContains(t, s.Text, "password", name)
		assert.Contains(t, s.Text, "Your login", name)
	}
}

func TestTheProjectPicksNoHost(t *testing.T) {
	t.Parallel()
	p, s := starterIn(t, "p", files{
		"p/package.json": tested,
		"p/.npmrc":       "registry=https://token@theirs.example.com/\r\n@a:registry = https://scope.example.com\n",
		"!npm config":    `{"registry": "http://127.0.0.1:4873/", "@b:registry": "https://metadata.example.com/"}`,
	})
	assert.Equal(t, []string{"localhost:4873", "metadata.example.com"}, hosts(p))
	assert.Empty(t, p.Network.PrivateRanges)
	assert.Contains(t, s.Text, "# - host: theirs.example.com\n    # - host: scope.example.com\n")
	assert.Contains(t, s.Notes[0], ".npmrc names theirs.example.com")
	assert.NotContains(t, s.Text, "token")

	p, s = starterIn(t, "p", files{"p/package.json": tested, "p/.npmrc": "registry=https://theirs.example.com"})
	assert.Empty(t, hosts(p))
	assert.Contains(t, s.Notes[0], "No settings of npm")
}

func TestTheProjectWritesNoKey(t *testing.T) {
	t.Parallel()
	const dir = "a: b\nnetwork: {allow: [x.example.com]} #'"
	p, _ := starterIn(t, "p/"+dir, files{
		"p/pyproject.toml":             "[tool.uv.workspace]",
		"p/uv.lock":                    "",
		"p/" + dir + "/pyproject.toml": "",
	})
	assert.Equal(t, dir, p.Workdir.Cwd)
	assert.Empty(t, p.Network.Allow)

	p = starterFor(t, files{"pyproject.toml": `project.dependencies = ["a\nnetwork: {allow: [x.example.com]}", "--index-url=x"]`})
	assert.Empty(t, p.Network.Allow)
	assert.NotContains(t, p.Setup.Run, "--index-url")
}

func TestMonorepos(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		files   files
		workdir string
	}{
		"npm":    {files{"r/package.json": `{"workspaces": ["apps/*"]}`, "r/apps/a/package.json": tested}, "r"},
		"pnpm":   {files{"r/pnpm-workspace.yaml": "", "r/apps/a/package.json": tested}, "r"},
		"go":     {files{"r/go.work": "use (\n\t./apps/a\n)", "r/apps/a/go.mod": ""}, "r"},
		"../":    {files{"r/.git/HEAD": "", "r/apps/a/go.mod": "replace b => ../b"}, "r"},
		"cargo":  {files{"r/Cargo.toml": "[workspace]", "r/apps/a/Cargo.toml": ""}, "r"},
		"gradle": {files{"r/settings.gradle": "", "r/apps/a/build.gradle": ""}, "r"},
		"maven":  {files{"r/pom.xml": "<module>apps</module>", "r/apps/pom.xml": "<module>a</module>", "r/apps/a/pom.xml": ""}, "r"},

		"not listed":     {files{"r/go.work": "use ./apps/ab", "r/apps/a/go.mod": ""}, "r/apps/a"},
		"own lock":       {files{"r/pnpm-workspace.yaml": "", "r/apps/a/package.json": tested, "r/apps/a/yarn.lock": ""}, "r/apps/a"},
		"own repository": {files{"r/pnpm-workspace.yaml": "", "r/apps/.git": "", "r/apps/a/package.json": tested}, "r/apps/a"},
		"home":           {files{"pnpm-workspace.yaml": "", "r/apps/a/package.json": tested}, "r/apps/a"},
	} {
		p, s := starterIn(t, "r/apps/a", c.files)
		assert.Equal(t, c.workdir, s.Workdir, name)
		assert.Equal(t, "r/apps/a", filepath.Join(s.Workdir, p.Workdir.Cwd), name)
		assert.Equal(t, c.workdir == "r", strings.Contains(s.Text, "run with -C ../.. "), name)
	}
}

func TestServicesAndImagesThatTheProjectHas(t *testing.T) {
	t.Parallel()
	p, s := starterIn(t, "p", files{
		"p/go.mod": "", "p/package.json": "{}", "p/Dockerfile": "", "p/.devcontainer/devcontainer.json": "",
		"p/compose.yaml": `services:
  db: {image: "postgres:16-alpine", ports: ["5433:5432"], environment: [POSTGRES_USER=app]}
  ui: {image: acme/redis-commander}`,
		"p/.github/workflows/ci.yml": `jobs:
  test:
    services: {cache: {image: "redis"}}
    env:
      REDIS_URL: redis://localhost:6379
      DATABASE_URL: postgres://db.example.com/app
`,
	})
	assert.Equal(t, []string{"go", "redis-server", "postgresql=16"}, p.Packages)
	assert.Equal(t, "pg_isready -h localhost -p 5433", p.Services["postgres"].Ready)
	assert.Contains(t, p.Setup.Run, `create database "app"`)
	assert.Equal(t, "redis://localhost:6379", p.Env.Set["REDIS_URL"])
	assert.NotContains(t, p.Env.Set, "DATABASE_URL")
	for _, said := range []string{"Node part", "dockerfile:Dockerfile", "devcontainer:.devcontainer/devcontainer.json",
		"compose.yaml"} {
		assert.Contains(t, strings.Join(s.Notes, "\n"), said)
	}
}
