package sandbox

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhichVariablesOfAnImageArrive(t *testing.T) {
	arriving := strings.Fields(`GEM_HOME=/g CARGO_HOME=/c GOPATH=/go PYTHONPATH=/p NODE_PATH=/n LD_LIBRARY_PATH=/l BUN_INSTALL=/b
		DATABASE_URL=postgres://app:app@localhost/db SSL_CERT_FILE=/ca`)
	kept, dropped := screen(arriving, false)
	assert.Equal(t, arriving, kept)
	assert.Empty(t, dropped)

	others := strings.Fields(`CLAUDE_CODE_SIMPLE=1 CLAUDECODE=1 ANTHROPIC_BASE_URL=x BUN_OPTIONS=x NODE_OPTIONS=x
		LD_PRELOAD=x LD_AUDIT=x
		BASH_ENV=x BASH_FUNC_ls%%=x ENV=x HOME=/root https_proxy=x NPM_TOKEN=x DB=postgres://app:app@db.example/db GOPATH=/go`)
	kept, dropped = screen(others, true)
	assert.Empty(t, kept)
	assert.Len(t, dropped, len(others))
}

func TestWherePackagesComeInPath(t *testing.T) {
	for path, want := range map[string]string{
		"/usr/bin:/workspace/bin":           "/p:/usr/bin:/workspace/bin",
		"bin:/home/sandbox/venv/bin:/bin":   "bin:/home/sandbox/venv/bin:/p:/bin",
		"/usr/bin:/p":                       "/usr/bin:/p",
		"/workspace/bin":                    "/workspace/bin:/p",
		"/workspace-of-the-image/bin:/sbin": "/p:/workspace-of-the-image/bin:/sbin",
	} {
		assert.Equal(t, want, withPackages(path, "/p"))
		assert.Equal(t, path, withPackages(path, ""))
	}
}
