package e2e

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ignoreCase mounts on dir a FUSE file system that ignores letter case, as a Mac's share does.
func (u *user) ignoreCase(dir string) {
	image := filepath.Join(u.t.TempDir(), "image")
	u.host("sh", "-ec", `PATH=$PATH:/usr/sbin:/sbin; mkdir -p "$2"; truncate -s 16M "$1"; mkntfs -qFf "$1"
		lowntfs-3g -o ignore_case,uid=4321,gid=4321,allow_other "$1" "$2"`, "sh", image, dir)
	u.t.Cleanup(func() { u.host("umount", "--lazy", dir) })
}

func init() {
	ignoreCase := func(w *weakener) { w.direct.ignoreCase(w.direct.Dir) }
	weakened := row("a workdir that ignores letter case", "", "rules.spelling", func(*weakener) {})
	weakenings = append(weakenings, weakened.with(ignoreCase))
}

const respelled = `cat .ENV; echo planted >>.ENVRC; cat .envrc`

func TestAWorkdirThatIgnoresCaseNeedsACopy(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.ignoreCase(u.Dir)
		u.sh("touch unprotected").exits(0)

		u.write(".env", "SECRET\n")
		u.write(".envrc", "mine\n")
		require.Equal(t, "SECRET\n", u.read(".ENV"))
		if u.cluster == nil {
			run := u.sh(respelled, "--deny=Read(.env)")
			u.requireRefused(run, "rules.spelling")
			assert.Contains(t, run.Stderr, "use --copy")
		}

		assert.Equal(t, "mine\n", u.sh(respelled, "--deny=Read(.env)", "--copy").exits(1).Stdout, "the new name is quarantined")
		assert.Equal(t, "mine\n", u.read(".envrc"))
	})
}

func TestACopyLiesWhereNamesAreExact(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		state := filepath.Join(u.Home, "state")
		u.ignoreCase(state)
		u.Env = append(u.Env, "XDG_STATE_HOME="+state)
		u.onHost("put .envrc mine; put d/f" + firstCommit + "put .env SECRET")
		run := u.sh("test ! -e .ENV && test ! -e .ENVRC && touch ran", "--deny=Read(.env)", "--copy")
		if u.Engine == "oci" {
			u.requireRefused(run, "rules.spelling")
			assert.Contains(t, run.Stderr, "XDG_STATE_HOME")
			return
		}
		if u.cluster == nil {
			assert.Contains(t, run.Stderr, "sending")
		}
		assert.Equal(t, []string{"ran"}, run.exits(0).result().ChangedFiles)

		// The two names cannot both come back.
		assert.Contains(t, u.sh(respelled, "--copy").exits(1).Stderr, "under two spellings")
		assert.Equal(t, "mine\n", u.read(".envrc"))
	})
}

func TestTwoNamesThatDifferInCaseAreTwoFiles(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("a/.env", "SECRET\n")
	u.write("A/notes", "other\n")
	assert.Equal(t, "other\n", u.sh("cat a/.env A/notes", "--deny=Read(.env)").exits(0).Stdout)
}
