package workspace

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
)

func TestMain(m *testing.M) {
	if flag.Set("rapid.seed", "1") != nil || flag.Set("rapid.checks", "25") != nil || flag.Set("rapid.shrinktime", "5s") != nil {
		panic("rapid has other flags")
	}
	os.Exit(m.Run())
}

func TestPatchHoldsExactlyTheRunsChanges(t *testing.T) {
	const files = `put edited; put gone; put mode; put same; put dirty; put file-to-dir; put dir-to-file/a; put sub/kept
		printf 'a\r\nb\r\n' >crlf; printf '\0\1' >binary; ln -s edited link; put .gitignore '*.log'; put old.log; sleep 0.02`
	const earlierWork = "\necho earlier >>dirty; put untracked earlier; put untouched; echo earlier >>sub/kept"
	const work = `echo more >>edited; rm gone; chmod +x mode; put same; echo run >>dirty; echo run >>untracked
		rm -r file-to-dir dir-to-file; put file-to-dir/a; put dir-to-file; printf 'a\r\nc\r\n' >crlf; printf '\0\2' >binary
		ln -sf /etc/passwd link; put new.log; echo >>old.log; : >empty; mkdir hollow; put $'odd "name"\n\xff'`
	want := []string{
		"binary", "crlf", "dir-to-file", "dir-to-file/a", "dirty", "edited", "empty", "file-to-dir", "file-to-dir/a",
		"gone", "link", "mode", "odd \"name\"\n\xff", "untracked",
	}
	for name, setUp := range map[string]string{
		"plain folder": "",
		"repository":   commitAll,
		"no commit":    "\ngit init -q",
		"sha256":       "\ngit init -q --object-format=sha256" + commitAll,
		"split index":  commitAll + "git update-index --split-index --index-version 4",
		// Past a hundred files, git is asked which blobs are not their files' bytes.
		"converted": "\nfor i in $(seq 110); do echo >f$i; done; sleep 0.02; git init -q; git config filter.up.clean 'tr a-z A-Z'" +
			"\nprintf 'crlf text\\nedited filter=up\\n' >.gitattributes" + commitAll,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, files+setUp+earlierWork)
			before := picture(t, r.dir)
			r.sh("cp -a . ../twin")
			outcome := r.run(work)
			assert.Equal(t, want, outcome.Changed)
			assert.Empty(t, outcome.Violations)
			if name == "converted" {
				assert.Contains(t, outcome.Warnings[0], "working form of edited")
			} else {
				assert.Empty(t, outcome.Warnings)
			}
			after := picture(t, r.dir)

			r.sh("cd ../twin; rm -rf .git .gitattributes; git apply " + r.out + "/changes.patch")
			twin := picture(t, filepath.Join(r.dir, "../twin"))
			require.NoError(t, r.apply(r.out, true))
			reversed := picture(t, r.dir)
			for _, name := range want {
				assert.Equal(t, after[name], twin[name], "git apply, on %s", name)
				assert.Equal(t, before[name], reversed[name], "reversed, on %s", name)
			}
			assert.ErrorIs(t, r.apply(r.out, true), patch.ErrApplied)
		})
	}
}

func TestAnyChangeCanBeAppliedAndTakenBack(t *testing.T) {
	name := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "a b", "a.b", "é"}), 1, 3), func(names []string) string {
		return strings.Join(names, "/")
	})
	step := rapid.Custom(func(t *rapid.T) string {
		action := rapid.SampledFrom([]string{
			`put "$f"`, `put "$f" "$f"`, `put "$f"; chmod +x "$f"`, `put "$f"; : >"$f"`, `put "$f"; printf 'x\0' >"$f"`,
			`put "$f"; printf 'x\r\ny' >"$f"`, `put "$f"; ln -sf nowhere "$f"`, ":",
		}).Draw(t, "action")
		return "f='" + name.Draw(t, "name") + `'; d=$f; until [ "$d" = . ]; do [ -d "$d" ] || rm -f "$d" 2>&- || :; ` +
			`d=$(dirname "$d"); done; rm -rf "$f"; ` + action
	})
	steps := rapid.Map(rapid.SliceOfN(step, 1, 6), func(steps []string) string { return strings.Join(steps, "\n") })
	rapid.Check(t, func(draw *rapid.T) {
		r := newRig(t, steps.Draw(draw, "before")+rapid.SampledFrom([]string{"", "\nsleep 0.01" + commitAll}).Draw(draw, "git"))
		r.policy.Workdir.Copy = true
		before, w := picture(draw, r.dir), r.prepare()
		r.shIn(w.Root(), steps.Draw(draw, "run"))
		after := picture(draw, w.Root())
		differing := maps.Clone(before)
		maps.Copy(differing, after)
		maps.DeleteFunc(differing, func(name, _ string) bool { return before[name] == after[name] })

		require.Equal(draw, slices.Sorted(maps.Keys(differing)), r.finish(w, "").Changed)
		require.Equal(draw, before, picture(draw, r.dir))
		require.NoError(draw, r.apply(r.out, false))
		require.Equal(draw, after, picture(draw, r.dir))
		require.NoError(draw, r.apply(r.out, true))
		require.Equal(draw, before, picture(draw, r.dir))
	})
}

func TestApplyMergesThreeWayInBothDirections(t *testing.T) {
	r := newRig(t, "seq 9 >list; chmod 640 list; put other")
	first, second := r.onCopy("sed -i s/3/three/ list"), r.onCopy("sed -i s/5/five/ list; put .vscode/extensions.json")
	clash := r.onCopy("sed -i s/3/drei/ list; put new; rm other")
	require.NoError(t, r.apply(first, false))
	require.NoError(t, r.apply(second, false))
	assert.Equal(t, "1 2 three 4 five 6 7 8 9 640", r.sh("echo $(cat list; stat -c %a list)"))

	merged := picture(t, r.dir)
	assert.ErrorContains(t, r.apply(clash, false), "conflict: list: the changes overlap")
	assert.ErrorIs(t, r.apply(first, false), patch.ErrApplied)
	assert.Equal(t, merged, picture(t, r.dir))

	require.NoError(t, r.apply(first, true))
	require.NoError(t, r.apply(second, true))
	assert.Equal(t, "1 2 3 4 5 6 7 8 9 list other", r.sh("echo $(cat list; ls -A)"))
}

func newFilePatch(name, mode, content string) string {
	return "diff --git a/" + name + " b/" + name + "\nnew file mode " + mode + "\n--- /dev/null\n+++ b/" + name +
		"\n@@ -0,0 +1 @@\n+" + content + "\n\\ No newline at end of file\n"
}

func TestApplyRefusesWholly(t *testing.T) {
	r := newRig(t, `put policy.yaml; put tests/t; put full/a; put rename-me; mkdir ../outside; ln -s ../outside out; ln -s . self
		`+commitAll+"git config core.hooksPath hooks", "Edit(tests/**)")
	r.policy.File = filepath.Join(r.dir, "policy.yaml")
	run, before := r.onCopy("put fine"), picture(t, r.dir)
	file := filepath.Join(run, "changes.patch")
	good := r.sh("cat "+file) + "\n"
	add := func(name string) string { return newFilePatch(name, "100644", "x") }
	rename := func(from, to string) string {
		return "diff --git a/" + from + " b/" + to + "\nsimilarity index 100%\nrename from " + from + "\nrename to " + to + "\n"
	}
	for text, cause := range map[string]string{
		good + add("../outside/x"):                                                       "outside the target",
		good + add("out/x"):                                                              "conflict",
		good + add("self/.github/workflows/ci.yml"):                                      "conflict",
		good + newFilePatch("l", "120000", "..") + add("l/x"):                            "conflict",
		good + newFilePatch(".github", "120000", "full"):                                 "protected",
		good + add(".git/hooks/pre-commit"):                                              "git directory",
		good + add("sub/.GIT/config"):                                                    "git directory",
		good + add("hooks/pre-commit"):                                                   "protection of hooks",
		good + add("b/HEAD") + add("b/objects/x") + add("b/refs/x"):                      "git directories",
		good + add(".claude/settings.json"):                                              ".claude/",
		good + add("tests/new"):                                                          "tests/**",
		good + rename("rename-me", ".envrc"):                                             ".envrc",
		good + rename("policy.yaml", "away"):                                             "policy.yaml",
		good + add("full"):                                                               "other files are in its place",
		good + newFilePatch("m", "160000", "Subproject commit "+strings.Repeat("1", 40)): "submodule",
		good[:len(good)-3]:                                                               "not a whole patch",
		strings.ReplaceAll(good, "\n", "\r\n"):                                           "CRLF",
	} {
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		assert.ErrorContains(t, r.apply(run, false), cause, text)
		assert.Equal(t, before, picture(t, r.dir), text)
	}
	assert.Empty(t, r.sh("ls -A ../outside; git status --porcelain"))

	require.NoError(t, os.WriteFile(file, []byte("\ufeff"+good), 0o600))
	require.NoError(t, r.apply(run, false))
	assert.FileExists(t, r.dir+"/fine")
}

func TestTwoPatchesCannotMakeAGitDirectoryBetweenThem(t *testing.T) {
	r := newRig(t, "")
	first, second := r.onCopy("put b/HEAD; put b/config"), r.onCopy("put b/objects/x; put b/refs/x")
	target, err := OpenTarget(t.Context(), r.dir, func(string) {})
	require.NoError(t, err)
	_, err = target.Apply(t.Context(), first, false)
	require.NoError(t, err)
	_, err = target.Apply(t.Context(), second, false)
	assert.ErrorContains(t, err, "git directories")
}

func TestAMergeOfTwoNewFilesWritesNothingElsewhere(t *testing.T) {
	r, outside := newRig(t, ""), t.TempDir()
	run := r.onCopy("put ." + outside + "/file")
	require.NoError(t, r.apply(run, false))
	assert.ErrorIs(t, r.apply(run, false), patch.ErrApplied)
	r.sh("put ." + outside + "/file other")
	assert.ErrorContains(t, r.apply(run, false), "the changes overlap")
	assert.NoFileExists(t, outside+"/file")
}

func TestApplyObeysTheRunsUnprotect(t *testing.T) {
	r := newRig(t, "put .github/workflows/ci.yml")
	r.policy.Workdir.Unprotect = []string{".github/workflows"}
	require.NoError(t, r.apply(r.onCopy("put .github/workflows/ci.yml new"), false))
	assert.Equal(t, "new", r.sh("cat .github/workflows/ci.yml"))
}

func TestWhatAPatchCannotHoldIsNamed(t *testing.T) {
	r := newRig(t, "")
	r.policy.Workdir.Copy = true
	outcome := r.run("truncate -s 300M huge; put git~1; put small")
	assert.Equal(t, []string{"git~1", "huge", "small"}, outcome.Changed)
	assert.Contains(t, outcome.Warnings, "huge is not in the patch: it is larger than 256 MiB")
	assert.FileExists(t, r.out+"/omitted/git~1")

	require.NoError(t, r.apply(r.out, false))
	assert.Equal(t, "small", r.sh("ls"))
	assert.Equal(t, []string{r.out + ": the patch could not hold the change to git~1, huge"}, r.warned)
}
