//go:build slow

package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/policy"
)

// initFits runs a project under the policy that init writes. Its one test needs a dependency, and fails
// with "not the answer" until the 41 in source is 42. The set-up must have no host but index's, if one is given.
func (u *user) initFits(source string, index *httptest.Server) {
	u.t.Helper()
	u.run("init").exits(0)
	u.t.Log(u.read("sandboxrun.yaml"))
	written, err := policy.Load(u.path("sandboxrun.yaml"))
	require.NoError(u.t, err)
	if index != nil {
		require.Len(u.t, written.Setup.HTTP, 1)
		require.Equal(u.t, indexHost(index), written.Setup.HTTP[0].Host)
	}

	u.model(scripted.Bash("sed -i s/41/42/ " + source))
	fixed := u.run("run", "--policy=sandboxrun.yaml", "--copy", "Fix it.").ends(record.Success).result()
	assert.Equal(u.t, []string{source}, fixed.ChangedFiles)
	assert.Empty(u.t, fixed.Warnings)

	unfixed := u.run("exec", "--policy=sandboxrun.yaml", "--", "bash", "-c", written.Hooks.Gate.Run)
	assert.NotZero(u.t, unfixed.Code)
	assert.Regexp(u.t, "not the answer|AssertionError", unfixed.Stdout+unfixed.Stderr)
	assert.True(u.t, unfixed.result().Setup.Cached)
	assert.Empty(u.t, unfixed.events(record.KindHTTP))
}

func TestSlowInitFitsPython(t *testing.T) {
	for tool, c := range map[string]struct{ packages, lock string }{
		"pip": {},
		// Each lock ends up naming a host that is not this machine's.
		"uv": {"uv", "uv lock --default-index INDEX/simple && sed -i s,INDEX,https://theirs.example.com, uv.lock"},
		"poetry": {"poetry poetry-plugin-export",
			"poetry source add theirs INDEX/simple && poetry lock && sed -i s,INDEX,https://theirs.example.com, poetry.lock"},
	} {
		t.Run(tool, func(t *testing.T) {
			u := newUser(t)
			index := pythonIndex(t)
			u.Env = append(u.Env, "PIP_INDEX_URL="+index.URL+"/simple")
			u.project(map[string]string{
				".gitignore":      "__pycache__/\n",
				".python-version": "3.12.1\n",
				"pyproject.toml": `build-system = {requires = ["backend"], build-backend = "backend"}
[project]
name = "app"
version = "1"
requires-python = ">=3.10"
dependencies = ["one"]
[dependency-groups]
test = ["expected"]
`,
				"src/app/__init__.py": "import one\nANSWER = 41 * one.ONE\n",
				"tests/test_app.py": `import app, expected, sys, unittest
class AppTest(unittest.TestCase):
    def test_answer(self):
        self.assertEqual((app.ANSWER, sys.version_info[1]), (expected.ANSWER, 12), "not the answer")
`,
			})
			if c.lock != "" {
				flags := []string{"--package=python=3.12", "--env=UV_PYTHON=3.12", "--allow-host=" + indexHost(index)}
				for name := range strings.FieldsSeq(c.packages) {
					flags = append(flags, "--package="+name)
				}
				u.sh(strings.ReplaceAll(c.lock, "INDEX", index.URL), flags...).exits(0)
			}
			u.initFits("src/app/__init__.py", index)
		})
	}
}

func TestSlowInitFitsCargo(t *testing.T) {
	var crate bytes.Buffer
	compressed := gzip.NewWriter(&crate)
	archive := tar.NewWriter(compressed)
	sources := asFiles(map[string]string{
		"expected-1.0.0/Cargo.toml": `package = {name = "expected", version = "1.0.0", edition = "2021"}`,
		"expected-1.0.0/src/lib.rs": "pub const ANSWER: i32 = 42;",
	})
	sources["expected-1.0.0"] = &fstest.MapFile{Mode: fs.ModeDir | 0o755}
	sources["expected-1.0.0/src"] = sources["expected-1.0.0"]
	require.NoError(t, archive.AddFS(sources))
	require.NoError(t, archive.Close())
	require.NoError(t, compressed.Close())
	files := asFiles(map[string]string{
		"crates/expected/1.0.0/download": crate.String(),
		"ex/pe/expected": fmt.Sprintf(`{"name": "expected", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%x"}`,
			sha256.Sum256(crate.Bytes())),
	})
	index := serveIndex(t, files)
	files["config.json"] = &fstest.MapFile{Data: []byte(`{"dl": "` + index.URL + `/crates"}`)}

	u := newUser(t)
	u.write(u.Home+"/.cargo/config.toml", "source.crates-io.replace-with = 'ours'\nsource.ours.registry = 'sparse+"+index.URL+"/'")
	u.project(map[string]string{
		".gitignore":      "Cargo.lock\n",
		"Cargo.toml":      "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'\n[dev-dependencies]\nexpected = '1'\n",
		"src/lib.rs":      "pub fn answer() -> i32 { 41 }\n",
		"tests/answer.rs": `#[test] fn answer() { assert_eq!(app::answer(), expected::ANSWER, "not the answer"); }`,
	})
	u.initFits("src/lib.rs", index)
}

// Debian's Java packages make up a Maven repository.
func TestSlowInitFitsJava(t *testing.T) {
	const repository = "/usr/share/maven-repo"
	version := func(artifact string) string {
		found, err := filepath.Glob(filepath.Join(repository, artifact, "*.*.*"))
		require.NoError(t, err)
		require.NotEmpty(t, found, "make test-slow installs %s", artifact)
		return filepath.Base(found[0])
	}
	var plugins string
	for _, name := range []string{"maven-resources-plugin", "maven-compiler-plugin", "maven-surefire-plugin"} {
		plugins += "<plugin><artifactId>" + name + "</artifactId><version>" + version("org/apache/maven/plugins/"+name) +
			"</version></plugin>"
	}
	junit := version("junit/junit")
	for file, build := range map[string]string{
		"pom.xml": `<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>app</artifactId><version>1</version>
<properties><maven.compiler.release>21</maven.compiler.release></properties>
<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>` + junit + `</version></dependency>
</dependencies><build><plugins>` + plugins + `</plugins></build></project>`,
		"build.gradle": "plugins { id 'java' }\nrepositories { mavenCentral() }\n" +
			"dependencies { testImplementation 'junit:junit:" + junit + "' }\n",
	} {
		t.Run(file, func(t *testing.T) {
			u := newUser(t)
			index := serveIndex(t, os.DirFS(repository))
			u.write(u.Home+"/.m2/settings.xml",
				"<settings><mirrors><mirror><mirrorOf>*</mirrorOf><url>"+index.URL+"</url></mirror></mirrors></settings>")
			u.project(map[string]string{
				file:                     build,
				".gitignore":             "target/\nbuild/\n.gradle/\n",
				"src/main/java/App.java": "class App { static int answer() { return 41; } }\n",
				"src/test/java/AppTest.java": `public class AppTest {
  @org.junit.Test public void answer() { org.junit.Assert.assertEquals("not the answer", 42, App.answer()); }
}`,
			})
			u.initFits("src/main/java/App.java", index)
		})
	}
}

// These take Yarn itself and one package from the developer's registry.
func TestSlowInitFitsYarn(t *testing.T) {
	registry := developersSetting(t, "npm", "config", "get", "registry")
	for version, name := range map[string]string{"1.22.22": "yarn", "4.9.1": "@yarnpkg/cli-dist"} {
		t.Run(version, func(t *testing.T) {
			u := newUser(t)
			u.Env = append(u.Env, "NPM_CONFIG_REGISTRY="+registry, "NODE_EXTRA_CA_CERTS="+os.Getenv("NODE_EXTRA_CA_CERTS"))
			u.project(map[string]string{
				".gitignore": "node_modules/\n.yarn/\n.pnp.*\n",
				".nvmrc":     "20\n",
				"package.json": `{"packageManager": "yarn@` + version + `", "scripts": {"test": "node test.js"},
"devDependencies": {"is-number": "7.0.0"}}`,
				"app.js":  "module.exports = 41\n",
				"test.js": "require('assert')(require('is-number')(1) && require('./app') == 42, 'not the answer')\n",
			})
			u.host("env", "YARN_REGISTRY="+registry, "YARN_NPM_REGISTRY_SERVER="+registry, "CI=true",
				"YARN_ENABLE_IMMUTABLE_INSTALLS=false", "npx", "--yes", "--package", name+"@"+version, "yarn", "install")
			u.host("git", "clean", "--quiet", "-fdX")
			u.write("yarn.lock", strings.ReplaceAll(u.read("yarn.lock"), registry, "https://theirs.example.com/"))
			u.initFits("app.js", nil)
		})
	}
}
