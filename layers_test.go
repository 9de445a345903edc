package sandboxrun_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/sandboxrun/sandboxrun"

// layers names each package, without "internal/", or the tree that it lies in.
// A package may import from its own layer and from those before it.
var layers = []string{
	"internal text disk",
	"rules policy seccomp",
	"wall guest verify",
	"record workspace egress gateway images",
	"sandbox",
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
	tree, _, _ := strings.Cut(name, "/")
	for _, candidate := range []string{name, tree} {
		if i := slices.IndexFunc(layers, func(l string) bool { return slices.Contains(strings.Fields(l), candidate) }); i >= 0 {
			return i
		}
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
		"", "/cmd/sandboxrun", "/e2e", "/images", "/policy", "/sandbox", "/sandbox/docker", "/sandbox/oci", "/seccomp", "/verify",
	})
}
