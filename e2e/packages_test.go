package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// condaMirror serves conda-forge on loopback, with one package that is new to the cache.
type condaMirror struct {
	*httptest.Server
	name      string
	downloads atomic.Int32
	// hang, if set, gets a value when a download begins, which then never ends.
	hang atomic.Pointer[chan bool]
}

// newCondaMirror names the mirror in the user's condarc. files are the package's, with placeholder for its prefix.
func newCondaMirror(u *user, files map[string]string) *condaMirror {
	const placeholder = "/opt/anaconda1anaconda2anaconda3"
	m := &condaMirror{name: "tool-" + disk.Nonce()}
	file := m.name + "-1.2.3-0.tar.bz2"
	about := fmt.Sprintf(`"name": %q, "version": "1.2.3", "build": "0", "build_number": 0, "depends": []`, m.name)

	var archive bytes.Buffer
	out := tar.NewWriter(&archive) // micromamba takes it uncompressed too.
	add := func(name, content string) {
		require.NoError(u.t, out.WriteHeader(&tar.Header{Name: name, Mode: 0o700, Size: int64(len(content))}))
		_, err := out.Write([]byte(content))
		require.NoError(u.t, err)
	}
	var paths []map[string]string
	for name, content := range files {
		name = strings.ReplaceAll(name, "NAME", m.name)
		add(name, strings.ReplaceAll(content, "placeholder", placeholder))
		paths = append(paths, map[string]string{
			"_path": name, "path_type": "hardlink", "file_mode": "text", "prefix_placeholder": placeholder,
		})
	}
	listed, err := json.Marshal(paths)
	require.NoError(u.t, err)
	listed = bytes.ReplaceAll(listed, []byte(`"_path"`), []byte(`"sha256": "", "size_in_bytes": 0, "_path"`))
	add("info/paths.json", fmt.Sprintf(`{"paths_version": 1, "paths": %s}`, listed))
	add("info/index.json", "{"+about+"}")
	require.NoError(u.t, out.Close())

	m.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/conda-forge/noarch/repodata.json":
			fmt.Fprintf(w, `{"packages": {%q: {%s, "subdir": "noarch", "size": %d, "sha256": "%x"}}}`,
				file, about, archive.Len(), sha256.Sum256(archive.Bytes()))
		case "/conda-forge/linux-64/repodata.json", "/conda-forge/linux-aarch64/repodata.json":
			fmt.Fprint(w, `{"packages": {}}`)
		case "/conda-forge/noarch/" + file:
			if hang := m.hang.Swap(nil); hang != nil {
				*hang <- true
				<-r.Context().Done()
				return
			}
			m.downloads.Add(1)
			_, _ = w.Write(archive.Bytes())
		default:
			assert.Contains(u.t, r.URL.Path, "/conda-forge/", "no other channel is asked")
			http.NotFound(w, r)
		}
	}))
	u.t.Cleanup(m.Close)
	address := strings.Replace(m.URL, "//", "//me:mirror-login@", 1)
	u.write(filepath.Join(u.Home, ".condarc"),
		"channel_alias: "+address+"\nchannels: [other]\nalways_softlink: true\nremote_max_retries: 0\n")
	return m
}

func TestPackagesAreALayerThatIsMadeOnce(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		onHost := filepath.Join(u.Home, "ran-on-the-host")
		mirror := newCondaMirror(u, map[string]string{
			"bin/git":                     "#!/bin/sh\necho git of placeholder",
			"bin/.NAME-post-link.sh":      "touch " + onHost,
			"etc/conda/env_vars.d/a.json": `{"DECLARED": "yes"}`,
			"etc/conda/activate.d/a.sh": "touch " + onHost + "; ls /workspace\n" +
				`export TOOL_HOME="$CONDA_PREFIX/tool$(ls /workspace)$MINE" PATH="$CONDA_PREFIX/more:$PATH" LD_PRELOAD=x.so`,
		})
		u.write("users-file", "")
		policy := u.policy("packages: [" + strings.ToUpper(mirror.name) +
			"=1.2]\nenv: {set: {MINE: x, PATH: '/workspace/bin:/usr/bin:/bin'}}")
		const script = `git; echo $DECLARED $TOOL_HOME $PATH; touch /conda-forge/x 2>&1; grep -rl mirror-login /conda-forge; true`
		const want = "git of /conda-forge\nyes /conda-forge/tool /workspace/bin:/conda-forge/more:/conda-forge/bin:/usr/bin:/bin\n" +
			"touch: cannot touch '/conda-forge/x': Read-only file system\n"

		first := u.start("exec", policy, "--", "sh", "-c", script)
		second := u.start("exec", policy, "--", "sh", "-c", script)
		assert.Equal(t, want, first.wait().exits(0).Stdout)
		assert.Equal(t, want, second.wait().exits(0).Stdout)
		assert.Equal(t, 1, strings.Count(first.Stderr+second.Stderr, "installing 1 packages"))
		assert.Contains(t, first.Stderr+second.Stderr, "the install script of")
		assert.EqualValues(t, 1, mirror.downloads.Load())
		assert.NoFileExists(t, onHost)

		mirror.Close()
		broken := u.write(filepath.Join(u.Home, "bin", "micromamba"), "#!/bin/sh\nexit 1")
		require.NoError(t, os.Chmod(broken, 0o755))
		u.Env = append(u.Env, "PATH="+filepath.Dir(broken)+":"+os.Getenv("PATH"))
		cached := u.sh(script, policy).exits(0)
		assert.Equal(t, want, cached.Stdout)
		assert.NotContains(t, cached.Stderr, "packages")
		packages := cached.result().Packages
		require.Len(t, packages, 1)
		assert.Equal(t, mirror.name+" 1.2.3 0", packages[0].Name+" "+packages[0].Version+" "+packages[0].Build)
	})
}

func TestPackagesThatCannotBeHad(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	mirror := newCondaMirror(u, map[string]string{"bin/tool": "#!/bin/sh\necho whole"})
	assert.Contains(t, u.sh("true", "--package", "nodjs").exits(2).Stderr, "nodjs =* * does not exist")
	assert.Contains(t, u.sh("true", "--package", mirror.name+"=9").exits(2).Stderr, "=9 * does not exist")
	assert.Contains(t, u.sh("true", "--package", "other::tool").exits(2).Stderr, "write NAME or NAME=VERSION")

	begun := make(chan bool, 1)
	mirror.hang.Store(&begun)
	killed := u.start("exec", "--package", mirror.name, "--", "tool").await("installing")
	require.Eventually(t, func() bool { return len(begun) > 0 }, deadline, 10*time.Millisecond)
	killed.signal(syscall.SIGKILL).wait()
	// The later flag takes the earlier one's place.
	assert.Equal(t, "whole\n", u.sh("tool", "--package", mirror.name+"=9", "--package", mirror.name).exits(0).Stdout)

	gone := newCondaMirror(u, nil)
	gone.Close()
	assert.Contains(t, u.sh("true", "--package", gone.name).exits(125).Stderr, "~/.condarc", "an outage is no mistake of the user's")
}
