package workspace

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	cachedProject = "put lock 1; put src/a old; put .gitignore deps; put deps/own" + commitAll
	cachedSetup   = "test ! -e deps; put deps/pkg/lib made; put deps/pkg/held; put .venv/.gitignore '*'; put .venv/bin/x; mkdir out"
)

// cached gives the options a Cache whose set-up runs on the host.
func (r *rig) cached(o Options) Options {
	r.policy.Setup.Cache = []string{"lock"}
	o.Cache = &Cache{Warn: func(warning string) { r.t.Error(warning) }}
	o.Cache.SetUp = func(ctx context.Context, base *Base) (string, error) {
		return "image", base.SetUp(func(base *Base) error {
			w, err := Prepare(ctx, Options{Base: base, Policy: r.policy})
			require.NoError(r.t, err)
			require.NoError(r.t, w.SaveHome(strings.NewReader("")))
			r.finish(w, cachedSetup)
			return nil
		})
	}
	r.t.Cleanup(o.Cache.Close)
	return o
}

// Without root, both rounds use plain copies.
func TestCopiesOfASnapshotGiveTheSamePatchWithAndWithoutAnOverlay(t *testing.T) {
	r := newRig(t, cachedProject, "Read(held)", "Edit(deps/new)")
	r.policy.Workdir.Copy = true
	base, err := NewBase(t.Context(), r.cached(r.options()))
	require.NoError(t, err)
	defer base.Close()
	for _, overlay := range []bool{false, true} {
		for _, from := range []*Base{nil, base} {
			o := r.cached(r.options())
			o.Overlay = overlay
			o.Base = from
			w, err := Prepare(t.Context(), o)
			require.NoError(t, err)
			assert.Equal(t, from == nil, o.Cache.Hit())
			assert.Contains(t, w.Mounts(), Mount{w.home.path("empty-file"), "/workspace/deps/pkg/held", Hidden, "Read(held)"})
			outcome := r.finish(w, "test ! -e deps/own; test -d out; grep made deps/pkg/lib; put deps/pkg/lib spoilt; "+
				"put deps/new; put .venv/y; rm .venv/bin/x; mv src moved")
			round := fmt.Sprint("overlay: ", overlay, ", base: ", from != nil)
			assert.Equal(t, []string{"moved/a", "src/a"}, outcome.Changed, round)
			require.Len(t, outcome.Violations, 1, round)
			assert.Contains(t, outcome.Violations[0], "deps/new was made")
		}
	}
}

func TestASnapshotInPlaceLeavesTheUsersFilesAlone(t *testing.T) {
	r := newRig(t, cachedProject, "Edit(deps/new)")
	before := picture(t, r.dir)
	w, err := Prepare(t.Context(), r.cached(r.options()))
	require.NoError(t, err)
	outcome := r.finish(w, "test -d .venv; cd "+w.source("deps")+"; grep made pkg/lib; put new")
	assert.Empty(t, outcome.Changed)
	assert.Empty(t, outcome.Warnings)
	const violation = "deps/new was made during the run, against Edit(deps/new): it went with the sandbox"
	assert.Equal(t, []string{violation}, outcome.Violations)
	assert.Equal(t, before, picture(t, r.dir))
	assert.Equal(t, ".git .gitignore deps lock src", r.sh("echo $(LC_ALL=C ls -A)"))

	require.NoError(t, os.RemoveAll(filepath.Join(r.dir, "deps")))
	require.NoError(t, os.Symlink("src", filepath.Join(r.dir, "deps")))
	_, err = Prepare(t.Context(), r.cached(r.options()))
	assert.ErrorContains(t, err, "deps is not the kind of file")
}

func TestASnapshotsKeyFollowsTheNamedFiles(t *testing.T) {
	r := newRig(t, cachedProject)
	key := func() string {
		s, err := newSurvey(t.Context(), r.options(), false)
		require.NoError(t, err)
		key, warnings, err := s.key("", []string{"lock", "**/package.json"})
		require.NoError(t, err)
		return fmt.Sprint(key, len(warnings))
	}
	first := key()
	r.sh("put src/a new; put src/lock; put deps/package.json; touch lock")
	assert.Equal(t, first, key())
	seen := []string{first}
	for _, change := range []string{"put lock 2", "put src/package.json", "put package.json", "echo dist >>.gitignore"} {
		r.sh(change)
		assert.NotContains(t, seen, key(), change)
		seen = append(seen, key())
	}
}
