package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOutLosesNothing(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.onHost("put result.json mine; put theirs/result.json mine; put batch/.batch/.lock")
	u.inSandbox("put new", "--copy", "--out", "out").exits(0)
	const picture = "find . | sort; find . -type f | sort | xargs cat"
	before := u.onHost(picture)
	for says, out := range map[string]string{"both the workdir": ".", "its result.json": "theirs", "a batch": "batch"} {
		assert.Contains(t, u.sh("true", "--out", out).exits(2).Stderr, says)
	}
	u.sh("true", "--out", "out", "--image", "rootfs:missing", "--memory", "1").exits(2)
	assert.Equal(t, before, u.onHost(picture))

	u.sh("true", "--out", "out", "-C", u.Home).exits(125)
	assert.Contains(t, u.run("apply", "out").exits(2).Stderr, "there is a patch in out/previous")
	u.run("apply", "out/previous").exits(0)
	assert.FileExists(t, u.path("new"))
}

func TestReportsShowNoSecretOfThePatch(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const secret = "correct-horse-battery"
	run := u.inSandbox(`put config "key=$MY_TOKEN"`, u.policy("env: {set: {MY_TOKEN: "+secret+"}}")).exits(0)
	assert.Contains(t, run.Stderr, "changes.patch holds a secret")
	assert.Contains(t, u.read(run.Out+"/changes.patch"), secret)
	for _, format := range []string{"markdown", "html"} {
		shown := u.run("report", run.Out, "--format", format).exits(0).Stdout
		assert.Contains(t, shown, "key=[REDACTED]")
		assert.NotContains(t, shown, secret)
	}
}

func TestAFullOutKeepsTheEarlierContent(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.onHost("mkdir ../small; head -c 300K /dev/urandom >data; chmod 600 data; cp -p data ../data")
	full := u.inOwnMounts("mount -t tmpfs -o size=256k tmpfs ../small", "exec", "--out", "../small/out", "--", "rm", "data")
	assert.Contains(t, full.exits(1).Stderr, "the next start tries again")

	assert.Contains(t, u.sh("true").exits(0).Stderr, "could not write its results")
	u.run("apply", "--reverse", u.onHost("echo ../small/out/killed-*")).exits(0)
	assert.Equal(t, "600", u.onHost("cmp data ../data; stat -c %a data"))
}
