package run

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/walltest"
	"github.com/sandboxrun/sandboxrun/policy"
)

func parse(t *testing.T, yaml string) *policy.Policy {
	p, err := policy.Parse([]byte(yaml))
	require.NoError(t, err)
	return p
}

func do(t *testing.T, r Request, work func(context.Context, *Job) error) *Job {
	config, err := Prepare(t.Context(), r)
	require.NoError(t, err)
	return Do(t.Context(), config, work)
}

func succeed(_ context.Context, j *Job) error {
	j.Result.Status = record.Success
	return nil
}

func read(t *testing.T, elem ...string) string {
	data, err := os.ReadFile(filepath.Join(elem...))
	require.NoError(t, err)
	return string(data)
}

func TestNoWorkWithoutProof(t *testing.T) {
	engine := &walltest.Engine{Weaken: func(seen *evidence.Observation) { seen.Tried["become root"] = evidence.Succeeded }}
	j := do(t, Request{Engine: engine, Workdir: walltest.Workdir(t), Policy: parse(t, "setup: make")}, succeed)
	assert.Equal(t, 125, j.ExitCode())
	assert.Empty(t, engine.Started())
	assert.Contains(t, read(t, j.Dir.Path, record.ResultFile), `"status": "refused"`)
	assert.Contains(t, read(t, j.Dir.Path, record.VerificationFile), "the probe could become root")
}

func TestAFailedSetUpIsRedactedAndEndsTheRun(t *testing.T) {
	engine := &walltest.Engine{Exec: func(p walltest.Process) int {
		_, _ = io.WriteString(p.Stdio, "no access with hunter2-hunter2 or literal-secret")
		return 3
	}}
	p := parse(t, "setup: make\nenv: {set: {NPM_TOKEN: hunter2-hunter2}}\nhooks: {redact: [literal-secret]}")
	j := do(t, Request{Engine: engine, Workdir: walltest.Workdir(t), Policy: p}, succeed)
	assert.Equal(t, record.SetupFailed, j.Result.Status)
	assert.Contains(t, j.Result.Reason, "no access with [REDACTED] or [REDACTED]")
	for _, name := range []string{record.ResultFile, record.AuditFile, record.PolicyFile, record.VerificationFile} {
		assert.NotRegexp(t, "hunter2|literal-secret", read(t, j.Dir.Path, name), name)
	}
}

func TestAnOOMKillIsTheCauseOnlyIfItHitTheWork(t *testing.T) {
	for killed, want := range map[bool]record.Status{true: record.OutOfMemory, false: record.AgentError} {
		j := do(t, Request{Engine: &walltest.Engine{OOMKills: 1}, Workdir: walltest.Workdir(t)}, func(_ context.Context, j *Job) error {
			j.Killed = killed
			return errors.New("the CLI exited")
		})
		assert.Equal(t, want, j.Result.Status)
		assert.Equal(t, killed, len(j.Result.Warnings) == 0, j.Result.Warnings)
	}
}

func TestWhatWeSawOutranksTheWork(t *testing.T) {
	dir := walltest.Workdir(t)
	planted := do(t, Request{Engine: &walltest.Engine{}, Workdir: dir}, func(ctx context.Context, j *Job) error {
		return errors.Join(os.WriteFile(filepath.Join(dir, ".envrc"), nil, 0o644), succeed(ctx, j))
	})
	assert.Equal(t, record.PolicyViolation, planted.Result.Status)

	late := do(t, Request{Engine: &walltest.Engine{}, Workdir: dir, Flags: Flags{"timeout": {"200ms"}}},
		func(ctx context.Context, j *Job) error {
			<-ctx.Done()
			return succeed(ctx, j)
		})
	assert.Equal(t, record.Timeout, late.Result.Status)

	stuck := do(t, Request{Engine: &walltest.Engine{Stuck: errors.New("deaf")}, Workdir: dir}, succeed)
	assert.Equal(t, record.AgentError, stuck.Result.Status)
	assert.Contains(t, stuck.Result.Reason, "may still be running")
}
