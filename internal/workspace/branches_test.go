//go:build integration

package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/workspace/branch"
)

// branchIn makes the last run the branch name in dir, which is relative to the workdir.
func (r *rig) branchIn(dir, name string) error {
	r.t.Helper()
	target, err := OpenTarget(r.t.Context(), filepath.Join(r.dir, dir), func(line string) { r.warned = append(r.warned, line) })
	require.NoError(r.t, err)
	_, err = target.Branch(r.t.Context(), r.out, name, "rest")
	return err
}

// commitAs is asSandbox for a run in place or on a copy that may break rules.
func (r *rig) commitAs(script string) Outcome {
	r.t.Helper()
	w := r.prepare()
	return r.finish(w, fmt.Sprintf(`mv .git %[1]s/git; mv %[2]s .git; echo %[3]s/.git/objects >.git/objects/info/alternates
		test %[3]s != "$PWD" || echo %[1]s/git/objects >.git/objects/info/alternates
		export HOME=%[1]s; git config --global safe.directory '*'; ci() { git add -A; git commit -qm "$1"; }
		(%[4]s
		); mv .git %[2]s; mv %[1]s/git .git`, r.t.TempDir(), w.privateDir(0), r.dir, script))
}

func (r *rig) subjects(name string) string {
	return r.sh("git log --reverse --format=%s " + name + " | xargs")
}

const (
	longFile = "seq 30 >long; put a; put gone\n"
	allHooks = `for h in pre-commit commit-msg post-commit post-checkout post-index-change reference-transaction; do
		printf '#!/bin/sh\ntouch ~/hooked\n' >.git/hooks/$h; chmod +x .git/hooks/$h; done
	`
	usersState = `cat .git/HEAD; git rev-parse HEAD; cksum <.git/index; find . -path ./.git -prune -o -printf '%p %C@\n'`
)

func TestBranchKeepsTheCommitsAndCommitsTheRest(t *testing.T) {
	for _, onCopy := range []bool{false, true} {
		r := newRig(t, longFile+commitAll+"git clone -q . ../clone; git config user.name Me; git config user.email me@example.invalid")
		base := r.sh("git rev-parse HEAD")
		r.policy.Workdir.Copy = onCopy
		outcome := r.commitAs(`git checkout -qb topic; put a 1; ci one; put 'd/é b' 2; ci two
			rm gone; ln -s a link; put run; chmod +x run; printf '\0\1' >bin`)
		require.Len(t, outcome.Commits, 2)
		assert.Equal(t, "topic", outcome.Branch)
		r.sh("put later; git add later; git commit -qm moved\n" + allHooks)
		before := r.sh(usersState)
		records := picture(t, r.out)

		for _, dir := range []string{".", "../clone"} {
			require.NoError(t, r.branchIn(dir, "agent/x"))
			in := "cd " + dir + "; "
			assert.Equal(t, append(outcome.Commits[:2:2], "agent/x"),
				strings.Fields(r.sh(in+"git rev-list --reverse "+base+"..agent/x~; echo agent/x")))
			assert.Equal(t, r.sh(in+"export GIT_INDEX_FILE=~/i; git -c core.hooksPath=/ read-tree "+base+
				"; git -c core.hooksPath=/ apply --cached "+r.out+"/changes.patch; git -c core.hooksPath=/ write-tree"),
				r.sh(in+"git fsck --no-dangling; git rev-parse agent/x^{tree}"))
		}
		assert.Equal(t, "rest me@example.invalid", r.sh("git log -1 --format='%s %ce' agent/x"))
		assert.Equal(t, before, r.sh(usersState))
		assert.Equal(t, records, picture(t, r.out))
		assert.NoFileExists(t, r.dir+"/../home/hooked")
		assert.Empty(t, r.warned)

		assert.ErrorContains(t, r.branchIn(".", "agent/x"), "exists already")
		assert.ErrorContains(t, r.branchIn(".", "agent"), "refs/heads/agent/x")
		assert.ErrorContains(t, r.branchIn(".", "a..b"), "takes no branch")
		r.sh("git init -q ../other")
		assert.ErrorContains(t, r.branchIn("../other", "x"), "git fetch origin "+base)
		assert.ErrorContains(t, r.branchIn("../other", r.sh("git -C ../other branch --show-current")), "exists already")
	}
}

func TestBranchHoldsNothingButThePatch(t *testing.T) {
	const dirty = "put notes PRIVATE; sed -i 1s/.*/PRIVATE/ long; put .envrc PRIVATE"
	for name, c := range map[string]struct{ before, script, subjects, changed, warning string }{
		"uncommitted work": {dirty, "sed -i 30d long; put a 1; ci one", "first one rest", "a long", "notes, long"},
		"an untracked file, removed again": {
			"put notes PRIVATE", "put a 1; ci one; git rm -q --cached notes; git commit -qm two", "first one", "a", "notes",
		},
		"an ignored file": {
			"put .git/info/exclude key; put key PRIVATE", "git add -f key; put a 1; ci one", "first one", "a", "ignored files): key",
		},
		"a protected path, reverted": {
			"", "put .envrc PRIVATE; put a 1; ci one; rm .envrc; ci two; put b; ci three", "first one three", "a b", "protected: .envrc",
		},
		"an amended base": {"", "put a 1; git commit -qam new --amend", "first rest", "a", "do not build on"},
		"a merge": {
			"", "git checkout -qb side; put b; ci side; git checkout -q main; git merge -q --no-ff -m merge side",
			"first side merge", "b", "",
		},
		"a file that becomes a directory": {"", "rm a; put a/b", "first rest", "a a/b", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, longFile+commitAll+c.before)
			r.policy.Workdir.Copy = true
			r.commitAs(c.script)
			require.NoError(t, r.branchIn(".", "x"))
			assert.Equal(t, c.subjects, r.subjects("--topo-order x"))
			assert.Equal(t, c.changed, r.sh("git diff --no-renames --name-only main x | xargs"))
			assert.NotContains(t, r.sh("git cat-file --batch-all-objects --batch"), "PRIVATE")
			assert.Contains(t, strings.Join(r.warned, "\n"), c.warning)
		})
	}
}

func TestBranchRefusals(t *testing.T) {
	r := newRig(t, longFile+commitAll+"put a mine")
	r.onCopy("put a theirs")
	assert.ErrorContains(t, r.branchIn(".", "x"), "such as your uncommitted work: leave out --branch")

	r.onCopy("true")
	assert.ErrorIs(t, r.branchIn(".", "x"), branch.ErrEmpty)

	r.onCopy("put envrc")
	r.sh("sed -i 's/envrc/.envrc/g' " + r.out + "/changes.patch")
	assert.ErrorContains(t, r.branchIn(".", "x"), "is protected")

	r.sh("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),sub; git commit -qm sub; mkdir sub")
	r.onCopy("put sub/f")
	assert.ErrorContains(t, r.branchIn(".", "x"), "in the submodule sub")
	assert.Equal(t, "main", r.sh("git for-each-ref --format='%(refname:short)'"))
}

func TestBranchWithoutARecordedBase(t *testing.T) {
	r := newRig(t, "put pkg/a"+commitAll)
	r.dir += "/pkg"
	r.onCopy("put a 1")
	require.NoError(t, r.branchIn(".", "x"))
	assert.Equal(t, "1", r.sh("git show x:pkg/a"))
	assert.Contains(t, r.warned[0], "starts at HEAD")

	r = newRig(t, "put a"+commitAll)
	r.onCopy("true")
	require.ErrorIs(t, r.branchIn(".", "x"), branch.ErrEmpty)
	assert.Empty(t, r.warned)

	r = newRig(t, "git init -qb main")
	r.commitAs("put a; ci one; put b")
	require.NoError(t, r.branchIn(".", "x"))
	assert.Equal(t, "one rest", r.subjects("x"))
}

func TestBranchStoresWhatFiltersStore(t *testing.T) {
	for name, filter := range filters {
		t.Run(name, func(t *testing.T) {
			r := filteredRepo(t, filter)
			r.sh("git clone -q --no-checkout . ../clone")
			r.asSandbox(`put plain 1; git commit -qam one; seq -f SECRET-%g 5000 >a.s; git commit -qam held
				put a.s SECRET-last; put d/new.s SECRET-new`)
			require.NoError(t, r.branchIn(".", "x"))
			assert.Equal(t, "first one held rest", r.subjects("x"))
			assert.Equal(t, r.sh("git rev-parse main"), r.sh("git rev-parse x~2"))
			r.hasNoWorkingForm()
			assert.Equal(t, "SECRET-last SECRET-new 5000",
				r.sh("(git cat-file --filters x:a.s; git cat-file --filters x:d/new.s; git cat-file --filters x~:a.s | wc -l) | xargs"))
			assert.ErrorContains(t, r.branchIn("../clone", "x"), "set it up first")
		})
	}
}

func TestBranchNeverDropsAFilter(t *testing.T) {
	r := filteredRepo(t, `put rot.sh 'tr A-Z N-ZA-M'; git config filter.rot.clean 'sh rot.sh'
		git config filter.rot.smudge 'sh rot.sh'; f=rot`)
	for _, script := range []string{"rm .gitattributes; put a.s SECRET-new", "mv a.s a.txt", "mv a.s a.txt; echo more >>a.txt"} {
		r.onCopy(script)
		assert.ErrorContains(t, r.branchIn(".", "x"), "without the git filter", script)
	}
	r.onCopy("put n.s SECRET-new")
	require.NoError(t, r.branchIn(".", "x"), "the filter runs where its script is")
	r.sh("git config filter.rot.clean false")
	assert.ErrorContains(t, r.branchIn(".", "y"), "filter")
	r.hasNoWorkingForm()
}

func TestBranchNormalisesLineEndings(t *testing.T) {
	r := newRig(t, `echo '*.bat text eol=crlf' >.gitattributes; printf 'a\r\n' >x.bat`+commitAll)
	r.onCopy(`printf 'b\r\n' >>x.bat`)
	require.NoError(t, r.branchIn(".", "x"))
	assert.Equal(t, "a\nb", r.sh("git cat-file blob x:x.bat"))
}

func TestBranchSignsEachCommit(t *testing.T) {
	r := newRig(t, "put a"+commitAll+`ssh-keygen -qt ed25519 -N '' -f ~/key; echo "* $(cat ~/key.pub)" >~/signers
		git config gpg.format ssh; git config gpg.ssh.allowedSignersFile ~/signers; git config commit.gpgsign true
		git config user.signingkey ~/missing`)
	r.policy.Workdir.Copy = true
	r.commitAs("put a 1; GIT_AUTHOR_NAME=Agent ci one; put b")
	assert.ErrorContains(t, r.branchIn(".", "x"), "commit.gpgsign")
	r.sh("git config user.signingkey ~/key")
	require.NoError(t, r.branchIn(".", "x"))
	assert.Equal(t, "G A rest\nG Agent one", r.sh("git log --format='%G? %an %s' main..x"))
}

func TestBranchIgnoresTheVariablesOfAnotherRepository(t *testing.T) {
	r := newRig(t, "put a"+commitAll+"git init -q ../other")
	r.onCopy("put a 1")
	t.Setenv("GIT_DIR", r.dir+"/../other/.git")
	require.NoError(t, r.branchIn(".", "x"))
	require.NoError(t, os.Unsetenv("GIT_DIR"))
	assert.Equal(t, "first rest", r.subjects("x"))
}
