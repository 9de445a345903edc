package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/sandboxrun/sandboxrun/internal/text"
)

// actionFile is action.yml.
type actionFile struct {
	Inputs  map[string]struct{ Default string }
	Outputs map[string]struct{ Value string }
	Runs    struct{ Steps []actionStep }
}

type actionStep struct {
	ID, If, Run, Uses string
	Env, With         map[string]string
}

func readYAML[T any](t testing.TB, path string) (value T) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(data, &value))
	return value
}

// actionJob does with action.yml what GitHub's runner does, for the few
// expressions that the file uses. Any other expression fails the test.
type actionJob struct {
	*user
	// During, if set, is called while the main step runs.
	During func(*invocation)

	// Code is that of the first step that failed.
	Code         int
	Log, Summary string
	Outputs      map[string]string
	// Uploaded holds the inputs of upload-artifact, if that step was due.
	Uploaded map[string]string

	values map[string]string
}

var actionExpression = regexp.MustCompile(`\$\{\{ (.*?) \}\}`)

func (j *actionJob) use(with map[string]string) *actionJob {
	j.t.Helper()
	action := readYAML[actionFile](j.t, "../action.yml")
	j.values, j.Outputs = map[string]string{}, map[string]string{}
	for name, input := range action.Inputs {
		j.values["inputs."+name] = input.Default
	}
	j.values["inputs.binary"] = program
	for name, value := range with {
		require.Contains(j.t, action.Inputs, name)
		j.values["inputs."+name] = value
	}
	for _, step := range action.Runs.Steps {
		switch {
		case !j.due(step.If), strings.HasPrefix(step.Uses, "actions/cache/"):
		case step.Uses != "":
			j.Uploaded = map[string]string{"name": j.expand(step.With["name"]), "path": j.expand(step.With["path"])}
		default:
			j.shell(step)
		}
	}
	for name, output := range action.Outputs {
		j.Outputs[name] = j.expand(output.Value)
	}
	return j
}

func (j *actionJob) value(name string) string {
	require.Regexp(j.t, `^(inputs|steps\.\w+\.outputs)\.[\w-]+$`, name)
	return j.values[name]
}

func (j *actionJob) expand(text string) string {
	return actionExpression.ReplaceAllStringFunc(text, func(e string) string { return j.value(strings.Trim(e, "${ }")) })
}

func (j *actionJob) due(condition string) bool {
	if condition == "" {
		return j.Code == 0
	}
	terms := strings.Split(condition, " && ")
	require.Equal(j.t, "always()", terms[0])
	return !slices.ContainsFunc(terms[1:], func(term string) bool {
		name, literal, _ := strings.Cut(term, " != ")
		return j.value(name) == strings.Trim(literal, "'")
	})
}

func (j *actionJob) shell(step actionStep) {
	checkout, err := filepath.Abs("..")
	require.NoError(j.t, err)
	temp := j.t.TempDir()
	outputs, summary := j.write(filepath.Join(temp, "output"), ""), j.write(filepath.Join(temp, "summary"), "")
	env := []string{
		"GITHUB_ACTION_PATH=" + checkout, "RUNNER_TEMP=" + temp, "GITHUB_OUTPUT=" + outputs, "GITHUB_STEP_SUMMARY=" + summary,
	}
	for name, value := range step.Env {
		env = append(env, name+"="+j.expand(value))
	}
	i := j.ciScript(j.expand(step.Run), env...)
	if step.ID == "run" && j.During != nil {
		j.During(i)
	}
	if i.wait(); j.Code == 0 {
		j.Code = i.Code
	}
	j.Log += i.Stdout + i.Stderr
	j.Summary += j.read(summary)
	for line := range strings.Lines(j.read(outputs)) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		j.values["steps."+step.ID+".outputs."+name] = value
	}
}

// ciScript starts a script in the workdir as CI systems do: from a file, with no stdin.
func (u *user) ciScript(script string, env ...string) *invocation {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 5*deadline) // a step may compile the program
	u.t.Cleanup(cancel)
	i := &invocation{t: u.t, stdout: text.NewHead(1 << 20), stderr: text.NewHead(1 << 20)}
	file := u.write(filepath.Join(u.t.TempDir(), "step"), script)
	i.Cmd = exec.CommandContext(ctx, "bash", "--noprofile", "--norc", "-eo", "pipefail", file)
	i.Cmd.Dir, i.Cmd.Env, i.Cmd.WaitDelay = u.Dir, slices.Concat(u.Env, []string{"CI=true"}, env), time.Second
	i.Cmd.Stdout, i.Cmd.Stderr = i.stdout, i.stderr
	require.NoError(u.t, i.Cmd.Start())
	return i
}
