//go:build integration

package workspace

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
)

// exactPicture is picture with directories and all permissions.
func exactPicture(t require.TestingT, dir string) map[string]string {
	files := picture(t, dir)
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		} else if info.Name() == ".git" {
			return filepath.SkipDir
		}
		files[strings.TrimPrefix(path, dir+"/")] += " " + info.Mode().String()
		return nil
	}))
	return files
}

func TestTakingBackRestoresEveryByteAndMode(t *testing.T) {
	name := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", `\xff "`}), 1, 3), func(names []string) string {
		return "$'" + strings.Join(names, "/") + "'"
	})
	const wipe = `d=$f; until [ "$d" = . ]; do [ -d "$d" ] || rm -f "$d" 2>&- || :; d=$(dirname "$d"); done; rm -rf "$f"; `
	step := rapid.Custom(func(t *rapid.T) string {
		action := rapid.SampledFrom([]string{
			wipe + `put "$f" $m; chmod $m "$f"`, wipe + `put "$f"; printf '\0\r\n' >"$f"; chmod $m "$f"`,
			wipe + `mkdir -p "$f"`, wipe + `put "$f"; ln -sf nowhere "$f"`, wipe + ":",
			`[ ! -f "$f" ] || chmod $m "$f"`, `[ ! -f "$f" ] || echo more >>"$f"`, `[ ! -d "${f%/*}" ] || chmod $m,u+x "${f%/*}"`,
		}).Draw(t, "action")
		mode := rapid.SampledFrom([]string{"u=rw,go=", "u=rw,g=r,o=", "a=rw", "u=rwx,go=", "a=rx,u+w", "u=rw,g=rx,o=r"})
		return fmt.Sprintf("f=%s m=%s; %s", name.Draw(t, "name"), mode.Draw(t, "mode"), action)
	})
	steps := rapid.Map(rapid.SliceOfN(step, 3, 10), func(steps []string) string { return strings.Join(steps, "\n") })
	rapid.Check(t, func(draw *rapid.T) {
		r := newRig(t, steps.Draw(draw, "before")+"\nsleep 0.01"+rapid.SampledFrom([]string{"", commitAll}).Draw(draw, "git"))
		r.policy.Workdir.Copy = rapid.Bool().Draw(draw, "copy")
		before := exactPicture(draw, r.dir)
		r.run(steps.Draw(draw, "run"))
		if r.policy.Workdir.Copy {
			require.NoError(draw, r.apply(r.out, false))
		}
		require.NoError(draw, r.apply(r.out, true))
		require.Equal(draw, before, exactPicture(draw, r.dir))
	})
}

func TestApplyNeverOpensAFileToOthers(t *testing.T) {
	r := newRig(t, "put key; put shared; chmod 600 key; chmod 644 shared")
	run := r.onCopy("put key new; chmod 666 key; put shared new; chmod 600 shared; umask 077; put keys/new")
	require.NoError(t, r.apply(run, false))
	assert.Equal(t, "600 600 700 600", r.sh("echo $(stat -c %a key shared keys keys/new)"))
}

func TestForgedModesReachNoProtectedPath(t *testing.T) {
	r := newRig(t, "put .envrc; put ../outside; ln -s .. up; chmod 600 .envrc ../outside"+commitAll+"chmod 600 .git/config")
	r.run(":")
	var modes []string
	for _, name := range []string{".envrc", ".git/config", "../outside", "up/outside"} {
		modes = append(modes, fmt.Sprintf(`{"path": %q, "before": %d, "after": %d}`, name, 0o100777, 0o100600))
	}
	forged := `{"version": 1, "modes": [` + strings.Join(modes, ",") + "]}"
	require.NoError(t, os.WriteFile(r.out+"/changes.json", []byte(forged), 0o600))
	require.NoError(t, r.apply(r.out, true))
	assert.Equal(t, "600", r.sh("stat -c %a .envrc .git/config ../outside | uniq"))
}

func TestTakingBackLeavesTheOnlyCopyOfAnIgnoredFile(t *testing.T) {
	for script, copied := range map[string]string{
		"mv .env .env.bak":                     ".env.bak",
		"mv .env .env.bak; echo >>.env.bak":    ".env.bak",
		"cp .env copy; rm .env":                "copy",
		"cp .env copy; put .env 'a newer one'": "copy",
		"mv .env tracked":                      "tracked",
		"mv data kept":                         "kept/db",
		"cp -r data kept; rm -r data":          "kept/db",
		"rm -r .env data":                      "",
	} {
		r := newRig(t, "put .env secret; put data/db secret; put tracked; printf '.env\\ndata\\n' >.gitignore; sleep 0.02")
		outcome := r.run(script + "; put new 'no one'")
		require.NoError(t, r.apply(r.out, true), script)
		assert.NoFileExists(t, r.dir+"/new", script)
		if copied == "" {
			assert.Contains(t, outcome.Warnings[0], "2 git-ignored file(s), such as .env")
			assert.Contains(t, r.warned[0], "2 git-ignored file(s)")
			continue
		}
		assert.Equal(t, "secret", r.sh("cat "+copied), script)
		assert.Contains(t, r.warned[0], "only copy of a file that the patch lacks: "+copied+" (from ", script)
		if copied != "tracked" {
			assert.ErrorIs(t, r.apply(r.out, true), patch.ErrApplied, script)
		}
	}
}

func TestTakingBackLeavesAMovedFileThatWasNeverChangedAfterItsBirth(t *testing.T) {
	r := newRig(t, "put .gitignore '*.env'; for n in 1 2 3; do echo secret >$n.env; done; sleep 0.02")
	r.run("for n in 1 2 3; do mv $n.env $n.bak; echo more >>$n.bak; done")
	require.NoError(t, r.apply(r.out, true))
	assert.Equal(t, "secret\nmore", r.sh("cat 1.bak 2.bak 3.bak | sort -ru"))
}

func TestTheWrongDirectoryIsNoSuccess(t *testing.T) {
	for _, script := range []string{"put new", "rm gone"} {
		r := newRig(t, "put sub/gone; put sub/main.go; mkdir ../other; cp -r sub ../clone"+commitAll)
		top := r.dir
		r.dir += "/sub"
		r.run(script)
		for _, wrong := range []string{top, top + "/../other"} {
			r.dir = wrong
			assert.ErrorContains(t, r.apply(r.out, true), "the run was in "+top+"/sub", script)
		}
		r.dir = top + "/../clone"
		require.NoError(t, r.apply(r.out, false), script)
		require.NoError(t, r.apply(r.out, true), script)
		assert.Empty(t, r.warned)
	}
}

func TestAppliesAtOnceAllHold(t *testing.T) {
	r := newRig(t, "seq 10 59 >list")
	var runs []string
	for line := 1; line <= 4; line++ {
		runs = append(runs, r.onCopy(fmt.Sprintf("sed -i s/%d5/changed/ list", line)))
	}
	var group errgroup.Group
	for _, run := range runs {
		target, err := OpenTarget(t.Context(), r.dir, func(string) {})
		require.NoError(t, err)
		group.Go(func() error {
			_, err := target.Apply(t.Context(), run, false)
			return err
		})
	}
	require.NoError(t, group.Wait())
	assert.Equal(t, "4", r.sh("grep -c changed list"))
}

func TestAFileSavedDuringApplyIsNotOverwritten(t *testing.T) {
	r := newRig(t, "put a; put b")
	run := r.onCopy("put a new; put b new")
	atCrashPoint(t, 2, func() { r.sh("put b mine") })
	assert.ErrorContains(t, r.apply(run, false), "b is no plain file, or was changed")
	assert.Equal(t, "x mine a b", r.sh("echo $(cat a b; ls -A)"))
}
