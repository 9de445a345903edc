package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
)

// These tests give today's program the files that the first release left on a user's disk. When one fails,
// change the program and leave the files. ../testdata/v1/README.md says how they were made.

// releasedHome is where each command sees its user's files. Batch digests, shelves of conversations and a killed
// run's state all hold the workdir's path, so the files are put back at that path rather than rewritten.
const releasedHome = "/srv"

// releasedUser runs sandboxrun in a mount namespace in which work/, home/ and the records lie under releasedHome.
type releasedUser struct {
	*user
	top string
}

func newReleasedUser(t *testing.T) releasedUser {
	u := newUser(t)
	u.Engine = "oci" // a daemon would not see the namespace
	u.Env = append(u.Env, "HOME="+releasedHome+"/home")
	return releasedUser{u, filepath.Dir(u.Dir)}
}

func (u releasedUser) start(args ...string) *invocation {
	u.t.Helper()
	const enter = `mount --bind "$0" ` + releasedHome + `; cd ` + releasedHome + `/work; exec "$@"`
	unshare, err := exec.LookPath("unshare")
	require.NoError(u.t, err)
	i := u.command(args...)
	i.Cmd.Path = unshare
	i.Cmd.Args = slices.Concat([]string{"unshare", "--mount", "sh", "-ec", enter, u.top}, i.Cmd.Args)
	require.NoError(u.t, i.Cmd.Start())
	return i
}

func (u releasedUser) run(args ...string) *invocation {
	u.t.Helper()
	return u.start(args...).wait()
}

func diskFile(name string) string { return "../testdata/v1/disks/" + name + ".txt" }

// restore makes a user with the files of a stored disk. Each line of it has a mode, a path and the content.
func restore(t *testing.T, name string) releasedUser {
	u := newReleasedUser(t)
	disk, err := os.ReadFile(diskFile(name))
	require.NoError(t, err)
	for line := range strings.Lines(string(disk)) {
		var mode fs.FileMode
		var path, content string
		_, err := fmt.Sscanf(line, "%o %q %q", &mode, &path, &content)
		require.NoError(t, err, line)
		if strings.HasSuffix(path, "/") {
			require.NoError(t, os.MkdirAll(filepath.Join(u.top, path), mode))
		} else {
			require.NoError(t, os.WriteFile(filepath.Join(u.top, path), []byte(content), mode))
		}
	}
	return u
}

// birth returns when the workdir was made, in nanoseconds, or 0 if the file system does not say.
func (u releasedUser) birth() int64 {
	var stat unix.Statx_t
	require.NoError(u.t, unix.Statx(unix.AT_FDCWD, u.Dir, 0, unix.STATX_BTIME, &stat))
	return stat.Btime.Sec*1e9 + int64(stat.Btime.Nsec)
}

func (u releasedUser) onlyMatch(pattern string) string {
	u.t.Helper()
	found, err := filepath.Glob(filepath.Join(u.top, pattern))
	require.NoError(u.t, err)
	require.Len(u.t, found, 1, pattern)
	return found[0]
}

func TestReleasedRunIsReportedAppliedAndTakenBack(t *testing.T) {
	t.Parallel()
	u := restore(t, "run")
	for format, want := range map[string]string{
		"text": "notes.txt", "markdown": "notes.txt", "html": "notes.txt", "junit": `tests="56" failures="0"`,
	} {
		assert.Contains(t, u.run("report", "--format", format, "../run").exits(0).Stdout, want, format)
		assert.Contains(t, u.run("report", "--format", format, "../verified").exits(0).Stdout, "kernel.seccomp", format)
	}

	// The user has gone on working in the same file, so the patch needs the versions in changes.pack.
	u.write("notes.txt", strings.Replace(releasedNotes, "three", "the user's", 1))
	u.run("apply", "../run").exits(0)
	assert.Equal(t, "the agent's\ntwo\nthe user's\n", u.read("notes.txt"))
	assert.Equal(t, "\x00\xff", u.read("new/binary"))
	assert.Equal(t, "755\n", u.host("stat", "-c", "%a", "new/binary"))
	assert.NoFileExists(t, u.path("old.txt"))

	u.run("apply", "--reverse", "../run").exits(0)
	assert.Equal(t, "one\ntwo\nthe user's\n", u.read("notes.txt"))
	assert.Equal(t, " M notes.txt\n", u.host("git", "status", "--porcelain"))
}

const releasedNotes = "one\ntwo\nthree\n"

func TestReleasedConversationsResume(t *testing.T) {
	t.Parallel()
	u := restore(t, "conversations")
	m := u.model()
	for _, c := range []struct {
		args    []string
		earlier string
	}{
		{[]string{"claude", "--", "-p", "--continue", "Go on."}, "Asked of claude."},
		{[]string{"run", "--resume", "../run", "Go on."}, "Asked of run."},
	} {
		assert.Equal(t, "Done.\n", u.run(c.args...).exits(0).Stdout)
		assert.Contains(t, m.Last().Prompt, c.earlier)
		assert.Contains(t, m.Last().Text, "Go on.")
		require.Len(t, m.Last().Results, 1)
		assert.Equal(t, "marker-42", m.Last().Results[0].Text)
	}
}

func TestReleasedKilledRunIsFinishedByTheNextStart(t *testing.T) {
	t.Parallel()
	u := restore(t, "killed")
	// The state tells its workdir from a later one by the time of birth, which no call can set. So that one number
	// is replaced. Its inode numbers and ctimes stay stale, which only makes each file be compared by content.
	stored, err := strconv.ParseInt(u.read("../birth"), 10, 64)
	require.NoError(t, err)
	asGob := func(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)<<1) }
	stateFile := u.onlyMatch("home/.local/state/sandboxrun/workspaces/*/state")
	state := []byte(u.read(stateFile))
	require.Equal(t, 1, bytes.Count(state, asGob(stored)))
	u.write(stateFile, string(bytes.Replace(state, asGob(stored), asGob(u.birth()), 1)))
	require.FileExists(t, u.path(".envrc"))

	next := u.run("exec", "--", "true").exits(0)
	assert.Contains(t, next.Stderr, "an earlier run in /srv/work was killed")
	assert.NoFileExists(t, u.path(".envrc"))
	assert.Equal(t, "planted\n", u.read(u.onlyMatch("run/killed-*/quarantine/.envrc")))
	assert.Equal(t, "Made inside\nFirst\n", u.host("git", "log", "--format=%s"))
	assert.Equal(t, "1\t0\tdraft.txt\n1\t0\tnotes.txt\n",
		u.host("git", "apply", "--numstat", u.onlyMatch("run/killed-*/changes.patch")))
	assert.NoDirExists(t, filepath.Dir(stateFile))

	u.run("apply", "--reverse", u.onlyMatch("run/killed-*")).exits(0)
	assert.Equal(t, "the user's\n", u.read("draft.txt"), "what git did not hold comes from the state")
	assert.Equal(t, releasedNotes, u.read("notes.txt"))
}

// With no --out, so that the very same command has to find its directory.
var releasedBatch = []string{"batch", "--jobs=1", "--policy=../policy.yaml", "../tasks.yaml"}

func TestReleasedBatchResumesWithoutRepeatingATask(t *testing.T) {
	t.Parallel()
	u := restore(t, "batch")
	m := u.model().On("This is attempt 2", scripted.Write("/workspace/two", "2\n"))
	u.run(releasedBatch...).exits(1)
	out := u.onlyMatch("home/.local/state/sandboxrun/batches/*")
	assert.Equal(t, []string{"done success 1", "failed gate_failed 1", "halfway success 2", "waiting success 1"}, u.outcomes(out))
	assert.Empty(t, conversations(m, "Finish."))
	assert.Empty(t, conversations(m, "Fail."))
	assert.Len(t, conversations(m, "Grow."), 1, "only the attempt that was killed is made again")
	assert.Len(t, conversations(m, "Wait."), 1)

	u.run("apply", out).exits(0)
	assert.Equal(t, "done\n1\n2\n", u.host("cat", "done", "one", "two"))
}
