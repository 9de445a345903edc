//go:build integration

package workspace

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

func TestNoObjectShowsAHiddenFile(t *testing.T) {
	const unstaged = "put .env SECRET; git add -A; git reset -q"
	for name, setUp := range map[string]string{
		"staged and unstaged": unstaged,
		"in a hidden folder":  "put keys/k SECRET; git add -A; git reset -q",
		"amended away":        "put .env SECRET; git add -A; git commit -qm 2; git reset -q HEAD~; put .env new",
		"through a worktree":  "git worktree add -q other; put .git/info/exclude other; " + unstaged,
		"in a partial clone": `git config uploadpack.allowFilter true; mv ../work ../origin; cd ..
			git clone -q --filter=blob:none file://$PWD/origin work; cd work; put keys/k unknown; ` + unstaged,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "put a VISIBLE"+commitAll+setUp, "Read(.env)", "Read(keys)")
			var shown []string
			for _, m := range r.prepare().Mounts() {
				if m.Rule == "git's objects" {
					shown = append(shown, m.Source)
				}
			}
			all := r.sh("git init -q --bare ../reader; GIT_ALTERNATE_OBJECT_DIRECTORIES=" + strings.Join(shown, ":") +
				" git -C ../reader cat-file --batch-all-objects --batch")
			assert.Contains(t, all, "VISIBLE")
			assert.NotContains(t, all, "SECRET")
		})
	}
}

func TestAHiddenFileThatGitNeverHadCostsNoCopy(t *testing.T) {
	r := newRig(t, "put a"+commitAll+"put .env SECRET", "Read(.env)")
	assert.Nil(t, r.prepare().Repos[0].Withheld)
}

// runGit runs a script whose git uses the sandbox's own directory.
func (r *rig) runGit(script string) Outcome {
	r.t.Helper()
	w := r.prepare()
	r.shIn(w.privateDir(0), "echo "+w.Repos[0].Shown[0]+" >objects/info/alternates")
	const commit = "commit() { git commit -q --allow-empty -m $@; }\n"
	return r.finish(w, "export GIT_DIR="+w.privateDir(0)+" GIT_WORK_TREE=$PWD\n"+commit+script)
}

func TestCommitsThatNoBranchLeadsToAreKept(t *testing.T) {
	for script, kept := range map[string]string{
		"git checkout -q --detach; commit 1; commit 2; git checkout -q main":                    "2",
		"git checkout -qb t; commit 1; git checkout -q main; git branch -D t":                   "1",
		"put .envrc; git add -A; commit 1; git reset -q --hard HEAD~":                           "1",
		"git update-ref refs/mine $(git commit-tree -m 1 HEAD^{tree})":                          "1",
		"git worktree add --detach ../w; cd ../w; unset GIT_DIR GIT_WORK_TREE; commit 1":        "1",
		"commit 1; git checkout -qb t; git checkout -q main; git branch -D t; commit 2 --amend": "",
		"commit 1; git checkout -qb t; commit 2; git reset -q --hard":                           "",
	} {
		r := newRig(t, "put a"+commitAll)
		outcome := r.runGit(script)
		assert.Empty(t, outcome.Violations, script)
		assert.Equal(t, kept, r.sh("git for-each-ref --format='%(subject)' refs/sandboxrun"), script)
		assert.Contains(t, strings.Join(outcome.Warnings, " "), r.sh("git for-each-ref --format='%(refname)' refs/sandboxrun"))
	}

	r := newRig(t, "put a"+commitAll)
	r.policy.Workdir.Copy = true
	r.runGit("commit 1; git reset -q HEAD~")
	assert.Equal(t, "1", r.sh("git fetch -q "+r.out+"/commits.bundle refs/left/1; git log -1 --format=%s FETCH_HEAD"))
}

const diverged = "put a; put b" + commitAll +
	"git checkout -qb other; put a other; git commit -qam other; git checkout -q main; put a main; git commit -qam main\n"

func TestAnUnfinishedMergeCanBeFinishedOnEitherSide(t *testing.T) {
	const conclude, parents = "put a both; git commit -qa --no-edit\n", "git log --no-walk=unsorted --format=%s HEAD^@; ls .git"
	r := newRig(t, diverged)
	r.runGit("git merge other || true")
	assert.Contains(t, r.sh(conclude+parents), "main\nother")

	r = newRig(t, diverged+"git merge other || true")
	r.runGit(conclude)
	assert.Contains(t, r.sh(parents), "main\nother")
	assert.NotContains(t, r.sh(parents), "MERGE_")

	r = newRig(t, diverged)
	outcome := r.runGit("put .envrc; git add -A; commit 1; git rev-parse HEAD >../id\n" +
		"git reset -q --hard HEAD~; cp ../id $GIT_DIR/MERGE_HEAD")
	assert.Contains(t, strings.Join(outcome.Warnings, " "), "in the middle of a merge")
	assert.NoFileExists(t, r.dir+"/.git/MERGE_HEAD")
}

func TestAnUnfinishedRebaseLosesNoUncommittedWork(t *testing.T) {
	r := newRig(t, diverged+"put b mine")
	warnings := strings.Join(r.runGit("git rebase --autostash other || true").Warnings, " ")
	assert.Contains(t, warnings, "in the middle of rebasing main")
	assert.Contains(t, warnings, "left a stash")
	assert.Equal(t, "mine", r.sh("git show stash:b"))

	r = newRig(t, diverged+"git rebase other || true")
	assert.Contains(t, strings.Join(r.prepare().Warnings(), " "), "a rebase is in progress")
}

func TestCommitsComeBackWhateverTheModeOfTheirObjects(t *testing.T) {
	r := newRig(t, commitAll)
	w := r.prepare()
	r.shIn(w.privateDir(0), "put objects/ab/cdef; chmod 0 objects/ab/cdef; echo 'ref: refs/heads/new' >HEAD")
	scan, err := tree.Scan(t.Context(), w.privateDir(0), tree.ScanOptions{})
	require.NoError(t, err)
	work, err := w.Repos[0].Collect(t.Context(), w.privateDir(0), scan, r.out+"/scratch", nil)
	require.NoError(t, err)
	assert.Equal(t, "444", r.shIn(r.out, "stat -c %a scratch/objects/ab/cdef"))
	for range 2 { // as when the next start tries again
		require.NoError(t, work.Keep(r.out+"/kept"))
	}
}

func TestARuleForAPartOfAGitDirectoryIsNotSilent(t *testing.T) {
	r := newRig(t, commitAll,
		"Edit(.git/refs/heads/main)", "Edit(.git/hooks/**)", "Read(.git/config)", "Edit(.git/**)", "Edit(x.git/a)")
	warnings := r.prepare().Warnings()
	if assert.Len(t, warnings, 1) {
		assert.Contains(t, warnings[0], "Edit(.git/refs/heads/main) does not bind")
	}
}

func TestALaterRunCannotMergeWhatWasKeptAside(t *testing.T) {
	r := newRig(t, "put a"+commitAll)
	assert.NotEmpty(t, r.runGit("put .envrc; git add -A; commit 1; rm .envrc").Violations)
	assert.NotEmpty(t, r.runGit("git reset -q $(git for-each-ref --format='%(objectname)' refs/sandboxrun)").Violations)
	assert.Equal(t, "first", r.sh("git log --format=%s"))
}

func TestUnsignedCommitsAreNotSilent(t *testing.T) {
	r := newRig(t, "put a"+commitAll)
	assert.Empty(t, r.runGit("commit 1").Warnings)
	r.sh("git config --global commit.gpgSign yes")
	assert.Contains(t, strings.Join(r.prepare().Notes(), " "), "are unsigned")
	assert.Empty(t, r.asSandbox("git branch b"))
	assert.Contains(t, r.asSandbox("git commit -qm 2 --allow-empty"), "its commits are unsigned")
}
