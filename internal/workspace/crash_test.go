//go:build integration

package workspace

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
)

func atCrashPoint(t *testing.T, point int, do func()) {
	patch.CrashPoint = func() {
		if point--; point == 0 {
			do()
		}
	}
	t.Cleanup(func() { patch.CrashPoint = func() {} })
}

// dieAt does a job in a child, which kills itself at a crash point, and reports whether it got that far.
func (r *rig) dieAt(point int, job string) bool {
	r.t.Helper()
	child := exec.Command(os.Args[0], "-test.run=^"+r.t.Name()+"$")
	child.Env = append(os.Environ(),
		"CRASH_AT="+strconv.Itoa(point), "CRASH_JOB="+job, "CRASH_DIR="+r.dir, "CRASH_OUT="+r.out, "TMPDIR="+r.t.TempDir())
	output, err := child.CombinedOutput()
	if err != nil {
		require.EqualError(r.t, err, "signal: killed", "%s", output)
	}
	return err != nil
}

// isChild does the job of dieAt, if this process is its child.
func isChild(t *testing.T) bool {
	point, err := strconv.Atoi(os.Getenv("CRASH_AT"))
	if err != nil {
		return false
	}
	atCrashPoint(t, point, func() {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	})
	r := &rig{t: t, dir: os.Getenv("CRASH_DIR"), out: os.Getenv("CRASH_OUT")}
	switch job := os.Getenv("CRASH_JOB"); job {
	case "apply", "reverse":
		require.NoError(t, r.apply(r.out, job == "reverse"))
	case "recover":
		require.NoError(t, recoverApply(t.Context(), r.dir, func(string) {}))
	default:
		w, err := Prepare(t.Context(), Options{Dir: r.dir, RunDir: r.out})
		require.NoError(t, err)
		r.finish(w, job)
	}
	return true
}

const (
	crashFiles = "put edited; put deep/er/gone; chmod 700 deep; put to-dir; put to-file/a; mkdir hollow; sleep 0.02\n"
	crashWork  = "put edited new; rm -r deep to-dir to-file hollow; put to-dir/a; put to-file; put hollow; ln -s edited link\n"
)

func TestApplyKilledAtAnyPointIsWholeOrUndone(t *testing.T) {
	if isChild(t) {
		return
	}
	random := rand.New(rand.NewPCG(1, 2))
	r := newRig(t, crashFiles)
	from := exactPicture(t, r.dir)
	r.run(crashWork)
	to := exactPicture(t, r.dir)
	// Each round that gets through turns the direction round.
	job, next := "apply", "reverse"
	kills := 0
	for whole := true; ; kills++ {
		if whole {
			from, to = to, from
			job, next = next, job
		}
		if !r.dieAt(kills+1, job) {
			break
		}
		r.dieAt(1+random.IntN(12), "recover")
		require.NoError(t, recoverApply(t.Context(), r.dir, func(string) {}))
		now := exactPicture(t, r.dir)
		if whole = assert.ObjectsAreEqual(to, now); !whole {
			require.Equal(t, from, now, "%s, killed at %d", job, kills+1)
		}
		if !whole && random.IntN(3) == 0 {
			require.NoError(t, r.apply(r.out, job == "reverse"))
			whole = true
		}
	}
	assert.Greater(t, kills, 15)
	assert.Equal(t, to, exactPicture(t, r.dir))
	assert.Empty(t, r.sh("ls -A ~/.local/state/sandboxrun/journals"))
}

func TestUndoingAKilledApplySparesLaterWork(t *testing.T) {
	if isChild(t) {
		return
	}
	r := newRig(t, "put a old; put b old")
	r.onCopy("put a new; put b new")
	require.True(t, r.dieAt(7, "apply"))
	r.sh("test ! -e b; put a mine; mv ../work ../renamed")
	r.dir = filepath.Join(filepath.Dir(r.dir), "renamed")

	warnings := strings.Join(r.prepare().Warnings(), "\n")
	assert.Contains(t, warnings, "an earlier apply in "+r.dir+" was killed")
	assert.Contains(t, warnings, "could not be put back")
	assert.Equal(t, "mine old old", r.sh("echo $(cat a b .sandboxrun-apply-*/old/a)"))
}

func TestARunKilledAtAnyPointOfItsEndLosesNothing(t *testing.T) {
	if isChild(t) {
		return
	}
	point := 1
	for ; ; point++ {
		r := newRig(t, crashFiles+commitAll+"put untracked")
		r.out = t.TempDir()
		before, out := exactPicture(t, r.dir), r.out
		if !r.dieAt(point, crashWork+"rm untracked; put .envrc planted") {
			break
		}
		assert.Contains(t, strings.Join(r.prepare().Warnings(), "\n"), "was killed", point)
		assert.Equal(t, "planted", r.shIn(out, "find . -name .envrc -exec cat {} + | uniq"), point)
		require.NoError(t, r.apply(r.shIn(out, "echo $PWD/killed-*"), true), point)
		assert.Equal(t, before, exactPicture(t, r.dir), point)
	}
	assert.Greater(t, point, 6)
}

func TestEarlierContentStaysUntilThePatchIsWritten(t *testing.T) {
	r := newRig(t, "put untracked mine")
	w, out := r.prepare(), r.out
	r.sh(fmt.Sprintf("rm untracked; rmdir %s; put %[1]s", out))
	_, err := w.Finish(t.Context())
	require.ErrorContains(t, err, "the next start tries again")
	r.sh("put .envrc")
	assert.Contains(t, r.prepare().Warnings()[0], "could not write its results")

	require.NoError(t, os.Remove(out))
	assert.Contains(t, r.prepare().Warnings()[0], "what changed since its start is in "+out)
	assert.FileExists(t, r.dir+"/.envrc", "the workdir had been checked, so this is the user's")
	require.NoError(t, r.apply(r.shIn(out, "echo $PWD/killed-*"), true))
	assert.Equal(t, "mine", r.sh("cat untracked"))
}

func TestStateThatCannotBeFinishedIsKept(t *testing.T) {
	for _, c := range []struct{ spoil, mend, says string }{
		{"mv work renamed", "mv renamed work", "renamed or removed"},
		{"mv work renamed; cp -a renamed work", "rm -rf work; mv renamed work", "has been replaced"},
		{"cp $state saved; truncate -s -9 $state", "cp saved $state", "cannot be read"},
		{`cp $state saved; printf '\3\4\0\6' >$state`, "cp saved $state", "another version"},
	} {
		r := newRig(t, "mkdir ../other; put a; sleep 0.02"+commitAll)
		w := r.prepare()
		r.sh("put .envrc")
		w.Abandon()
		base, state := filepath.Dir(r.dir), "state="+w.home.path(stateFile)+"; "
		r.shIn(base, state+c.spoil)
		r.dir = base + "/other"
		warning := r.prepare().Warnings()[0]
		assert.Contains(t, warning, c.says)
		assert.Contains(t, warning, w.home.Path)

		// Even a start that is refused says what it has done for the killed run.
		r.shIn(base, state+c.mend)
		_, err := Prepare(t.Context(), Options{Dir: base + "/missing"})
		assert.ErrorContains(t, err, ".envrc was made during the run")
		assert.NoDirExists(t, w.home.Path)
	}
}
