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
)

// asSandbox runs a script with the sandbox's git directory in the place of .git, and
// without the user's settings. It returns the warnings.
func (r *rig) asSandbox(script string) string {
	r.t.Helper()
	return r.asSandboxIn(r.prepare(), script)
}

func (r *rig) asSandboxIn(w *Workspace, script string) string {
	r.t.Helper()
	aside := r.t.TempDir()
	paths := "s#/workspace/#" + w.Root() + "/#"
	for _, m := range w.Mounts() {
		if strings.HasPrefix(m.Target, outside) {
			paths += fmt.Sprintf("; s#%s#%s#", m.Target, strings.Replace(m.Source, w.Root()+"/.git", aside+"/git", 1))
		}
	}
	outcome := r.finish(w, fmt.Sprintf(`mv .git %[1]s/git; mv %[2]s .git; sed -i '%[3]s' .git/config .git/objects/info/alternates
		export HOME=%[1]s; git config --global safe.directory '*'; git config --global protocol.file.allow always
		(%[4]s
		); mv .git %[2]s; mv %[1]s/git .git`, aside, w.privateDir(0), paths, script))
	assert.Empty(r.t, outcome.Violations, script)
	return strings.Join(outcome.Warnings, "\n")
}

// filters holds scripts that each set up a filter, and put its name in $f.
var filters = map[string]string{
	"git-lfs":   "git lfs install --local --skip-repo >/dev/null; f=lfs",
	"git-crypt": "git-crypt init >/dev/null; f=git-crypt",
	"home-made": homeMade,
}

const homeMade = `git config filter.rot.clean ': KEY; touch ~/ran; tr A-Z N-ZA-M'
	git config filter.rot.smudge ': KEY; touch ~/ran; tr A-Z N-ZA-M'; f=rot`

// filteredRepo has a.s on main and, with other content and beside b.s, on the branch other.
func filteredRepo(t *testing.T, filter string) *rig {
	return newRig(t, "git init -qb main; "+filter+`
		echo "*.s filter=$f" >.gitattributes; put a.s SECRET-main; put plain; git add -A; git commit -qm first
		git checkout -qb other; put a.s SECRET-other; put b.s SECRET-b; git add -A; git commit -qm other
		git checkout -q main; touch -d '1 hour ago' a.s; git status >/dev/null; rm -f ~/ran`)
}

// hasNoWorkingForm looks at every object of the host, also those that nothing leads to.
func (r *rig) hasNoWorkingForm() {
	r.t.Helper()
	assert.NotContains(r.t, r.sh("git cat-file --batch-all-objects --batch"), "SECRET")
}

const (
	hostState = "git log --format=%s; git status --porcelain"
	// stages lists what is staged without running a filter.
	stages = "git diff --cached --name-only"
)

func TestKnownFormsPassBetweenGitAndTheWorkTree(t *testing.T) {
	for name, filter := range filters {
		t.Run(name, func(t *testing.T) {
			r := filteredRepo(t, filter)
			warnings := r.asSandbox(`test -z "$(grep -r KEY .git)"; test ! -e .git/git-crypt; test ! -e .git/lfs
				touch a.s; git diff --quiet; put a.s SECRET-new; git stash -q; grep -q SECRET-main a.s
				git stash pop -q; grep -q SECRET-new a.s; git reset -q --hard; grep -q SECRET-main a.s
				cp a.s copy.s; git add .; git commit -qm copy; mkdir d; git mv a.s d/moved.s; git commit -qm move
				git checkout -q HEAD~2; git checkout -q main`)
			assert.NoFileExists(t, os.Getenv("HOME")+"/ran")
			assert.NotContains(t, warnings, "held back")
			assert.Contains(t, warnings, "the patch holds the working form of a.s, copy.s, d/moved.s")
			assert.Equal(t, "move\ncopy\nfirst\nSECRET-main\nSECRET-main", r.sh(hostState+"; cat copy.s d/moved.s"))
			r.hasNoWorkingForm()
		})
	}
}

func TestNewContentUnderAFilterIsHeldBack(t *testing.T) {
	const work = "put plain 1; git commit -qam sound; put a.s SECRET-new; put plain 2; git commit -qam held; git tag -am v v1"
	for name, filter := range filters {
		t.Run(name, func(t *testing.T) {
			r := filteredRepo(t, filter)
			r.policy.Workdir.Copy = true
			assert.Contains(t, r.asSandbox(work), "apply the patch")
			assert.Equal(t, "sound", r.sh("git fetch -q "+r.out+"/commits.bundle main; git log -1 --format=%s FETCH_HEAD"))

			r.policy.Workdir.Copy = false
			warnings := r.asSandbox(work)
			assert.NoFileExists(t, os.Getenv("HOME")+"/ran")
			assert.Contains(t, warnings, "a commit is held back: it has a.s in the working form")
			assert.Contains(t, warnings, "main, tags/v1 is kept in "+r.out+"/held-back.bundle")
			assert.Equal(t, "sound\nfirst\n M a.s\nM  plain", r.sh(hostState+"; git tag"))
			assert.Equal(t, "mine\nsound\nfirst\nSECRET-new", r.sh("git add a.s; git commit -qm mine; "+hostState+"; cat a.s"))
			r.hasNoWorkingForm()
			assert.Equal(t, "held", r.sh("git fetch -q "+r.out+"/held-back.bundle main; git log -1 --format=%s FETCH_HEAD"))
		})
	}
}

func TestNoWayTakesAWorkingFormIntoTheHostsGit(t *testing.T) {
	const (
		commit = "; git add -A; git commit -qm held"
		change = "put a.s SECRET-new"
		newTxt = "put d/n.t SECRET-new"
	)
	for name, c := range map[string]struct{ before, script string }{
		"changed before the run": {change, "git commit -qam held"},
		"nested attributes":      {"put d/.gitattributes '*.t filter=rot'", "rm d/.gitattributes; " + newTxt + commit},
		"info/attributes":        {"put .git/info/attributes '*.t filter=rot'", "rm .git/info/attributes; " + newTxt + commit},
		"the user's attributes":  {"put ~/.config/git/attributes '*.t filter=rot'", newTxt + commit},
		"a macro":                {`printf '[attr]m filter=rot\n*.t m\n' >>.gitattributes`, newTxt + commit},
		"a filter not set up":    {"put .git/info/attributes '*.t filter=locked'", newTxt + commit},
		"attributes removed":     {"", "git rm -q .gitattributes; git commit -qm sound; touch a.s" + commit},
		"attributes added":       {"", "put d/.gitattributes '*.t filter=rot'; " + newTxt + commit + "; git checkout -q HEAD~"},
		"another branch's attributes": {
			"git checkout -q other; put d/.gitattributes '*.t filter=rot'; git add d; git commit -qm d; git checkout -q main",
			"git checkout -q other; rm d/.gitattributes; " + newTxt + commit,
		},
		"the filter switched off": {"", "git config --remove-section filter.rot; touch a.s" + commit},
		"moved out of its reach":  {"", "mv a.s a.txt" + commit},
		"moved and edited":        {"", "git mv a.s a.txt; echo more >>a.txt" + commit},
		"moved, and edited later": {"", "git mv a.s a.txt; git commit -qm sound; echo more >>a.txt" + commit},
		"changed and changed back": {
			"", change + commit + "; put a.s SECRET-main; git commit -qam back",
		},
		"amended":      {"", change + "; git commit -qa --amend -m held"},
		"a new branch": {"", "git checkout -qb new; " + change + commit},
		"no parent":    {"", "git checkout -q --orphan new; " + change + commit},
		"detached":     {"", "git checkout -q --detach; " + change + commit},
		"left behind":  {"", change + commit + "; git reset -q --hard HEAD~"},
		"merged":       {"", "git checkout -qb new; " + change + commit + "; git checkout -q main; git merge -q --no-ff new -m m"},
		"stashed":      {"", change + "; git stash -q"},
		"untracked and stashed": {
			"", "put n.s SECRET-new; git stash -qu",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := filteredRepo(t, homeMade)
			r.sh(c.before + "\nrm -f ~/ran")
			assert.Contains(t, r.asSandbox(c.script), "a commit is held back")
			assert.NoFileExists(t, os.Getenv("HOME")+"/ran")
			assert.FileExists(t, r.out+"/held-back.bundle")
			assert.NotContains(t, r.sh("git fsck; git log --all --format=%s"), "held")
			assert.Equal(t, "first", r.sh("git log --format=%s main | tail -1"))
			r.hasNoWorkingForm()
		})
	}
}

func TestABatchKeepsTheFormsOfItsStart(t *testing.T) {
	r := filteredRepo(t, homeMade)
	base, err := NewBase(t.Context(), r.options())
	require.NoError(t, err)
	defer base.Close()
	r.sh("put a.s SECRET-later")
	for range 2 {
		options := r.options()
		options.Base = base
		w, err := Prepare(t.Context(), options)
		require.NoError(t, err)
		warnings := r.asSandboxIn(w, "rm a.s; git checkout -q a.s; grep -q SECRET-main a.s; put n.s; git add -A; git commit -qm held")
		assert.Contains(t, warnings, "it has n.s in the working form")
		assert.NoFileExists(t, r.out+"/commits.bundle")
	}
}

func TestRemovingAFilteredFileHoldsNoOtherFileBack(t *testing.T) {
	r := filteredRepo(t, homeMade)
	assert.NotContains(t, r.asSandbox("git rm -q a.s; put new other; git add -A; git commit -qm sound"), "held back")
	assert.Equal(t, "sound\nfirst", r.sh(hostState))
}

func TestAWorkingFormIsNotStaged(t *testing.T) {
	r := filteredRepo(t, homeMade)
	assert.Contains(t, r.asSandbox("put a.s SECRET-new; put plain new; git add -A"), "only your git filter can stage a.s")
	assert.Equal(t, "plain", r.sh(stages))
	r.hasNoWorkingForm()
}

func TestAMovedWorkingFormIsNotStaged(t *testing.T) {
	r := filteredRepo(t, homeMade)
	warnings := r.asSandbox("mv a.s a.txt; git add -A")
	assert.Contains(t, warnings, "in a.txt, where no filter applies")
	assert.NotContains(t, warnings, "`git add` on the host runs it")
	r.hasNoWorkingForm()
}

func TestAFileTouchedBeforeTheRunStaysUntouched(t *testing.T) {
	r := filteredRepo(t, filters["git-crypt"])
	r.sh("touch a.s")
	assert.Contains(t, r.asSandbox("put plain new; git commit -qam second"), "lack any change that you made to a.s")
	assert.Equal(t, "second\nfirst", r.sh(hostState))

	// With the same size, an edit cannot be told from a touch. It survives all the same.
	r.sh("put a.s SECRET-mine")
	r.asSandbox("rm a.s; git checkout -q a.s; git commit -qam third --allow-empty")
	assert.Equal(t, "third\nsecond\nfirst\n M a.s\nSECRET-mine", r.sh(hostState+"; cat a.s"))
	r.hasNoWorkingForm()
}

func TestNoStoredFormIsLeftInTheWorkTree(t *testing.T) {
	for name, filter := range filters {
		t.Run(name, func(t *testing.T) {
			r := filteredRepo(t, filter)
			warnings := r.asSandbox("git checkout -q other; grep -q sandboxrun: b.s; touch *; put plain new; git commit -qam second")
			assert.Contains(t, warnings, "the version that the sandbox wanted of a.s, b.s")
			assert.Equal(t, "second\nother\nfirst\n M a.s\n D b.s\nSECRET-main", r.sh(hostState+"; cat a.s"))
			assert.Equal(t, "SECRET-other\nSECRET-b", r.sh("git restore a.s b.s; cat a.s b.s"))
		})
	}
	for _, script := range []string{
		"git merge -q other", "git cherry-pick other", "put plain new; git commit -qam second; git rebase -q other",
		"git reset -q --hard other", "git checkout other -- .", "git show HEAD:a.s >a.s",
		"git rm -q .gitattributes; rm a.s; git checkout a.s",
	} {
		r := filteredRepo(t, homeMade)
		assert.NotContains(t, r.asSandbox(script), "held back", script)
		assert.Equal(t, "SECRET-main", r.sh("cat *.s"), script)
		assert.NotContains(t, r.sh("cat "+r.out+"/changes.patch"), "a.s", script)
	}
}

func TestAFilterThatOnlyCleansChecksOutTheStoredForm(t *testing.T) {
	r := filteredRepo(t, "git config filter.cut.clean 'sed s/SECRET-//'; f=cut")
	r.asSandbox("git checkout -q other")
	assert.Equal(t, "other\nb", r.sh("cat a.s b.s"))
}

func TestAFilterThatUsesThePathGetsNoCopy(t *testing.T) {
	r := filteredRepo(t, `git config filter.p.clean 'echo %f; tr A-Z N-ZA-M'
		git config filter.p.smudge 'sed 1d | tr A-Z N-ZA-M'; f=p`)
	assert.Contains(t, r.asSandbox("touch a.s; cp a.s c.s; git add -A; git commit -qm held"), "it has c.s in the working form")
}

func TestTheSandboxGetsNoKeyAndNoHiddenWorkingForm(t *testing.T) {
	r := newRig(t, `git init -qb main; put .gitignore '*.local'; put key.local KEY; put f.sh 'tr A-Z N-ZA-M'
		git config -f filter.local filter.k.clean 'sh f.sh --key=key.local'; git config include.path ../filter.local
		put .gitattributes '*.s filter=k'; put hidden.s SECRET; put shown.s SHOWN`+commitAll, "Read(hidden.s)")
	w := r.prepare()
	kinds := map[string]Kind{}
	for _, m := range w.Mounts() {
		kinds[filepath.Base(m.Target)] = m.Kind
	}
	assert.Subset(t, kinds, map[string]Kind{"key.local": Hidden, "filter.local": Hidden, "f.sh": ReadOnly, "forms-0": ReadOnly})
	require.NotEmpty(t, w.Repos[0].Forms)
	forms := r.shIn(w.Repos[0].Forms, "cat *")
	assert.Contains(t, forms, "SHOWN")
	assert.NotContains(t, forms, "SECRET")
}
