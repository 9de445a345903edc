package tarball_test

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
)

// archive builds a tar from entries spelled "dir/", "file=text", "symlink->target"
// and "hardlink=>target".
func archive(t require.TestingT, entries ...string) *bytes.Buffer {
	var buffer bytes.Buffer
	out := tar.NewWriter(&buffer)
	for _, entry := range entries {
		header, text := &tar.Header{Name: entry, Typeflag: tar.TypeDir, Mode: 0o6755}, ""
		if name, target, ok := strings.Cut(entry, "->"); ok {
			header.Name, header.Typeflag, header.Linkname = name, tar.TypeSymlink, target
		} else if name, target, ok := strings.Cut(entry, "=>"); ok {
			header.Name, header.Typeflag, header.Linkname = name, tar.TypeLink, target
		} else if name, content, ok := strings.Cut(entry, "="); ok {
			header.Name, header.Typeflag, header.Size, text = name, tar.TypeReg, int64(len(content)), content
		}
		require.NoError(t, out.WriteHeader(header))
		_, err := out.Write([]byte(text))
		require.NoError(t, err)
	}
	require.NoError(t, out.Close())
	return &buffer
}

// tree lists a directory in archive's spelling.
func tree(t require.TestingT, dir string) []string {
	var entries []string
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		name := strings.TrimPrefix(path, dir+"/")
		assert.Zero(t, info.Mode()&(fs.ModeSetuid|fs.ModeSetgid), name)
		switch {
		case info.IsDir():
			entries = append(entries, name+"/")
		case info.Mode().IsRegular():
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			entries = append(entries, name+"="+string(data))
		default:
			target, err := os.Readlink(path)
			require.NoError(t, err)
			entries = append(entries, name+"->"+target)
		}
		return nil
	}))
	return entries
}

func newRoot(t *testing.T) *os.Root {
	t.Helper()
	root, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { root.Close() })
	return root
}

func TestRoundTrip(t *testing.T) {
	from, to := newRoot(t), newRoot(t)
	entries := []string{"d/", "d/caf\xe9=latin-1", "d/run=#!/bin/sh", "empty/", "out->/etc/passwd"}
	require.NoError(t, tarball.Unpack(archive(t, append(entries, "skipped/f=x")...), from, tarball.Options{}))
	require.NoError(t, syscall.Mkfifo(filepath.Join(from.Name(), "fifo"), 0o600))
	modified := time.Unix(1700000000, 123456789)
	require.NoError(t, from.Chtimes("d/run", modified, modified))

	var stream bytes.Buffer
	require.NoError(t, tarball.Pack(&stream, from, func(name string) bool { return name == "skipped" }))
	require.NoError(t, tarball.Unpack(&stream, to, tarball.Options{}))

	assert.Equal(t, entries, tree(t, to.Name()))
	info, err := to.Stat("d/run")
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o755), info.Mode())
	assert.True(t, modified.Equal(info.ModTime()))
}

func TestUnpackRefuses(t *testing.T) {
	for _, test := range []struct {
		entries string
		options tarball.Options
		want    string
	}{
		{"../f=x", tarball.Options{}, "climbs out"},
		{"a/../../f=x", tarball.Options{Layer: true}, "climbs out"},
		{"f=>../secret", tarball.Options{}, "climbs out"},
		{".git/ l->.git l/config=x", tarball.Options{}, `parent "l" is not a directory`},
		{"f=x f/g=x", tarball.Options{Layer: true}, `parent "f" is not a directory`},
		{"a->b b->a a/f=x", tarball.Options{Layer: true}, "loop"},
		{"d/.wh...=", tarball.Options{Layer: true}, "names no file"},
		{"a=123 b=456", tarball.Options{MaxBytes: 5}, "over 5 bytes"},
		{"a/b/c=", tarball.Options{MaxEntries: 2}, "over 2 entries"},
		{strings.Repeat("d/", 300), tarball.Options{}, "256 levels"},
	} {
		err := tarball.Unpack(archive(t, strings.Fields(test.entries)...), newRoot(t), test.options)
		assert.ErrorContains(t, err, test.want, test.entries)
	}
}

func TestUnpackTruncated(t *testing.T) {
	stream := archive(t, "f="+strings.Repeat("x", 2000))
	stream.Truncate(1000)
	assert.ErrorContains(t, tarball.Unpack(stream, newRoot(t), tarball.Options{}), "unexpected EOF")
}

func TestLayers(t *testing.T) {
	for name, test := range map[string]struct{ lower, upper, want string }{
		"whiteout":           {"d/f=1 g=2", ".wh.d=", "g=2"},
		"whiteout of own":    {"f=1", "f=2 .wh.f=", "f=2"},
		"opaque first":       {"d/old=1", "d/.wh..wh..opq= d/new=2", "d/ d/new=2"},
		"opaque last":        {"d/e/old=1", "d/e/new=2 d/.wh..wh..opq=", "d/ d/e/ d/e/new=2"},
		"file over dir":      {"d/f=1", "d=2", "d=2"},
		"dir over link":      {"t/ d->t", "d/ d/f=1", "d/ d/f=1 t/"},
		"file over link":     {"t=1 f->t", "f=2", "f=2 t=1"},
		"hard link is kept":  {"a=1 b=>a", "a=2", "a=2 b=1"},
		"absolute parent":    {"run/ var/run->/run", "var/run/f=1", "run/ run/f=1 var/ var/run->/run"},
		"parent climbs":      {"l->../../x", "l/f=1", "l->../../x x/ x/f=1"},
		"parent is the root": {"l->/", "l/f=1 /g=2", "f=1 g=2 l->/"},
	} {
		t.Run(name, func(t *testing.T) {
			root := newRoot(t)
			for _, layer := range []string{test.lower, test.upper} {
				stream := archive(t, strings.Fields(layer)...)
				require.NoError(t, tarball.Unpack(stream, root, tarball.Options{Layer: true}))
			}
			assert.Equal(t, strings.Fields(test.want), tree(t, root.Name()))
		})
	}
}

func TestNoArchiveReachesOutside(t *testing.T) {
	outer := t.TempDir()
	inner := filepath.Join(outer, "root")
	require.NoError(t, os.WriteFile(filepath.Join(outer, "secret"), []byte("outside"), 0o600))
	part := rapid.SampledFrom([]string{"a", "a", "b", "b", "..", "secret", ".wh.secret", ".wh..wh..opq", outer})
	name := rapid.Map(rapid.SliceOfN(part, 1, 3), func(parts []string) string { return strings.Join(parts, "/") })
	entry := rapid.Custom(func(t *rapid.T) string {
		kind := rapid.SampledFrom([]string{"=", "->", "->", "=>"}).Draw(t, "kind")
		return name.Draw(t, "name") + kind + name.Draw(t, "value")
	})

	rapid.Check(t, func(t *rapid.T) {
		require.NoError(t, os.Mkdir(inner, 0o700))
		defer os.RemoveAll(inner)
		root, err := os.OpenRoot(inner)
		require.NoError(t, err)
		defer root.Close()
		options := tarball.Options{Layer: rapid.Bool().Draw(t, "layer")}
		for _, entry := range rapid.SliceOfN(entry, 1, 12).Draw(t, "entries") {
			_ = tarball.Unpack(archive(t, entry), root, options) // Many are refused.
		}

		assert.NotContains(t, strings.Join(tree(t, inner), " "), "=outside")
		require.NoError(t, os.RemoveAll(inner))
		assert.Equal(t, []string{"secret=outside"}, tree(t, outer))
	})
}
