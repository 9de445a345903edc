package tarball_test

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

func TestFattenUndoesThinOrFails(t *testing.T) {
	require.NoError(t, flag.Set("rapid.seed", "1"))
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(parent, "")
		require.NoError(t, err)
		require.NoError(t, os.Symlink("nowhere", filepath.Join(dir, "link")))
		held := map[string]string{}
		for i, content := range rapid.SliceOfN(rapid.SliceOf(rapid.Byte()), 0, 5).Draw(t, "files") {
			name := fmt.Sprint(i, strings.Repeat("\xff é", rapid.IntRange(0, 40).Draw(t, "length")))
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o640))
			if rapid.Bool().Draw(t, "held") {
				held[name] = name
			}
		}
		root, err := os.OpenRoot(dir)
		require.NoError(t, err)
		defer root.Close()
		var whole, thin, fat bytes.Buffer
		require.NoError(t, tarball.Pack(&whole, root, nil))
		require.NoError(t, tarball.Thin(&thin, bytes.NewReader(whole.Bytes()), func(h *tar.Header) string { return held[h.Name] }))

		stream := bufio.NewReader(strings.NewReader(thin.String() + "next"))
		require.NoError(t, tarball.Fatten(&fat, stream, root))
		require.Equal(t, whole.Bytes(), fat.Bytes())
		rest, _ := io.ReadAll(stream)
		require.Equal(t, "next", string(rest))

		// A stream that is cut must never look like an archive with fewer files.
		cut := bufio.NewReader(bytes.NewReader(thin.Bytes()[:rapid.IntRange(0, thin.Len()-1).Draw(t, "cut")]))
		archive := tarball.Stream(func(w io.Writer) error { return tarball.Fatten(w, cut, root) })
		defer archive.Close()
		require.Error(t, tarball.Each(archive, func(*tar.Header, io.Reader) error { return nil }))
	})
}

func TestOnlyWhatDiffersIsSent(t *testing.T) {
	bulk := make([]byte, 1<<20)
	_, _ = rand.Read(bulk)
	open := func(files map[string]string) *os.Root {
		root, err := os.OpenRoot(t.TempDir())
		require.NoError(t, err)
		t.Cleanup(func() { root.Close() })
		for name, content := range files {
			require.NoError(t, root.WriteFile(name, []byte(content), 0o600))
		}
		return root
	}
	here := open(map[string]string{"bulk": string(bulk), "a": "1", "b": "2", "gone": "3", "hidden": "4"})
	there := open(map[string]string{"bulk": string(bulk), "a": "2", "b": "1", "new": "3", "hidden": ""})
	var sums, thin, whole, fat bytes.Buffer
	require.NoError(t, tarball.Sums(&sums, here, func(name string) bool { return name == "hidden" }))
	require.Equal(t, 4*sha256.Size, sums.Len())
	require.NoError(t, tarball.PackThin(&thin, there, sums.Bytes()))
	require.Less(t, thin.Len(), 2000)
	require.NoError(t, tarball.Fatten(&fat, bufio.NewReader(&thin), here))
	require.NoError(t, tarball.Pack(&whole, there, nil))
	require.True(t, bytes.Equal(whole.Bytes(), fat.Bytes()))
}

func TestFattenTakesNothingFromOutside(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/secret", []byte("x"), 0o600))
	require.NoError(t, os.Mkdir(dir+"/held", 0o700))
	require.NoError(t, os.Symlink("../secret", dir+"/held/link"))
	held, err := os.OpenRoot(dir + "/held")
	require.NoError(t, err)
	defer held.Close()
	for _, name := range []string{"../secret", dir + "/secret", "link", "."} {
		var whole, thin bytes.Buffer
		out := tar.NewWriter(&whole)
		require.NoError(t, out.WriteHeader(&tar.Header{Name: "a"}))
		require.NoError(t, out.Close())
		require.NoError(t, tarball.Thin(&thin, &whole, func(*tar.Header) string { return name }))
		require.Error(t, tarball.Fatten(io.Discard, bufio.NewReader(&thin), held), name)
	}
}
