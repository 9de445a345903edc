package ownimage

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/policy"
)

type workdir struct {
	*testing.T
	dir string
}

// newWorkdir takes names and contents in turn.
func newWorkdir(t *testing.T, files ...string) workdir {
	w := workdir{t, t.TempDir()}
	for i := 0; i < len(files); i += 2 {
		w.write(files[i], files[i+1])
	}
	return w
}

// write makes a link of a content that starts with "->".
func (w workdir) write(name, content string) {
	path := filepath.Join(w.dir, name)
	require.NoError(w, os.MkdirAll(filepath.Dir(path), 0o700))
	if target, isLink := strings.CutPrefix(content, "->"); isLink {
		require.NoError(w, os.Symlink(target, path))
	} else {
		require.NoError(w, os.WriteFile(path, []byte(content), 0o600))
	}
}

func (w workdir) try(kind, name string) (*Image, error) {
	hidden := func() (map[string]bool, error) { return map[string]bool{".env": true, "src/keys": true}, nil }
	return Read(kind+":"+filepath.Join(w.dir, name), w.dir, hidden)
}

func (w workdir) read(kind, name string) *Image {
	image, err := w.try(kind, name)
	require.NoError(w, err)
	return image
}

func (w workdir) sent(image *Image) (names []string) {
	var context bytes.Buffer
	require.NoError(w, image.Build.Context(&context))
	for archive := tar.NewReader(&context); ; {
		header, err := archive.Next()
		if err != nil {
			return names[:len(names)-2]
		}
		names = append(names, header.Name)
	}
}

func TestSourcesOfADockerfile(t *testing.T) {
	for dockerfile, want := range map[string]string{
		"FROM a\nRUN echo COPY a b\n# COPY c d\n":                            "",
		"copy --chown=1 ./b /a* \\\n # note\n\n ../c/ /to\nADD http://x/y /": "a* b c",
		`COPY ["a b", "/to"]`:                         "a b",
		"COPY --from=build /a /b\nCOPY <<EOF /c\nEOF": "",
		"COPY $DIR/a /":                               ".",
		"COPY / /":                                    ".",
		"RUN --mount=type=cache,target=/c --mount=source=go.mod,target=x go": "go.mod",
		"RUN --mount=type=bind,target=. make":                                ".",
		"# escape=`\nCOPY a `\n b":                                           ".",
	} {
		assert.Equal(t, want, strings.Join(sourcesOf(dockerfile), " "), dockerfile)
	}
}

func TestSourcesStayInTheContext(t *testing.T) {
	words := rapid.SampledFrom([]string{"COPY ", "RUN ", "--mount=src=", "..", "/", "a", " ", "\\\n", "\n", "[", `"`, "]", ",", "#"})
	rapid.Check(t, func(t *rapid.T) {
		for _, source := range sourcesOf(strings.Join(rapid.SliceOf(words).Draw(t, "words"), "")) {
			assert.True(t, filepath.IsLocal(source), source)
		}
	})
}

func TestOnlyAnInputChangesTheImage(t *testing.T) {
	w := newWorkdir(t, "Dockerfile", "\ufeffFROM a\r\nCOPY src *.lock /\r\n", ".dockerignore", "src/tmp\n!src/tmp/kept\n",
		"a.lock", "1", "other", "1", "src/a", "1", "src/keys/id", "1", "src/.git/config", "1", "src/tmp/x", "1", "src/tmp/kept", "1")
	first := w.read("dockerfile", "Dockerfile")
	assert.Equal(t, []string{"a.lock", "src", "src/a", "src/tmp/kept"}, w.sent(first))
	assert.Equal(t, []string{"new.lock", "src/new", ".dockerignore"},
		first.Inputs([]string{"new.lock", "other", "src/new", "src/tmp/x", ".dockerignore"}))

	w.write("other", "2")
	w.write("src/tmp/x", "2")
	w.write("Dockerfile", "FROM a\nCOPY src *.lock /\n")
	require.NoError(t, os.Chtimes(filepath.Join(w.dir, "a.lock"), time.Unix(1, 0), time.Unix(1, 0)))
	assert.Equal(t, first.Ref, w.read("dockerfile", "Dockerfile").Ref)

	w.write("src/a", "2")
	assert.NotEqual(t, first.Ref, w.read("dockerfile", "Dockerfile").Ref)
	assert.ErrorContains(t, first.Build.Context(io.Discard), "changed meanwhile")
}

func TestTheContextOfADockerfile(t *testing.T) {
	w := newWorkdir(t, "top", "", ".env", "", "ci/beside", "", "link", "->top",
		"ci/A", "COPY beside /", "ci/B", "COPY top /", "C", "COPY link /")
	assert.Equal(t, []string{"beside"}, w.sent(w.read("dockerfile", "ci/A")))
	assert.Equal(t, []string{"top"}, w.sent(w.read("dockerfile", "ci/B")))
	linked := w.sent(w.read("dockerfile", "C"))
	assert.Contains(t, linked, "top")
	assert.NotContains(t, linked, ".env")
}

func TestADevContainerCountsOnlyInPart(t *testing.T) {
	t.Setenv("MINE", "the host's")
	w := newWorkdir(t, "a", "", ".devcontainer/Dockerfile", "COPY a /", ".devcontainer/devcontainer.json", `{
		// A comment, and a last comma.
		"build": {"dockerfile": "Dockerfile", "context": "..", "target": "dev", "options": ["--network=host"],
			"args": {"A": "${localEnv:MINE}", "B": "${localEnv:MINE:usual}", "C": ""}},
		"containerEnv": {"D": "${localEnv:MINE}", "E": "${containerWorkspaceFolder}/bin"},
		"initializeCommand": "true", "privileged": true, "features": {"node": {}},
	} // the end`)
	image := w.read("devcontainer", ".devcontainer/devcontainer.json")
	assert.Equal(t, []string{"--target=dev", "--build-arg=B=usual", "--build-arg=C="}, image.Build.Flags[1:])
	assert.Equal(t, []string{"E=/workspace/bin"}, image.Env)
	assert.Equal(t, []string{"a"}, w.sent(image))
	require.Len(t, image.Warnings, 2)
	assert.Contains(t, image.Warnings[0], "devcontainer build")
	assert.Contains(t, image.Warnings[1], "features, initializeCommand, privileged, build.options, containerEnv.D, build.args.A")
}

func TestRefusals(t *testing.T) {
	outside := newWorkdir(t, "file", "FROM a").dir
	for content, want := range map[string]string{
		`{"dockerComposeFile": "compose.yml"}`: "docker compose build",
		`{"image": "rootfs:/somewhere"}`:       "is no image",
		`{"image": "${localEnv:IMAGE}"}`:       "is no image",
		`{}`:                                   "is no image",
		`{"image": `:                           "no devcontainer.json",
		`{"build": {"dockerfile": "D", "context": ".."}}`:   "leads out of the workdir",
		`{"build": {"dockerfile": "D", "context": "out"}}`:  "leads out of the workdir",
		`{"build": {"dockerfile": "out/file"}}`:             "leads out of the workdir",
		`{"build": {"dockerfile": ".env"}}`:                 "is hidden",
		`{"build": {"dockerfile": "D", "context": ".git"}}`: "is hidden",
		`{"build": {"dockerfile": "missing"}}`:              "no such file",
		"->out/file":                                        "leads out of the workdir",
	} {
		w := newWorkdir(t, "D", "FROM a", ".env", "", ".git/config", "", "out", "->"+outside, "dev.json", content)
		_, err := w.try("devcontainer", "dev.json")
		assert.ErrorContains(t, err, want, content)
		assert.IsType(t, &policy.Error{}, err)
	}
}
