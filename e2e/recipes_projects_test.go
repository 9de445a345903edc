//go:build recipes

package e2e

import (
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// fixes has the agent run a command, without which the recipe's gate fails.
func (u *user) fixes(policy, command string) *record.Result {
	u.t.Helper()
	u.model(scripted.Say("Done."), scripted.Bash(command))
	run := u.run("run", policy, "--copy", "Fix it.").ends(record.Success)
	assert.Equal(u.t, 3, run.result().Gate.Runs, "it fails, passes, and passes at the end")
	return run.result()
}

func (u *user) startsFromTheSnapshot(policy string) {
	u.t.Helper()
	assert.True(u.t, u.sh("true", policy).exits(0).result().Setup.Cached)
}

// ownRegistry returns the replacements that put the developer's registry in place of a host of the page.
func (u *user) ownRegistry(host string, question ...string) []string {
	u.Env = append(u.Env, "NODE_EXTRA_CA_CERTS="+os.Getenv("NODE_EXTRA_CA_CERTS"))
	address, _, _ := strings.Cut(developersSetting(u.t, question...), ",")
	parsed, err := url.Parse(address)
	require.NoError(u.t, err)
	return []string{"https://" + host, address, host, parsed.Host}
}

const nodeTest = "require('assert').equal(require('is-number')(1) && require('ANSWER'), 42)\n"

func TestRecipeNode(t *testing.T) {
	u := newUser(t)
	registry := u.ownRegistry("npm.example.com", "npm", "config", "get", "registry")
	u.project(map[string]string{
		".gitignore":   "node_modules/\n",
		"package.json": `{"scripts": {"test": "node test.js"}, "devDependencies": {"is-number": "7.0.0"}}`,
		"app.js":       "module.exports = 41\n",
		"test.js":      strings.Replace(nodeTest, "ANSWER", "./app", 1),
	})
	u.host("npm", "install", "--package-lock-only", "--no-audit", "--registry", registry[1])
	policy := u.recipe(t, "Node", registry...)
	u.fixes(policy, "sed -i s/41/42/ app.js")
	u.startsFromTheSnapshot(policy)
}

func TestRecipeGo(t *testing.T) {
	u := newUser(t)
	registry := u.ownRegistry("go.example.com", "go", "env", "GOPROXY")
	const module = "github.com/agnivade/levenshtein"
	u.project(map[string]string{
		"go.mod": "module app\n\ngo 1.25\n\nrequire " + module + " v1.2.2\n",
		"go.sum": recipeSource(t, "../go.sum"),
		"app.go": "package app\n\nconst answer = \"41\"\n",
		"app_test.go": `package app
import ("testing"; "` + module + `")
func TestAnswer(t *testing.T) { if levenshtein.ComputeDistance(answer, "42") > 0 { t.Fail() } }`,
	})
	policy := u.recipe(t, "Go", registry...)
	u.fixes(policy, "sed -i s/41/42/ app.go")
	u.startsFromTheSnapshot(policy)
}

func TestRecipePython(t *testing.T) {
	u := newUser(t)
	index := pythonIndex(t)
	u.project(map[string]string{
		".gitignore":       "__pycache__/\n",
		"requirements.txt": "expected\n",
		"app.py":           "ANSWER = 4\n",
		"tests/test_app.py": `import app, expected, unittest
class AppTest(unittest.TestCase):
    def test_answer(self): self.assertEqual(app.ANSWER, expected.ANSWER)
`,
	})
	policy := u.recipe(t, "Python", "https://python.example.com", index.URL, "python.example.com", indexHost(index))
	u.fixes(policy, "sed -i s/4/42/ app.py")
	u.startsFromTheSnapshot(policy)
}

func TestRecipeDatabase(t *testing.T) {
	u := newUser(t)
	u.project(map[string]string{
		"schema.sql": "create table answers (n int); insert into answers values (41);\n",
		"query.sql":  "select max(n) from answers;\n",
		"test.sh":    `[ "$(psql "$DATABASE_URL" -Atf query.sql)" = 42 ]`,
	})
	policy := u.recipe(t, "A database")
	u.fixes(policy, "sed -i 's/(n)/(n) + 1/' query.sql")
	u.startsFromTheSnapshot(policy)
}

func TestRecipeBrowser(t *testing.T) {
	u := newUser(t)
	u.project(map[string]string{
		".gitignore": "__pycache__/\n",
		"index.html": "<script>document.title = 41</script>",
		"tests/test_page.py": `import json, unittest, urllib.request
def call(method, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request("http://127.0.0.1:4444/session" + path, data,
        {"Content-Type": "application/json"}, method=method)
    return json.load(urllib.request.urlopen(request))["value"]
class PageTest(unittest.TestCase):
    def test_title(self):
        session = "/" + call("POST", "", {"capabilities": {}})["sessionId"]
        self.addCleanup(call, "DELETE", session)
        call("POST", session + "/url", {"url": "http://127.0.0.1:8000/"})
        self.assertEqual(call("GET", session + "/title"), "42")
`,
	})
	u.fixes(u.recipe(t, "A browser"), "sed -i s/41/42/ index.html")
}

func TestRecipeMonorepo(t *testing.T) {
	u := newUser(t)
	registry := u.ownRegistry("npm.example.com", "npm", "config", "get", "registry")
	u.project(map[string]string{
		".gitignore":                   "node_modules/\n",
		"package.json":                 "{}",
		"pnpm-workspace.yaml":          "packages: [packages/*]\n",
		"packages/answer/package.json": `{"name": "answer", "version": "1.0.0"}`,
		"packages/answer/index.js":     "module.exports = 41\n",
		"packages/api/package.json": `{"scripts": {"test": "node test.js"},
			"dependencies": {"answer": "workspace:*", "is-number": "7.0.0"}}`,
		"packages/api/test.js": strings.Replace(nodeTest, "ANSWER", "answer", 1),
	})
	u.host("env", "CI=true", "NPM_CONFIG_REGISTRY="+registry[1], "npx", "--yes", "pnpm@10", "install", "--lockfile-only",
		"--no-frozen-lockfile")
	policy := u.recipe(t, "A monorepo", registry...)
	assert.Equal(t, []string{"packages/answer/index.js"}, u.fixes(policy, "sed -i s/41/42/ ../answer/index.js").ChangedFiles)
	u.startsFromTheSnapshot(policy)
}
