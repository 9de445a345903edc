package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// project writes files and commits them.
func (u *user) project(files map[string]string) {
	u.t.Helper()
	for name, content := range files {
		u.write(name, content)
	}
	u.host("git", "init", "--quiet")
	u.host("git", "add", ".")
	u.host("git", "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--quiet", "-m", "Start")
}

// developersSetting returns what a package manager says under the developer's own settings.
func developersSetting(t testing.TB, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = "/"
	output, err := cmd.Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(output))
}

func TestInitAsksTheMachineAndFindsTheMonorepo(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write(u.Home+"/.npmrc", "registry=http://me:password@127.0.0.1:4873/npm/\n")
	u.project(map[string]string{
		"package.json":     `{"workspaces": ["api"]}`,
		".npmrc":           "registry=https://theirs.example.com\n",
		"api/package.json": `{"scripts": {"test": "node --test"}}`,
	})
	said := u.run("init", "-C", "api").exits(0).Stderr
	assert.Contains(t, said, "sandboxrun run -C . --policy api/sandboxrun.yaml")
	assert.Contains(t, said, "names theirs.example.com")
	written := u.read("api/sandboxrun.yaml")
	assert.Contains(t, written, "    - host: localhost:4873\n    # - host: theirs.example.com\n")
	assert.Contains(t, written, "NPM_CONFIG_REGISTRY: http://127.0.0.1:4873/npm\n")
	assert.NotContains(t, written, "password")
	assert.Contains(t, u.run("check", "api/sandboxrun.yaml").exits(0).Stdout, "no mistakes found")
}
