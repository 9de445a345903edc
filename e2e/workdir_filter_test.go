package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGitFiltersKeepBothFormsInTheirPlaces(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.onHost(`git init -qb main; git lfs install --local --skip-repo; git-crypt init; put m.bin SECRET-large; put s.yml SECRET
			printf '*.bin filter=lfs\n*.yml filter=git-crypt\n' >.gitattributes` + firstCommit + "touch s.yml; git branch same")
		const work = `no grep -r GITCRYPTKEY . /.sandboxrun/mnt; no touch /.sandboxrun/mnt/forms-0/x
			rm s.yml; git checkout -q s.yml; cat s.yml; cp m.bin n.bin; git add -A; git commit -qm copy
			put s.yml SECRET-new; git commit -qam held`
		var run *invocation
		for _, flag := range u.copyFlags() {
			run = u.inSandbox(work, flag).exits(0)
			assert.Equal(t, "SECRET\n", run.Stdout)
			assert.Contains(t, run.Stderr, "a commit is held back: it has s.yml")
			assert.Contains(t, run.Stderr, "the patch holds the working form of n.bin, s.yml")
		}
		u.checkOut(run)
		assert.Equal(t, "copy first M s.yml SECRET-large SECRET-new", u.onHost(`git log --format=%s; git status --porcelain
			rm n.bin; git checkout -q n.bin; cat n.bin s.yml; no 'git cat-file --batch-all-objects --batch | grep SECRET'`))
	})
}
