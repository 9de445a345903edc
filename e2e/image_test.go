package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	imagetar "github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// tinyRoot makes a root filesystem from the static busybox, with a file /mark.
func (u *user) tinyRoot(mark string) string {
	root := u.t.TempDir()
	require.NoError(u.t, os.Chmod(root, 0o755))
	u.write(root+"/mark", mark)
	u.host("install", "-D", "/bin/busybox", root+"/bin/busybox")
	for _, applet := range []string{"sh", "cat", "id", "ls", "touch", "rm", "sleep", "true"} {
		require.NoError(u.t, os.Symlink("busybox", root+"/bin/"+applet))
	}
	return root
}

func (u *user) tarOf(dir string) string {
	path := filepath.Join(u.t.TempDir(), "root.tar")
	u.host("tar", "-C", dir, "-cf", path, ".")
	return path
}

// imageOf makes an image with a layer for each directory.
func (u *user) imageOf(config v1.Config, dirs ...string) v1.Image {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	require.NoError(u.t, err)
	for _, dir := range dirs {
		layer, err := imagetar.LayerFromFile(u.tarOf(dir))
		require.NoError(u.t, err)
		image, err = mutate.AppendLayers(image, layer)
		require.NoError(u.t, err)
	}
	return image
}

// ownCache keeps a test's images out of the shared cache. It shares the
// guest, and the other kinds that are named.
func (u *user) ownCache(shared ...string) {
	own := u.t.TempDir()
	require.NoError(u.t, os.Mkdir(own+"/sandboxrun", 0o700))
	for _, kind := range append(shared, "guest") {
		require.NoError(u.t, os.Symlink(cache+"/sandboxrun/"+kind, own+"/sandboxrun/"+kind))
	}
	u.Env = append(u.Env, "XDG_CACHE_HOME="+own)
}

// kinds runs "image list" or "image prune", and returns the names by their kind.
func (u *user) kinds(args ...string) map[string][]string {
	u.t.Helper()
	var listing struct{ Items []images.Item }
	run := u.run(slices.Concat([]string{"image"}, args, []string{"--json"})...).exits(0)
	require.NoError(u.t, json.Unmarshal([]byte(run.Stdout), &listing))
	names := map[string][]string{}
	for _, item := range listing.Items {
		assert.Positive(u.t, item.Size)
		names[item.Kind] = append(names[item.Kind], item.Names...)
	}
	return names
}

func TestRootfsAsDirectoryOrTar(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.ownCache()
		root := u.tinyRoot("one")
		assert.Equal(t, "one", u.sh("cat /mark; ! touch /mark", "--image", "rootfs:"+root).exits(0).Stdout)
		assert.NoDirExists(t, root+"/workspace", "the user's directory must stay as it was")

		u.write(root+"/mark", "changed")
		archive := u.tarOf(root)
		u.host("gzip", archive)
		for _, path := range []string{root, archive + ".gz"} {
			assert.Equal(t, "changed", u.sh("cat /mark", "--image", "rootfs:"+path).exits(0).Stdout)
		}

		for path, cause := range map[string]string{
			root + "/none": "no such file", u.write("notes.txt", strings.Repeat("text\n", 500)): "tar",
		} {
			refused := u.sh("touch ran", "--image", "rootfs:"+path).ends(record.Refused)
			assert.Contains(t, refused.Stderr, cause)
			assert.NoFileExists(t, u.path("ran"))
		}
	})
}

func TestPullFromARegistry(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.ownCache()
		var requests atomic.Int32
		store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			if user, password, _ := r.BasicAuth(); user != "me" || password != "fake" {
				w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			store.ServeHTTP(w, r)
		}))
		defer server.Close()
		host := server.Listener.Addr().String()
		ref := host + "/" + strings.ToLower(filepath.Base(filepath.Dir(u.Dir))) + ":1"
		tag, err := name.NewTag(ref)
		require.NoError(t, err)
		push := func(image v1.Image) {
			require.NoError(t, remote.Write(tag, image, remote.WithAuth(&authn.Basic{Username: "me", Password: "fake"})))
		}

		// None of the image's settings but its PATH may reach the sandbox.
		config := v1.Config{
			Entrypoint: []string{"/bin/touch", "/workspace/entered"}, User: "0", WorkingDir: "/bin",
			Volumes: map[string]struct{}{"/data": {}}, Env: []string{"PATH=/bin", "FLAVOUR=plain", "HOME=/root"},
			Healthcheck: &v1.HealthConfig{Test: []string{"CMD", "/bin/touch", "/workspace/entered"}, Interval: 1e6},
		}
		lower, upper := u.tinyRoot("one"), t.TempDir()
		u.write(lower+"/gone", "")
		u.write(upper+"/.wh.gone", "")
		require.NoError(t, os.Chmod(upper, 0o755))
		push(u.imageOf(config, lower, upper))

		assert.Contains(t, u.sh("true", "--image", ref).ends(record.Refused).Stderr, "docker login")
		u.write(u.Home+"/.docker/config.json", `{"auths": {"`+host+`": {"username": "me", "password": "fake"}}}`)
		assert.Contains(t, u.sh("true", "--image", ref+"0").ends(record.Refused).Stderr, "check the")

		const look = `[ ! -e /gone ] && [ "$(id -u)" != 0 ] && ! touch /data/x && echo $(cat /mark) $FLAVOUR $PATH $HOME $PWD`
		first := u.sh(look, "--image", ref).exits(0)
		assert.Equal(t, "one plain /bin /home/sandbox /workspace\n", first.Stdout)
		assert.Contains(t, first.Stderr, "pulling "+ref)
		assert.NoFileExists(t, u.path("entered"))

		push(u.imageOf(v1.Config{}, u.tinyRoot("two")))
		requests.Store(0)
		assert.Equal(t, "one", u.sh("cat /mark", "--image", ref).exits(0).Stdout)
		assert.Zero(t, requests.Load(), "a cached tag is not looked up")
		u.run("image", "pull", "--engine", u.Engine, ref).exits(0)
		assert.Equal(t, "two", u.sh("cat /mark", "--image", ref).exits(0).Stdout)
	})
}

func TestImageThatCannotRunTheCLI(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	model := u.model(scripted.Say("Done."))
	root := u.tinyRoot("")
	u.ownCache("agent")
	assert.Contains(t, u.run("run", "--image", "rootfs:"+root, "Do it.").ends(record.Refused).Stderr, "lacks bash")
	assert.Empty(t, model.Requests())
}

func TestImportListAndPrune(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.Engine = "oci"
	u.ownCache()
	// With no daemon, the commands fall to the oci engine.
	u.Env = append(u.Env, "DOCKER_HOST=unix://"+u.Home+"/none.sock")
	assert.Contains(t, u.run("image", "list").exits(0).Stderr, "nothing is cached")
	assert.Contains(t, u.run("image", "list", "--engine", "docker").exits(125).Stderr, "no Docker daemon answers")

	// The registry is never asked, and if it were, it would be ours.
	absent := httptest.NewServer(http.NotFoundHandler())
	defer absent.Close()
	busy, idle := absent.Listener.Addr().String()+"/busy:1", absent.Listener.Addr().String()+"/idle:1"
	saved := map[name.Reference]v1.Image{}
	for _, ref := range []string{busy, idle} {
		tag, err := name.NewTag(ref)
		require.NoError(t, err)
		saved[tag] = u.imageOf(v1.Config{}, u.tinyRoot(ref))
	}
	var archive bytes.Buffer
	require.NoError(t, imagetar.MultiRefWrite(saved, &archive))
	imported := u.run("image", "import", u.write(u.Home+"/saved.tar", archive.String())).exits(0)
	assert.ElementsMatch(t, []string{busy, idle}, strings.Fields(imported.Stdout))
	assert.Contains(t, u.run("image", "import", u.write(u.Home+"/notes", "text")).exits(125).Stderr, "docker save")

	running := u.command("exec", "--image", busy, "--", "sh", "-c", "echo up; read go; cat /mark")
	running.Cmd.Stdin = nil
	resume, err := running.Cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, running.Cmd.Start())
	running.await("up")
	assert.Regexp(t, `(?m)^rootfs +[0-9a-f]{12} +[\d.]+MiB .* `+idle+`$`, u.run("image", "list").exits(0).Stdout)
	assert.Equal(t, map[string][]string{"rootfs": {idle}}, u.kinds("prune", "--all"))
	require.NoError(t, resume.Close())
	assert.Equal(t, "up\n"+busy, running.wait().exits(0).Stdout)

	assert.Equal(t, map[string][]string{"rootfs": {busy}, "derived": {busy}}, u.kinds("prune"))
	assert.Empty(t, u.kinds("list"))
}

func TestImageUsage(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	for args, cause := range map[string]string{
		"bulid":                           "unknown command",
		"build --tag mine":                "give both",
		"build --engine oci --base other": "needs Docker",
		"list --engine lxc":               "use docker, oci or kubernetes",
		"pull rootfs:here":                "no registry",
	} {
		assert.Contains(t, u.run(strings.Fields("image "+args)...).exits(2).Stderr, cause)
	}
	assert.Equal(t, images.Default+"\n", u.run("image", "build", "--engine", u.Engine).exits(0).Stdout)
}

// runtimePath is that of the OCI runtime under test.
func runtimePath(t testing.TB) string {
	path, err := exec.LookPath(cmp.Or(ociRuntime, "runc"))
	if err != nil {
		path, err = exec.LookPath("/usr/sbin/runc")
	}
	require.NoError(t, err)
	return path
}
