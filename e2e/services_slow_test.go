//go:build slow

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// The set-up leaves its server running, so that its pid file, socket and shared memory stay behind.
const databases = `
packages: [postgresql=16, redis-server]
limits: {memory: 1GiB, pids: 256, timeout: 2m}
env: {set: {PGHOST: /tmp, PGDATABASE: postgres}}
setup: initdb -N -D ~/pg && pg_ctl -D ~/pg -o '-k /tmp' -w start && psql -c 'create table t (name text)'
services:
  db: {run: postgres -D ~/pg -k /tmp, ready: pg_isready}
  cache: {run: redis-server, ready: redis-cli ping}
agent: {mode: bypassPermissions}
`

func TestSlowPostgreSQLAndRedis(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		m := u.model(scripted.Bash(`psql -qh 127.0.0.1 -c "insert into t values ('row')" && redis-cli set a b`), scripted.Say("Done."))
		run := u.run("run", "Go.", u.databases(), "--gate", `psql -Atc 'table t' && redis-cli dbsize`).ends(record.Success)
		assert.Equal(t, "OK", m.Last().Results[0].Text)
		assert.Equal(t, "row\n0", run.result().Gate.Output, "a new start keeps what is on disk")
		assert.Empty(t, run.result().ChangedFiles)
		assert.Empty(t, run.result().Warnings)
		assert.Contains(t, run.record("service-db.log"), "automatic recovery in progress")
		assert.Contains(t, run.record("service-cache.log"), "Ready to accept connections")
	})
}

func TestSlowEachTaskHasItsOwnDatabases(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.model()
	var tasks []string
	for _, name := range []string{"one", "two", "three"} {
		m.On("Add "+name, scripted.Bash(`psql -qc "insert into t values ('`+name+`')" && redis-cli incr n`))
		tasks = append(tasks, "id: "+name+", prompt: Add "+name+`, gate: "psql -Atc 'table t'"`)
	}
	u.run("batch", u.tasks(tasks...), u.databases(), "--out=results", "--jobs=2").exits(0)
	for _, name := range []string{"one", "two", "three"} {
		result, err := record.ReadResult(u.path("results/" + name))
		require.NoError(t, err)
		assert.Equal(t, name, result.Gate.Output)
		assert.Equal(t, "1", conversations(m, "Add "+name)[0].Results[0].Text)
		assert.Contains(t, u.read("results/"+name+"/service-db.log"), "ready to accept connections")
	}
}

func TestSlowDatabasesOutliveTheGateBetweenTurns(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	shim, run := u.shim(u.databases(), "--gate=pg_isready && redis-cli ping")
	m := u.model(
		scripted.Bash(`psql -qc "insert into t values ('kept')"`), scripted.Say("First."),
		scripted.Bash(`psql -Atc 'table t' && redis-cli ping`), scripted.Say("Second."),
	)
	seen := u.sdk("twoTurns", shim, "{}")
	require.Empty(t, seen.Errors)
	assert.Equal(t, "kept\nPONG", m.Last().Results[1].Text)
	assert.Equal(t, record.Success, run.result().Status)
	assert.Empty(t, run.result().Warnings)
}

// warmDatabases puts the packages in the cache, using the developer's own settings for conda-forge.
var warmDatabases = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "databases-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	cmd := exec.Command(program, "exec", "--engine", engines[0], "-C", dir,
		"--package=postgresql=16", "--package=redis-server", "true")
	cmd.Env = append(withoutModel(os.Environ()), "XDG_CACHE_HOME="+cache, "XDG_STATE_HOME="+filepath.Join(dir, "state"))
	return cmd.CombinedOutput()
})

func (u *user) databases() string {
	output, err := warmDatabases()
	require.NoError(u.t, err, "%s", output)
	return u.policy(databases)
}
