package sandboxrun_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/sandboxrun/sandboxrun"

// layers names each folder, without "internal/". It may import from its own layer and from those before it.
var layers = []string{
	"internal text disk",
	"rules policy seccomp",
	"wall guest verify",
	"record workspace egress gateway images",
	"sandbox cluster",
	"hooks claude",
	"run",
	"batch advise demo .",
	"cli cmd e2e",
}

func layerOf(t *testing.T, path string) int {
	name := strings.TrimPrefix(strings.TrimPrefix(path, module+"/"), "internal/")
	if path == module {
		name = "."
	}
	if name == "wall/walltest" {
		name = "sandbox" // the fake engine lies with the real ones, since it too is a sandbox.Engine
	}
	tree, _, _ := strings.Cut(name, "/")
	if i := slices.IndexFunc(layers, func(l string) bool { return slices.Contains(strings.Fields(l), tree) }); i >= 0 {
		return i
	}
	t.Errorf("%s is in no layer: add it to layers_test.go", path)
	return 0
}

func TestImportsRunOneWay(t *testing.T) {
	output, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	require.NoError(t, err)
	var public []string
	for line := range strings.Lines(string(output)) {
		fields := strings.Fields(line)
		path, layer := fields[0], layerOf(t, fields[0])
		if !strings.Contains(path, "/internal") {
			public = append(public, strings.TrimPrefix(path, module))
		}
		for _, imported := range fields[1:] {
			if strings.HasPrefix(imported, module) {
				assert.LessOrEqual(t, layerOf(t, imported), layer, "%s imports %s", path, imported)
			}
			assert.NotEqual(t, module+"/internal/wall/walltest", imported, "only tests may have the fake engine: %s", path)
			if strings.HasPrefix(imported, "github.com/docker/docker/") {
				assert.Equal(t, module+"/sandbox/docker", path, "only the engine may know the Docker client")
			}
		}
	}
	assert.ElementsMatch(t, public, []string{
		"", "/cmd/sandboxrun", "/e2e", "/images", "/policy", "/sandbox", "/sandbox/docker", "/sandbox/kubernetes", "/sandbox/oci",
		"/seccomp", "/verify",
	})
}

func TestTheArchitectureNamesEachFolder(t *testing.T) {
	page, err := os.ReadFile("docs/architecture.md")
	require.NoError(t, err)
	entries, err := os.ReadDir("internal")
	require.NoError(t, err)
	for _, entry := range entries {
		if entry.IsDir() {
			assert.Contains(t, string(page), "`"+entry.Name()+"`")
		}
	}
}

// docs/auditing.md rests on each of these having no other caller.
func TestProcessesStartInOnePlace(t *testing.T) {
	for call, want := range map[string][]string{
		`wire\.Spawn\b`: {
			"internal/wall/process.go", "internal/guest/pid1/spawn.go", "internal/wall/walltest/engine.go",
		},
		`wire\.Dial\(`:                    {"internal/wall/start.go"},
		`\.spawn\(`:                       {"internal/wall/prove.go", "internal/wall/proved.go"},
		`\bProved\{|new\((wall\.)?Proved`: {"internal/wall/start.go"},
		`\bwall\.Start\(`:                 {"sandbox/start.go"},
	} {
		grep := exec.Command("grep", "-rE", "--include=*.go", "--exclude=*_test.go", call, ".")
		output, err := grep.Output()
		require.NoError(t, err, call)
		var files []string
		for line := range strings.Lines(string(output)) {
			file, _, _ := strings.Cut(strings.TrimPrefix(line, "./"), ":")
			files = append(files, file)
		}
		assert.ElementsMatch(t, want, files, call)
	}
}
