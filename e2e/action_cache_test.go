package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheActionSavesItsCacheOnlyWhenThatHasChanged(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	scripts, err := filepath.Abs("../scripts/action")
	require.NoError(t, err)
	dir := filepath.Join(u.Home, "cache", "sandboxrun")
	step := func(script string, env ...string) string {
		outputs := u.write(filepath.Join(t.TempDir(), "outputs"), "")
		u.ciScript("bash "+scripts+"/"+script, append(env, "GITHUB_OUTPUT="+outputs, "RUNNER_TEMP="+t.TempDir(),
			"XDG_CACHE_HOME="+filepath.Dir(dir), "DOCKER_HOST=unix://"+filepath.Join(u.Home, "none"),
			"INPUT_BINARY="+program, "INPUT_SETTINGS=", "BINARY="+program, "CACHE="+dir, "PREFIX=p-")...).wait().exits(0)
		return strings.TrimSpace(u.read(outputs))
	}
	assert.NotContains(t, step("prepare.sh", "INPUT_CACHE=false"), "cache=")
	assert.Contains(t, step("prepare.sh", "INPUT_CACHE=true"), "cache="+dir)

	u.write(filepath.Join(dir, "snapshot/v1/first/workdir"), u.Dir)
	assert.NotContains(t, step("prepare.sh", "INPUT_CACHE=true"), "cache=")
	key, named := strings.CutPrefix(step("cache.sh pack", "RESTORED="), "key=")
	require.True(t, named)
	assert.Empty(t, step("cache.sh pack", "RESTORED="+key))
	u.write(filepath.Join(dir, "snapshot/v1/second/workdir"), u.Dir)
	assert.Contains(t, step("cache.sh pack", "RESTORED="+key), "key=p-")
}
