//go:build integration

package workspace

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// uninitialised has the submodule lib, which has the submodule deep.
const uninitialised = `git config --global protocol.file.allow always
	mkdir ../deep; cd ../deep; put d` + commitAll + `mkdir ../lib; cd ../lib; put l` + commitAll + `
	git submodule -q add $PWD/../deep; git commit -qm deep; cd ../work; put a` + commitAll + `
	git submodule -q add $PWD/../lib; git commit -qm lib; git submodule -q deinit lib; rm -rf .git/modules
`

const commitInLib = "git submodule -q update --init --recursive\n" +
	"put lib/l new; git -C lib commit -qam inner; git commit -qam outer\n"

func TestASubmoduleInitialisedInsideComesBack(t *testing.T) {
	r := newRig(t, uninitialised)
	warnings := r.asSandbox(commitInLib + `git -C lib config core.pager evil; put .git/modules/lib/hooks/post-checkout evil
		put lib/deep/d new; git -C lib/deep commit -qam deepest; git -C lib commit -qam middle; git commit -qam last`)
	assert.Contains(t, warnings, "initialised the submodule lib/deep")
	assert.Equal(t, "last\nmiddle\ndeepest", r.sh(`git submodule -q init; git status --porcelain; grep -r evil lib/.git || true
		for dir in . lib lib/deep; do git -C $dir fsck; git -C $dir log -1 --format=%s; done`))
}

func TestASubmoduleInitialisedInACopyIsBundled(t *testing.T) {
	r := newRig(t, uninitialised)
	r.policy.Workdir.Copy = true
	assert.NotContains(t, r.asSandbox(commitInLib), "held back")
	assert.Equal(t, "inner", r.sh("for b in "+r.out+`/commits*.bundle; do git fetch -q --no-recurse-submodules $b HEAD; done
		git log -1 --format=%s $(git rev-parse FETCH_HEAD:lib)`))
}

func TestASubmoduleAmongPackagesComesBack(t *testing.T) {
	r := newRig(t, uninitialised)
	r.asSandbox(`git submodule -q add $PWD/../deep node_modules/m; git -C node_modules/m commit -qm inner --allow-empty
		git add -A; git commit -qm outer`)
	assert.Equal(t, "outer\ninner", r.sh("git log -1 --format=%s; git -C node_modules/m log -1 --format=%s"))
}

func TestNoBranchNamesALostCommit(t *testing.T) {
	for _, script := range []string{
		commitInLib + "git submodule -q deinit -f lib",
		commitInLib + "rm -rf .git/modules lib/.git lib/deep",
		"git init -q new; git -C new commit -qm inner --allow-empty; git add new; git commit -qm outer; rm -rf new",
	} {
		r := newRig(t, uninitialised)
		assert.Contains(t, r.asSandbox(script), "that no repository here has", script)
		assert.Equal(t, "lib", r.sh("git log -1 --format=%s"), script)
	}

	r := newRig(t, uninitialised)
	r.asSandbox("git revert --no-edit HEAD; git revert --no-edit HEAD; git mv lib moved; git commit -qm moved")
	assert.Equal(t, "moved", r.sh("git log -1 --format=%s"))
}
