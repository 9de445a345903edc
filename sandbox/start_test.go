package sandbox_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/walltest"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

func TestARunDirInTheWorkdirIsHiddenEvenIfItIsNew(t *testing.T) {
	dir := walltest.Workdir(t)
	var mounts string
	engine := &walltest.Engine{Weaken: func(seen *evidence.Observation) { mounts = seen.Files["/proc/self/mountinfo"] }}
	box, err := sandbox.Start(t.Context(), engine, sandbox.Options{Workdir: dir, RunDir: filepath.Join(dir, "runs", "one")})
	require.NoError(t, err)
	_, err = box.Close()
	require.NoError(t, err)
	assert.Contains(t, mounts, " /workspace/runs rw ", "the parent is pinned")
	assert.Contains(t, mounts, " /workspace/runs/one ro ")
}

func TestARefusedStartLeavesNoDirectory(t *testing.T) {
	dir := walltest.Workdir(t)
	blind := &walltest.Engine{Weaken: func(seen *evidence.Observation) { seen.Tried = nil }}
	for _, runDir := range []string{"", filepath.Join(dir, "runs", "one")} {
		_, err := sandbox.Start(t.Context(), blind, sandbox.Options{Workdir: dir, RunDir: runDir})
		require.IsType(t, &sandbox.RefusedError{}, err)
	}
	outside := t.TempDir()
	require.NoError(t, os.Symlink(outside, filepath.Join(dir, "link")))
	_, err := sandbox.Start(t.Context(), &walltest.Engine{}, sandbox.Options{Workdir: dir, RunDir: filepath.Join(dir, "link/one")})
	require.ErrorContains(t, err, "through the link")

	assert.NoDirExists(t, filepath.Join(dir, "runs"))
	assert.NoDirExists(t, filepath.Join(outside, "one"))
	runs, err := os.ReadDir(filepath.Join(os.Getenv("XDG_STATE_HOME"), "sandboxrun", "runs"))
	require.NoError(t, err)
	assert.Empty(t, runs)
}

func TestAMisspelledDenyRuleStartsNothing(t *testing.T) {
	p := &policy.Policy{Permissions: policy.Permissions{Deny: []policy.Rule{{Rule: "Raed(.env)"}}}}
	_, err := sandbox.Start(t.Context(), &walltest.Engine{}, sandbox.Options{Workdir: walltest.Workdir(t), Policy: p})
	require.ErrorContains(t, err, "did you mean Read?")
}

func TestTheWorkdirIsNotFinishedWhileTheSandboxMayLive(t *testing.T) {
	dir := walltest.Workdir(t)
	planted := filepath.Join(dir, ".envrc")
	stuck := &walltest.Engine{Stuck: errors.New("the daemon is deaf")}
	box, err := sandbox.Start(t.Context(), stuck, sandbox.Options{Workdir: dir})
	require.NoError(t, err)
	outcome, err := box.Close()
	require.ErrorContains(t, err, "may still be running")
	assert.NoFileExists(t, filepath.Join(outcome.RunDir, "changes.patch"))

	require.NoError(t, os.WriteFile(planted, []byte("written after Close"), 0o644))
	next, err := sandbox.Start(t.Context(), &walltest.Engine{}, sandbox.Options{Workdir: dir})
	require.NoError(t, err)
	assert.NoFileExists(t, planted)
	_, err = next.Close()
	require.NoError(t, err)
}
