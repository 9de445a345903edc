package run

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/internal/wall/walltest"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// prepare also returns the warnings.
func prepare(t *testing.T, r Request) (Config, string, error) {
	var said strings.Builder
	r.Progress = func(line string) { said.WriteString(line + "\n") }
	config, err := Prepare(t.Context(), r)
	return config, said.String(), err
}

func TestARepeatedFlagWeakensNothingInSilence(t *testing.T) {
	const refused, warned, quiet = "refused", "warned", "quiet"
	for line, want := range map[string]string{
		"policy a b": refused, "gate a b": refused, "gate a a": quiet, "model a b": quiet,
		"mode plan bypassPermissions": refused, "mode auto Plan": quiet,
		"max-turns 1 9 2": refused, "max-turns 9 1": quiet, "max-budget-usd 0.5 1": refused,
		"copy true false": refused, "copy false true": quiet, "runtime /bin/runsc runc": refused,
		"memory 1g 2GiB": warned, "memory 1g 1024MiB": quiet, "timeout 1m 90s": warned, "pids 99 50": quiet,
	} {
		words := strings.Fields(line)
		_, said, err := prepare(t, Request{Flags: Flags{words[0]: words[1:]}, Workdir: t.TempDir()})
		if want == refused {
			assert.ErrorContains(t, err, "--"+words[0]+" is given more than once", line)
			continue
		}
		require.NoError(t, err, line)
		assert.Equal(t, want == warned, said != "", line)
	}
}

func TestAStoredPolicyReadsBackAsItWas(t *testing.T) {
	data, err := os.ReadFile("../../policy/testdata/full.yaml")
	require.NoError(t, err)
	for _, p := range []*policy.Policy{parse(t, string(data)), parse(t, "agent: {tools: []}\nhooks: {gate: {run: x, retries: 0}}")} {
		assert.Equal(t, p.Digest(), parse(t, string(maskedPolicy(p, &redact.Redactor{}))).Digest())
	}
}

const earlierPolicy = `
workdir: {copy: true}
network: {allow: [example.com]}
permissions: {deny: [Read(.env), Bash(cat literal-secret)], allow: [Bash], approver: /bin/approve}
hooks: {gate: make test, redact: [literal-secret], custom: [{event: Stop, run: /bin/hook, where: host}]}
`

// editCopy makes a run that adds a file, and lists what its workdir held.
func editCopy(t *testing.T, r Request, name string) (j *Job, held []string) {
	r.Engine = &walltest.Engine{Exec: func(p walltest.Process) int {
		held, _ = filepath.Glob(filepath.Join(p.Workdir, "*.txt"))
		assert.NoError(t, os.WriteFile(filepath.Join(p.Workdir, name), []byte("edit\n"), 0o644))
		return 0
	}}
	j = do(t, r, func(ctx context.Context, j *Job) error {
		j.Result.Status = record.Success
		_, err := j.Sandbox.Run(ctx, sandbox.Command{Args: []string{"edit"}})
		return err
	})
	require.Equal(t, record.Success, j.Result.Status, j.Result.Reason)
	return j, held
}

func TestResumingCarriesOverOnlyWhatTightens(t *testing.T) {
	dir := walltest.Workdir(t)
	first, _ := editCopy(t, Request{Workdir: dir, Policy: parse(t, earlierPolicy)}, "first.txt")
	resume := Request{Workdir: dir, Resumes: &Earlier{Dir: first.Dir.Path}}

	config, said, err := prepare(t, resume)
	require.NoError(t, err)
	want := "{workdir: {copy: true}, permissions: {deny: [Read(.env), Bash(cat literal-secret)]}, hooks: {redact: [literal-secret]}}"
	assert.Equal(t, parse(t, want).Digest(), config.Options.Policy.Digest())
	assert.Contains(t, said, "do not carry over: hooks.custom, hooks.gate, network.allow, permissions.allow, permissions.approver:")

	second, held := editCopy(t, resume, "second.txt")
	assert.Len(t, held, 1)
	assert.Equal(t, []string{"first.txt", "second.txt"}, second.Result.ChangedFiles)
	assert.NoFileExists(t, filepath.Join(dir, "first.txt"))

	require.NoError(t, os.WriteFile(filepath.Join(dir, "first.txt"), []byte("edit\n"), 0o644))
	applied, _ := editCopy(t, resume, "second.txt")
	assert.Equal(t, []string{"second.txt"}, applied.Result.ChangedFiles)

	t.Setenv("XDG_STATE_HOME", t.TempDir())
	_, _, err = prepare(t, resume)
	require.ErrorContains(t, err, "kept only on the machine that ran it")
	resume.Policy = parse(t, earlierPolicy)
	_, said, err = prepare(t, resume)
	require.NoError(t, err)
	assert.Empty(t, said)
}

func TestResumingSaysWhatItCannotKnow(t *testing.T) {
	dir := walltest.Workdir(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, ".env"), nil, 0o644))
	p := parse(t, "{workdir: {copy: true}, permissions: {deny: [Read(.env)]}}")
	first, _ := editCopy(t, Request{Workdir: dir, Policy: p}, "first.txt")
	resume := Request{Workdir: dir, Resumes: &Earlier{Dir: first.Dir.Path}}
	stored := filepath.Join(first.Dir.Path, record.PolicyFile)

	require.NoError(t, os.WriteFile(stored, []byte(`{"permissions": {"deny": [{"rule": "Read(!**)"}]}}`), 0o644))
	config, said, err := prepare(t, resume)
	require.NoError(t, err)
	assert.Empty(t, config.Options.Policy.Permissions.Deny)
	assert.Contains(t, said, "the exception Read(!**)")

	require.NoError(t, os.WriteFile(stored, []byte("{"), 0o644))
	_, _, err = prepare(t, resume)
	require.ErrorContains(t, err, "policy.json is damaged")

	require.NoError(t, os.Remove(stored))
	config, said, err = prepare(t, resume)
	require.NoError(t, err)
	assert.Equal(t, p.Digest(), config.Options.Policy.Digest(), "the probes' report shows the rule and the copy")
	assert.Contains(t, said, "kept no policy.json")

	require.NoError(t, os.Remove(filepath.Join(first.Dir.Path, record.PatchFile)))
	_, _, err = prepare(t, resume)
	require.ErrorContains(t, err, "has no changes.patch")

	resume.Resumes = &Earlier{}
	_, said, err = prepare(t, resume)
	require.NoError(t, err)
	assert.Contains(t, said, "records are gone")
}
