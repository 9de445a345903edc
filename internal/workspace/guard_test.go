package workspace

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/policy"
)

// mounted lists the mounts in the workdir, apart from git's own directory at the top.
func mounted(w *Workspace) string {
	kinds := map[Kind]string{ReadOnly: "read-only", Hidden: "hidden", Pinned: "pinned", Private: "private"}
	var lines []string
	for _, m := range w.Mounts() {
		if name, ok := strings.CutPrefix(m.Target+"/", "/workspace/"); ok && name != ".git/" {
			lines = append(lines, kinds[m.Kind]+":"+filepath.Clean(name))
		}
	}
	return strings.Join(lines, " ")
}

func TestRulesBecomeMounts(t *testing.T) {
	for _, c := range []struct{ name, setUp, deny, want string }{
		{"ancestors are pinned", "put a/b/tests/t", "Edit(tests/**)", "pinned:a pinned:a/b read-only:a/b/tests"},
		{"Write protects", "put tests/t", "Write(./tests/)", "read-only:tests"},
		{"nothing for what is missing", "", "Read(.env) Edit(tests/**)", ""},
		{"everything", "put a; put .env", "Edit(**) Read(.env)", "read-only:. hidden:.env"},
		{"hidden in read-only", "put tests/a/.env", "Edit(tests) Read(.env)", "read-only:tests hidden:tests/a/.env"},
		{"an exception", "put a.env; put ok.env", "Read(*.env) Read(!ok.env)", "hidden:a.env"},
		{"hard links", "put h; put d/t; ln h e; ln d/t t", "Read(h) Edit(d)", "read-only:d hidden:e hidden:h read-only:t"},
		{"a link's target", "put real; ln -s hop .env; ln -s $PWD/real hop", "Read(.env)", "hidden:real"},
		{"through a link", "put real/a.go; ln -s real src", "Edit(src/*.go)", "pinned:real read-only:real/a.go"},
		{"a link out", "put ../s; ln -s ../s .env; ln -s .. up; ln -s loop loop", "Read(.env) Edit(up) Edit(loop)", ""},
		{"a link in a held folder", "put data; mkdir tests; ln -s ../data tests/d", "Edit(tests)", "read-only:data read-only:tests"},
		{
			"ignored folders", "put .gitignore out; put out/tests/t; put out/.env; put node_modules/p/.claude/x",
			"Edit(tests/**) Read(.env)", "pinned:out hidden:out/.env",
		},
		{"a rule for an ignored folder", "put .gitignore out; put out/a/b", "Edit(out/a/**)", "pinned:out read-only:out/a"},
		{
			"built in", "put .claude/s; put .mcp.json; put .envrc; put .vscode/tasks.json; put .github/workflows/w\n" +
				"put .git-credentials", "",
			"read-only:.claude read-only:.envrc hidden:.git-credentials pinned:.github read-only:.github/workflows " +
				"read-only:.mcp.json read-only:.vscode",
		},
		{"setuid", "put tool; chmod 4755 tool", "", "read-only:tool"},
		{"hooksPath", "put h/pre-commit" + commitAll + "git config core.hooksPath h", "", "read-only:h"},
		{"the user's hooksPath", "put h/pre-commit; git config --global core.hooksPath h", "", "read-only:h"},
		{"a linked hook", "put c" + commitAll + "mkdir -p .git/hooks; ln -s ../../c .git/hooks/pre-commit", "", "read-only:c"},
		{"a hard link to git's config", commitAll + "ln .git/config c", "", "hidden:c"},
		{
			"included config", "put a '[a]'; printf '[http]\nextraheader=x' >b" + commitAll +
				"git config --add include.path ../a; git config --add include.path ../b", "", "read-only:a hidden:b",
		},
		{"a filter", "put f.py" + commitAll + "git config filter.f.clean 'python3 f.py'", "", "read-only:f.py"},
		{"stored credentials", "put c" + commitAll + "git config credential.helper 'store --file c'", "", "hidden:c"},
		{"nested", "git init -q sub; git init -q --bare bare", "", "read-only:bare hidden:bare/config pinned:sub private:sub/.git"},
		{"a separate git directory", "git init -q --separate-git-dir gd", "", "hidden:gd"},
		{"a broken .git", "put sub/.git 'gitdir: /nowhere'", "", "pinned:sub hidden:sub/.git"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, c.setUp, strings.Fields(c.deny)...)
			before := r.sh("find .")
			w := r.prepare()
			assert.Equal(t, c.want, mounted(w))
			assert.Equal(t, before, r.sh("find ."), "no placeholder")
			outcome := r.finish(w, "")
			assert.Empty(t, append(outcome.Violations, outcome.Changed...))
		})
	}
}

func TestThePolicyAndItsScriptsAreProtected(t *testing.T) {
	r := newRig(t, `put .claude/a; put .claude/skills/s; put .github/workflows/w; put .envrc
		for f in p.yaml approve hook.py inline.sh gate.sh argument; do put $f; done`)
	r.policy.File = filepath.Join(r.dir, "p.yaml")
	r.policy.Permissions.Approver.Run = "./approve argument"
	r.policy.Hooks.Gate.Run = "sh gate.sh && ./built"
	r.policy.Hooks.Custom = []policy.Hook{
		{Run: `timeout 5 python3 -u "$CLAUDE_PROJECT_DIR/hook.py"`}, {Run: "bash -ec '. /workspace/inline.sh; ./later'"},
	}
	r.policy.Workdir.Unprotect = []string{".github/workflows", ".claude/skills"}
	w := r.prepare()
	assert.Equal(t, "pinned:.claude read-only:.claude/a read-only:.envrc read-only:approve read-only:gate.sh "+
		"read-only:hook.py read-only:inline.sh read-only:p.yaml", mounted(w))
	outcome := r.finish(w, "put later; put built; put .claude/b; put .claude/skills/t; put .github/workflows/v")
	assert.Len(t, outcome.Violations, 2)
	assert.Equal(t, []string{".claude/skills/t", ".github/workflows/v", "built"}, outcome.Changed)
}

func TestWhatNoMountCouldStopIsQuarantined(t *testing.T) {
	for _, c := range []struct{ name, setUp, deny, work, moved string }{
		{"a denied pattern", "", "Edit(*.pem) Read(.env)", "put a/k.pem; put .ENV", "a/k.pem .ENV"},
		{"built in", "", "", "put .claude/s; put a/.envrc; put .vscode/tasks.json", ".claude/s a/.envrc .vscode/tasks.json"},
		{"a link on the way", "", "", "put x/workflows/w; ln -s x .github", ".github.link"},
		{"a link's missing target", "ln -s real .envrc", "", "put real", "real"},
		{"a folder newly ignored", "", "Edit(tests/**)", "put .gitignore new; put new/tests/t", "new/tests/t"},
		{"a locked folder", "", "", "put a/.envrc; chmod 0 a/.envrc a", "a/.envrc"},
		{"hooks that git is told of", commitAll + "git config core.hooksPath h", "", "put h/pre-commit", "h/pre-commit"},
		{"hooks at the top", commitAll + "git config core.hooksPath .", "", "put pre-commit", "pre-commit"},
		{
			"the top of a nested repository", "git init -q 'a/{b'; git init -q ignored; put .gitignore ignored", "",
			"put 'a/{b/lefthook.yml'; put 'a/{b/.github/workflows/w'; put a/lefthook.yml; put ignored/lefthook.yml",
			"a/{b/lefthook.yml a/{b/.github/workflows/w",
		},
		{"a missing include", commitAll + "git config include.path ../more", "", "put more", "more"},
	} {
		for _, onCopy := range []bool{false, true} {
			t.Run(fmt.Sprint(c.name, onCopy), func(t *testing.T) {
				r := newRig(t, c.setUp, strings.Fields(c.deny)...)
				r.policy.Workdir.Copy = onCopy
				outcome := r.run(c.work)
				assert.Len(t, outcome.Violations, len(strings.Fields(c.moved)))
				for name := range strings.FieldsSeq(c.moved) {
					assert.FileExists(t, filepath.Join(r.out, "quarantine", name))
					assert.NoFileExists(t, filepath.Join(r.dir, strings.TrimSuffix(name, ".link")))
					assert.NotContains(t, outcome.Changed, name)
				}
			})
		}
	}
}

func TestOrdinaryWorkIsNoViolation(t *testing.T) {
	r := newRig(t, "put .gitignore build; put .husky/pre-commit", "Edit(tests/**)", "Read(.env)")
	w := r.prepare()
	assert.Contains(t, w.Env(), "HUSKY=0")
	assert.Contains(t, newRig(t, "put package.json").prepare().Env(), "HUSKY=0")
	outcome := r.finish(w, `for d in node_modules/p build/dep .venv/lib/p; do
			put $d/tests/t; put $d/.claude/s; put $d/.envrc; put $d/.env; put $d/.vscode/tasks.json
		done; put docs/.github/workflows/example.yml; put .vscode/extensions.json; mkdir .claude`)
	assert.Empty(t, append(outcome.Violations, outcome.Warnings...))
	assert.NoDirExists(t, r.dir+"/.claude")
}

func TestAProtectedLinkIsPutBack(t *testing.T) {
	r := newRig(t, "put ../secret; ln -s ../secret .envrc; ln -s ../secret .mcp.json")
	outcome := r.run("rm .envrc .mcp.json; put .envrc evil")
	assert.Contains(t, strings.Join(outcome.Violations, "\n"), "the link .mcp.json was changed during the run")
	assert.Empty(t, outcome.Changed)
	assert.Equal(t, "../secret ../secret evil", r.sh("echo $(readlink .envrc .mcp.json; cat "+r.out+"/quarantine/.envrc)"))
}

func TestNewRepositoriesAreStripped(t *testing.T) {
	r := newRig(t, "put mine/config users; put .gitignore deps")
	outcome := r.run(`git init -q .; git init -q deps/new; git init -q --bare bare; git init -q plain
		for d in .git deps/new/.git bare; do
			put $d/hooks/pre-commit; put $d/commondir ../..; ln -s /etc/passwd $d/link
			git config -f $d/config core.fsmonitor evil; git config -f $d/config remote.o.url ext::evil
			git config -f $d/config user.name Kept
		done
		put pointer/.git 'gitdir: /etc'; mkdir mine/objects mine/refs; put mine/HEAD 'ref: refs/heads/x'; mkfifo pipe`)
	assert.Empty(t, outcome.Violations)
	for _, dir := range []string{".git", "deps/new/.git", "bare"} {
		config := r.sh("git config -f " + dir + "/config -l")
		assert.Contains(t, config, "user.name=Kept")
		assert.NotContains(t, config, "evil")
		for _, name := range []string{"hooks/pre-commit", "commondir", "link"} {
			assert.NoFileExists(t, filepath.Join(r.dir, dir, name))
		}
	}
	assert.Equal(t, "config users", r.sh("git status >/dev/null; echo $(ls -A mine pointer | grep -v :; cat mine/config)"))
	warnings := strings.Join(outcome.Warnings, "\n")
	for _, text := range []string{
		"deps/new/.git, which was stripped", "plain/.git, which has no hooks", "pointer/.git", "mine into", "pipe",
	} {
		assert.Contains(t, warnings, text)
	}
}

func TestTooDeepToCheckIsAViolation(t *testing.T) {
	outcome := newRig(t, "").run("put " + strings.Repeat("d/", 300) + ".envrc")
	require.Len(t, outcome.Violations, 1)
	assert.Contains(t, outcome.Violations[0], "could not be checked")
}

func TestRefusedWorkdirs(t *testing.T) {
	r := newRig(t, "put file; git init -q --bare ../bare; ln -s ../home home")
	refusal := func(o Options) string {
		_, err := Prepare(t.Context(), o)
		return fmt.Sprint(err)
	}
	for dir, cause := range map[string]string{
		"/": "whole machine", r.dir + "/home": "is the home directory", r.dir + "/..": "holds the home directory",
		r.dir + "/none": "does not exist", r.dir + "/file": "not a directory", r.dir + "/../bare": "is a git directory",
	} {
		assert.Contains(t, refusal(Options{Dir: dir}), cause)
	}
	_, err := resolveWorkdir("/etc")
	assert.ErrorContains(t, err, "a directory of the system")
	assert.Contains(t, refusal(Options{Dir: r.dir, RunDir: r.dir}), "both the workdir and")

	t.Chdir(r.dir)
	listener, err := net.Listen("unix", "s.sock")
	require.NoError(t, err)
	defer listener.Close()
	assert.Contains(t, refusal(r.options()), "the socket s.sock")
	r.policy.Workdir.Copy = true
	assert.Contains(t, r.prepare().Warnings(), "the socket s.sock is left out of the copy")
	r.policy = &policy.Policy{Permissions: policy.Permissions{Deny: []policy.Rule{{Rule: "Read(*.sock)"}, {Rule: "Edit(*.x)"}}}}
	assert.Equal(t, "hidden:s.sock", mounted(r.prepare()))

	r.sh("touch {0..4000}.x")
	assert.Contains(t, refusal(r.options()), "more than the limit of 4000")
	r.sh("rm *.x; git init -q; put .git/index damaged")
	assert.Contains(t, refusal(r.options()), "index is damaged")
	t.Setenv("PATH", "")
	assert.Contains(t, refusal(r.options()), "git is not installed")
}

func TestWatchStopsARun(t *testing.T) {
	for work, cause := range map[string]string{
		"head -c 2M /dev/zero >big":        "past limits.disk of 1MiB",
		"touch {1..300}":                   "past limits.disk",
		"put new; mv new .env":             ".env was replaced or removed on the host",
		"mv a b; mkdir a; put a/.mcp.json": "a was replaced",
	} {
		r := newRig(t, "put .env; put a/.mcp.json; head -c 2M /dev/zero >earlier", "Read(.env)")
		r.policy.Limits.Disk = 1 << 20
		w := r.prepare()
		r.sh(work)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		assert.ErrorContains(t, w.Watch(ctx), cause)
		cancel()
		assert.Contains(t, strings.Join(r.finish(w, "").Violations, "\n"), cause)
	}
}

func TestCopyHasAllButWhatIsHidden(t *testing.T) {
	r := newRig(t, `put .gitignore built; put built/a; put .env secret; put keys/k secret; ln .env alias; ln -s /etc link
		put tool; chmod 755 tool; git init -q sub; put sub/f; mkdir out`, "Read(.env)", "Read(keys/)")
	r.policy.Workdir.Copy = true
	w, err := Prepare(t.Context(), Options{Dir: r.dir, RunDir: r.dir + "/out", Policy: r.policy})
	require.NoError(t, err)
	want := picture(t, r.dir)
	delete(want, "keys/k")
	want[".env"], want["alias"] = "----------", "----------"
	assert.Equal(t, want, picture(t, w.Root()))
	assert.NoDirExists(t, w.Root()+"/out")
	assert.Equal(t, []string{"sub/f"}, r.finish(w, "put sub/f new; put built/b").Changed)
	assert.NoDirExists(t, w.Root())
}

func TestRunsFromABaseShareItsSnapshot(t *testing.T) {
	r := newRig(t, "put a old; put .gitignore deps"+commitAll)
	base, err := NewBase(t.Context(), r.options())
	require.NoError(t, err)
	r.sh("put a later")
	run := func(base *Base, seed, script string) []string {
		o := r.options()
		o.Base, o.Seed = base, seed
		w, err := Prepare(t.Context(), o)
		require.NoError(t, err)
		if base.setup {
			require.NoError(t, w.SaveHome(strings.NewReader("")))
		}
		return r.finish(w, script).Changed
	}
	require.NoError(t, base.SetUp(func(base *Base) error {
		assert.Equal(t, []string{"lock"}, run(base, "", "put deps/d; put lock"))
		return nil
	}))
	assert.Equal(t, []string{"a"}, run(base, "", "grep old a; cat deps/d lock; put a first"))
	assert.Equal(t, []string{"a", "b"}, run(base, r.out+"/changes.patch", "grep first a; put b"))
	require.NoError(t, base.Close())
	assert.Empty(t, r.sh("ls ~/.local/state/sandboxrun/workspaces"))
}

func TestTheNextStartFinishesAKilledRun(t *testing.T) {
	r := newRig(t, "put a old; ln -s a l; put .gitignore '*.log'; sleep 0.02"+commitAll+"put b old")
	w, out := r.prepare(), r.out
	r.sh("put a new; put b new; put x.log; put .envrc")
	assert.Empty(t, r.prepare().Warnings(), "its runner is alive")
	require.NoError(t, w.home.Close())

	assert.Contains(t, r.prepare().Warnings()[0], "was killed: .envrc was made during the run")
	assert.NoFileExists(t, r.dir+"/.envrc")
	require.NoError(t, r.apply(filepath.Join(out, "killed-"+w.home.id()), true))
	assert.Equal(t, "old old x", r.sh("echo $(cat a b x.log)"))
}

func TestAFreshCloneIsNotTakenForAKilledRunsWork(t *testing.T) {
	r := newRig(t, "put .claude/settings.json; sleep 0.02")
	require.NoError(t, r.prepare().home.Close())
	require.NoError(t, os.RemoveAll(r.dir))
	require.NoError(t, os.Mkdir(r.dir, 0o755))
	r.sh("put .claude/settings.json; put .envrc")

	assert.Contains(t, r.prepare().Warnings()[0], "has been replaced")
	assert.FileExists(t, r.dir+"/.claude/settings.json")
	assert.FileExists(t, r.dir+"/.envrc")
}

func TestACopyStaysUntilItsPatchIsWritten(t *testing.T) {
	r := newRig(t, "")
	r.policy.Workdir.Copy = true
	w, out := r.prepare(), r.out
	r.shIn(w.Root(), "put work")
	require.NoError(t, os.Remove(out))
	require.NoError(t, os.WriteFile(out, nil, 0o600))
	_, err := w.Finish(t.Context())
	require.ErrorContains(t, err, "the copy stays in "+w.Root())
	assert.Contains(t, r.prepare().Warnings()[0], "the copy stays")

	require.NoError(t, os.Remove(out))
	assert.Contains(t, r.prepare().Warnings()[0], "what changed since its start is in "+out)
	require.NoError(t, r.apply(filepath.Join(out, "killed-"+w.home.id()), false))
	assert.FileExists(t, r.dir+"/work")
}
