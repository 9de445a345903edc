//go:build slow || recipes

package e2e

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func indexHost(server *httptest.Server) string {
	return strings.Replace(server.URL, "http://127.0.0.1", "localhost", 1)
}

func serveIndex(t *testing.T, files fs.FS) *httptest.Server {
	server := httptest.NewServer(http.FileServerFS(files))
	t.Cleanup(server.Close)
	return server
}

func asFiles(contents map[string]string) fstest.MapFS {
	files := fstest.MapFS{}
	for name, content := range contents {
		files[name] = &fstest.MapFile{Data: []byte(content), Mode: 0o644}
	}
	return files
}

// buildBackend installs a project in place, by a wheel that only names its src.
const buildBackend = `import os, zipfile
def build_editable(directory, *_, **__):
    with zipfile.ZipFile(directory + "/app-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("app.pth", os.path.abspath("src"))
        wheel.writestr("app-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: app\nVersion: 1\nRequires-Dist: one\n")
        wheel.writestr("app-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("app-1.dist-info/RECORD", "")
    return "app-1-py3-none-any.whl"
`

func pythonIndex(t *testing.T) *httptest.Server {
	index := map[string]string{}
	for name, module := range map[string]string{"one": "ONE = 1", "expected": "ANSWER = 42", "backend": buildBackend} {
		var wheel bytes.Buffer
		archive := zip.NewWriter(&wheel)
		require.NoError(t, archive.AddFS(asFiles(map[string]string{
			name + ".py":                   module,
			name + "-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1\n",
			name + "-1.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			name + "-1.dist-info/RECORD":   "",
		})))
		require.NoError(t, archive.Close())
		file := name + "-1-py3-none-any.whl"
		index["files/"+file] = wheel.String()
		index["simple/"+name+"/index.html"] = fmt.Sprintf(`<!DOCTYPE html><a href="/files/%s#sha256=%x">%[1]s</a>`,
			file, sha256.Sum256(wheel.Bytes()))
	}
	return serveIndex(t, asFiles(index))
}
