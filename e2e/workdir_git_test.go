package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

func TestGitWorksInsideAndOnlyDataComesBack(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.onHost("put a; put b; put c" + firstCommit + `
			git remote add origin https://ada:TOKEN@example.invalid/r; git config http.extraheader 'Authorization: TOKEN'
			for hook in reference-transaction post-index-change; do put .git/hooks/$hook "touch $HOME/ran"; chmod +x .git/hooks/$hook; done
			git config core.fsmonitor "touch $HOME/ran #"; put .git/FETCH_HEAD TOKEN`)
		const settings = "cat .git/config; ls .git/hooks; no ls .git/commondir; no ls ~/ran"
		before := u.onHost(settings)

		run := u.inSandbox(`no grep -r TOKEN . /.sandboxrun/mnt; git status --short; git remote get-url origin
			put a stashed; git diff --stat >&2; git stash -q
			git checkout -qb work; put b new; git commit -qam second; git tag -am tag v1; git branch -qD main
			put c staged; git add c; put d; git replace HEAD HEAD~; git remote set-url origin ext::evil
			git config core.pager evil; put .git/hooks/pre-commit evil; put .git/commondir ../d; put .git/info/attributes '* filter=evil'
			no touch /.sandboxrun/mnt/objects-0/x`).exits(0)
		assert.Equal(t, "https://example.invalid/r\n", run.Stdout)
		assert.Equal(t, []string{"b", "c", "d"}, run.result().ChangedFiles)
		assert.Equal(t, before, u.onHost(settings))
		if u.cluster != nil {
			u.checkOut(run)
			assert.Equal(t, "## work M c ?? d second Ada", u.onHost("git fsck >&2; git status -sb; git log -1 --format='%s %an'"))
			return
		}
		assert.Contains(t, run.Stderr, "deleted the branch main; on the host it stays")
		assert.Equal(t, "## work M c ?? d second Ada ada@example.invalid main work stash v1 stashed", u.onHost(`git fsck >&2
			git status -sb; git log -1 --format='%s %an %ae'; git for-each-ref --format='%(refname:short)'; git show stash:a`))
	})
}

func TestNoCommitIsLost(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.onHost("put a" + firstCommit + "git branch amended; git config --global --remove-section user")
	run, resume := u.paused(`git commit -qm sandbox --allow-empty
		git checkout -q amended; git commit -q --amend -m rewritten; git checkout -q --detach; git commit -qm loose --allow-empty`, "")
	u.onHost("git -c user.name=A -c user.email=a@example.invalid commit -qm host --allow-empty")
	stderr := resume().exits(0).Stderr

	kept := strings.Fields(u.onHost("git for-each-ref --format='%(refname)' refs/sandboxrun"))
	assert.Len(t, kept, 3)
	for _, ref := range kept {
		assert.Contains(t, stderr, ref)
	}
	assert.Equal(t, "main rewritten sandboxrun host A first Ada loose sandboxrun sandbox sandboxrun",
		u.onHost(`git branch --show-current; git for-each-ref --format='%(subject) %(committername)'`))
	assert.Contains(t, strings.Join(run.verification().Notes, "\n"), "commits are made as sandboxrun")
}

func TestARepositoryMadeInsideTakesCommits(t *testing.T) {
	t.Parallel()
	run := newUser(t).inSandbox("git init -q; git commit -qm first --allow-empty; git log --format='%an %ae'").exits(0)
	assert.Equal(t, "sandboxrun sandboxrun@example.invalid\n", run.Stdout)
}

func TestCommitsCannotCarryAProtectedPath(t *testing.T) {
	t.Parallel()
	const stage = "git update-index --add --cacheinfo 100644,"
	const hook = stage + "$(echo evil | git hash-object -w --stdin),.claude/settings.json"
	for _, c := range []struct{ flag, script, says string }{
		{"--copy=false", hook + "; git commit -qm evil", "a commit on main changes .claude/settings.json"},
		{"--copy=false", hook + "; git stash -q || true", "a commit on stashes/1 changes .claude/settings.json"},
		{"--copy=false", stage + "$(git rev-parse HEAD:.env),leak; git commit -qm evil", "changes leak, against the Read rule"},
		{"--copy", hook + "; git commit -qm evil", "commits.bundle changes .claude/settings.json"},
	} {
		u := newUser(t)
		u.onHost("put .env SECRET" + firstCommit)
		run := u.inSandbox(c.script, c.flag, "--deny=Read(.env)").exits(1)
		assert.Equal(t, record.PolicyViolation, run.result().Status)
		assert.Contains(t, run.Stderr, c.says)
		assert.Equal(t, "first", u.onHost("git log --format=%s; git stash list; git status --porcelain"))
	}

	u := newUser(t)
	u.onHost("put a" + firstCommit + "put .envrc users")
	assert.Contains(t, u.inSandbox("git add -A; git commit -qm second; "+hook).exits(0).Stderr, "it is not staged on the host")
	assert.Equal(t, "users", u.onHost("git show HEAD:.envrc; git status --porcelain"))
}

func TestWorkThatGitRefusesIsKept(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.onHost("put a" + firstCommit)
	run := u.inSandbox(`git checkout -qb good; git commit -qm second --allow-empty
		printf 'tree %s\nauthor broken\n\n' $(git write-tree) | git hash-object -t commit -w --literally --stdin >.git/refs/heads/bad`)
	assert.Contains(t, run.exits(0).Stderr, "could not be brought back")
	assert.Equal(t, "main second", u.onHost("git fsck >&2; git branch --format='%(refname:short)'; "+
		"git --git-dir $(echo "+run.Out+"/commits-*.git) log -1 --format=%s good"))
}

func TestLinkedWorktree(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.onHost("mkdir ../main; cd ../main; put a" + firstCommit + "put private SECRET; git worktree add -qb side ../work")
		run := u.inSandbox(`put a new; git status --short; git diff --name-only; git log --format=%s; git commit -qam second
			git branch -f main; no "echo gitdir: /tmp >.git"; no grep -r SECRET /.sandboxrun/mnt`).exits(0)
		assert.Equal(t, " M a\na\nfirst\n", run.Stdout)
		if u.checkOut(run); u.cluster == nil {
			assert.Contains(t, run.Stderr, "main is checked out in another worktree")
		}
		assert.Contains(t, strings.Join(run.verification().Notes, "\n"), "/main/.git/objects")
		assert.Equal(t, "second first", u.onHost("git status --porcelain; git log -1 --format=%s; git log --format=%s main"))
	})
}

func TestSubdirectoryOfARepository(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.onHost("put .gitignore '*.log'; put other SECRET; put sub/a" + firstCommit + "git config core.hooksPath sub/hooks")
	run := u.inSandbox("no git log; no ls ../other; put a new; put b.log; put hooks/pre-commit", "-C", "sub").exits(1)
	assert.Contains(t, run.Stderr, "treated as a plain folder")
	assert.Equal(t, []string{"a"}, run.result().ChangedFiles)
	assert.NoDirExists(t, u.path("sub/hooks"))
	u.run("apply", "--reverse", "-C", "sub", run.Out).exits(0)
	assert.Empty(t, u.onHost("git status --porcelain"))
}

func TestOtherKindsOfRepository(t *testing.T) {
	t.Parallel()
	const two = "put a; put d/b; put e/c" + firstCommit + "git commit -qm more --allow-empty\n"
	clone := func(flags string) string {
		return "mkdir ../origin; cd ../origin; " + two +
			"git config uploadpack.allowFilter true; cd ../work; git clone -q " + flags + " .\n"
	}
	for name, setUp := range map[string]string{
		"no commit":   "git init -q; put a; put d/b; git add d",
		"sha256":      "git init -qb main --object-format=sha256; " + two,
		"split index": two + "git update-index --split-index",
		"sparse":      two + "git sparse-checkout set --sparse-index d",
		"shallow":     clone("--depth 1 file://$PWD/../origin"),
		"partial":     clone("--filter=blob:none --sparse file://$PWD/../origin") + "git sparse-checkout add d",
		"borrowing":   clone("--shared ../origin"),
		"in a merge": two + `git checkout -qb o; put a o; git commit -qam o; git checkout -q main
			put a m; git commit -qam m; no git merge o`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.onHost(setUp + "\nput d/b SECRET; git add d")
			run := u.inSandbox("put a new; git add a; git commit -qm second; git status --porcelain; no git grep SECRET HEAD",
				"--deny=Read(d/b)").exits(0)
			assert.Empty(t, run.Stdout+run.Stderr)
			assert.Equal(t, "second SECRET", u.onHost(`git fsck >&2; git log -1 --format=%s; git status --porcelain; no ls .git/MERGE_HEAD
				git show HEAD:d/b`))
		})
	}
}

func TestSubmodulesDirectlyAndOnACopy(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.onHost("mkdir ../lib; cd ../lib; put l" + firstCommit + "cd ../work; put .gitignore built; put built" + firstCommit +
		"git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm submodule")
	const work = `cat built; git status --porcelain; put lib/l new; git -C lib commit -qam inner; git commit -qam outer
		git -C lib config core.pager evil; put stashed; git stash -qu`
	const state = "git log -1 --format=%s; git -C lib log -1 --format=%s; git status --porcelain; no git -C lib config core.pager"

	run := u.inSandbox(work, "--copy").exits(0)
	assert.Equal(t, "x\n", run.Stdout)
	assert.Equal(t, []string{"lib/l"}, run.result().ChangedFiles)
	assert.Equal(t, "submodule first", u.onHost(state))
	assert.Equal(t, "outer stashed inner", u.onHost(
		"git fetch -q --no-recurse-submodules "+run.Out+`/commits.bundle 'refs/*:refs/in/*'
		git log -1 --format=%s in/heads/main; git ls-tree --name-only in/stashes/1^3
		git -C lib fetch -q `+run.Out+"/commits-1.bundle main; git -C lib log -1 --format=%s FETCH_HEAD"))

	u.inSandbox(work).exits(0)
	assert.Equal(t, "outer inner", u.onHost(state))
}

func TestNoBranchNamesALostCommitOfASubmodule(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.onHost("mkdir origin; cd origin; put l" + firstCommit + "cd ..; put .gitignore origin" + firstCommit + `
		git config --global protocol.file.allow always; git submodule -q add ./origin lib; git commit -qm lib
		git -C lib submodule -q add ../origin deep; git -C lib commit -qm deep; git commit -qam deep
		git -C lib submodule -q deinit deep`)
	run := u.inSandbox(`git -C lib config submodule.deep.url /workspace/origin
		git -C lib -c protocol.file.allow=always submodule -q update
		git -C lib/deep commit -qm deepest --allow-empty; git -C lib commit -qam inner; git commit -qam outer
		git -C lib commit -q --amend -m amended; git commit -qam last`).exits(0)
	assert.Contains(t, run.Stderr, "initialised the submodule lib/deep")
	assert.Equal(t, "last amended deepest inner", u.onHost(`git status --porcelain
		for dir in . lib lib/deep; do git -C $dir log -1 --format=%s; done; git -C lib log -1 --format=%s $(git rev-parse HEAD~:lib)`))
}

func TestGitThatMeetsAProtectedFile(t *testing.T) {
	t.Parallel()
	const branches = "put a; put z; put .vscode/settings.json main" + firstCommit + `git checkout -qb other
		put a other; put z other; put .vscode/settings.json other; git commit -qam other; git checkout -q main
		put b; git add b; git commit -qm main; `
	const stale, halfDone = "could not update what is protected: .vscode/settings.json", "which the run changed: a, "
	for name, c := range map[string]struct{ before, script, says, state string }{
		"checkout":            {"", "git checkout -q other", stale, "other"},
		"checkout and add":    {"", "git checkout -q other; git add -A", stale, "other"},
		"checkout and commit": {"", "git checkout -q other; put c; git add -A; git commit -qm undoes", "it undoes a change", "other c"},
		"merge":               {"git reset -q --hard HEAD~", "git merge other", halfDone, "first"},
		"rebase":              {"", "git rebase other", halfDone, "main"},
		"stash": {
			"put a mine; put z mine; put .vscode/settings.json mine", "git stash", "(files: .vscode/settings.json, a, z)", "main",
		},
		"amend": {
			"put .vscode/settings.json mine; git commit -qam mine", "git commit -q --amend -m amended", "rewrote main", "amended",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.onHost(branches + c.before)
			assert.Contains(t, u.inSandbox("set +e; "+c.script+"; true").exits(0).Stderr, c.says)
			assert.Equal(t, c.state, u.onHost("git log -1 --format=%s; git diff --cached --name-only"))
		})
	}
}
