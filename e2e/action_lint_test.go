package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestActionlint checks the action, and each example of its use, in a repository
// where the action is a local one: only then does actionlint know its inputs and outputs.
func TestActionlint(t *testing.T) {
	t.Parallel()
	checkout, err := filepath.Abs("..")
	require.NoError(t, err)
	source, repo := &user{t: t, Dir: checkout, Env: os.Environ()}, &user{t: t, Dir: t.TempDir()}
	repo.write(".git/HEAD", "")
	repo.write("action.yml", source.read("action.yml"))
	add := func(name, workflow string) {
		repo.write(".github/workflows/"+name, strings.ReplaceAll(workflow, "sandboxrun/sandboxrun@main", "./"))
	}
	lint := func() (string, error) {
		cmd := exec.Command(source.path("scripts/actionlint"), "-no-color")
		cmd.Dir = repo.Dir
		output, err := cmd.CombinedOutput()
		return string(output), err
	}

	add("action.yml", actionAsWorkflow(t, source.read("action.yml")))
	examples, _ := filepath.Glob(source.path("docs/examples/github-*.yml"))
	require.NotEmpty(t, examples)
	for _, path := range examples {
		add(filepath.Base(path), source.read(path))
	}
	snippets := regexp.MustCompile("(?s)```yaml\n(- uses:.*?)```").FindAllStringSubmatch(source.read("docs/ci.md"), -1)
	require.NotEmpty(t, snippets)
	for i, steps := range snippets {
		add(fmt.Sprintf("snippet-%d.yml", i), "on: push\n"+jobOfSteps(steps[1]))
	}
	output, err := lint()
	require.NoError(t, err, output)

	add("control.yml", "on: push\n"+jobOfSteps("- {uses: ./, with: {promt: a}}\n- run: echo $UNQUOTED\n"))
	output, _ = lint()
	assert.Contains(t, output, `input "promt" is not defined`)
	assert.Contains(t, output, "SC2086", "actionlint did not run shellcheck")

	scripts, _ := filepath.Glob(source.path("scripts/action/*.sh"))
	shellcheck, err := exec.Command("shellcheck", append(scripts, source.path("scripts/dist.sh"))...).CombinedOutput()
	assert.NoError(t, err, string(shellcheck))
}

// actionAsWorkflow puts the action's steps into a workflow with the same inputs
// and outputs, since actionlint does not read the steps of a composite action.
func actionAsWorkflow(t *testing.T, text string) string {
	action := readYAML[actionFile](t, "../action.yml")
	workflow := "on:\n  workflow_call:\n    inputs:\n"
	for name := range action.Inputs {
		workflow += "      " + name + ": {type: string}\n"
	}
	_, steps, found := strings.Cut(text, "\n  steps:\n")
	require.True(t, found)
	workflow += jobOfSteps(steps) + "\n    outputs:\n"
	for name, output := range action.Outputs {
		workflow += "      " + name + ": " + output.Value + "\n"
	}
	return workflow
}

func jobOfSteps(steps string) string {
	return "jobs:\n  job:\n    runs-on: ubuntu-latest\n    steps:" + strings.ReplaceAll("\n"+steps, "\n", "\n      ")
}

func TestActionPastesNothingIntoAShellLine(t *testing.T) {
	steps := readYAML[actionFile](t, "../action.yml").Runs.Steps
	require.NotEmpty(t, steps)
	for _, step := range steps {
		assert.NotContains(t, step.Run, "${{")
	}
}

// Without this setting GitHub leaves out the quarantine's dotfiles.
func TestUploadsKeepDotfiles(t *testing.T) {
	example := readYAML[struct {
		Jobs map[string]struct{ Steps []actionStep }
	}](t, "../docs/examples/github-batch.yml")
	for _, steps := range [][]actionStep{readYAML[actionFile](t, "../action.yml").Runs.Steps, example.Jobs["work"].Steps} {
		upload := steps[len(steps)-1]
		require.Contains(t, upload.Uses, "upload-artifact")
		assert.Equal(t, "true", upload.With["include-hidden-files"])
	}
}
