package images

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMicromambaMustMatchItsHash(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) }))
	defer server.Close()
	want := fmt.Sprintf("%x", sha256.Sum256([]byte("/real")))

	_, err := fetchMicromamba(t.Context(), server.URL+"/forged", want, nil)
	require.ErrorContains(t, err, "not the pinned")
	path, err := fetchMicromamba(t.Context(), server.URL+"/real", want, nil)
	require.NoError(t, err)
	program, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "/real", string(program))
}

func TestPruneGoesByTheLastUse(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	open := func(name string) *Packages {
		record := nameRecord{Name: name, Digest: v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sha256.Sum256([]byte(name)))}}
		p, err := record.openPackages(t.Context(), nil, func(dir string) error {
			return writeJSON(filepath.Join(dir, layerFile), Packages{})
		})
		require.NoError(t, err)
		require.NoError(t, source{key: name}.remember(record))
		return p
	}
	for _, name := range []string{"old", "used again", "in use"} {
		p := open(name)
		require.NoError(t, os.Chtimes(p.entry.makeLock(), time.Time{}, time.Now().AddDate(0, 0, -8)))
		if name == "in use" {
			defer p.Close()
		} else {
			require.NoError(t, p.Close())
		}
	}
	require.NoError(t, open("used again").Close())
	names := func(items []Item, err error) (all []string) {
		require.NoError(t, err)
		for _, item := range items {
			all = append(all, item.Names...)
		}
		return all
	}

	const week = 7 * 24 * time.Hour
	assert.Equal(t, []string{"old"}, names(PruneSelected(Selection{OlderThan: week, DryRun: true})))
	assert.Len(t, names(List()), 3)
	assert.Equal(t, []string{"old"}, names(PruneSelected(Selection{OlderThan: week})))
	assert.Equal(t, []string{"used again"}, names(Prune(false)))
	assert.Equal(t, []string{"in use"}, names(List()))
}

func TestGoWithoutACompilerDoesWithoutCgo(t *testing.T) {
	prefix := fstest.MapFS{"bin/go": {}, "etc/conda/env_vars.d/go.json": {Data: []byte(`{"GOTOOLCHAIN": "local"}`)}}
	env, err := declaredVariables(prefix)
	require.NoError(t, err)
	assert.Equal(t, []string{"CGO_ENABLED=0", "GOTOOLCHAIN=local"}, env)

	prefix["bin/x86_64-conda-linux-gnu-cc"] = &fstest.MapFile{}
	env, err = declaredVariables(prefix)
	require.NoError(t, err)
	assert.Equal(t, []string{"GOTOOLCHAIN=local"}, env)
}
