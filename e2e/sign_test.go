package e2e

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

// keys makes a key pair, whose private half lies at name.
func (u *user) keys(name string, algorithm ...string) (sign, verify string) {
	u.host("openssl", append([]string{"genpkey", "-out", name, "-algorithm"}, algorithm...)...)
	public := filepath.Join(u.t.TempDir(), "key.pub")
	u.host("openssl", "pkey", "-in", name, "-pubout", "-out", public)
	return "--sign-key=" + u.path(name), "--verify-key=" + public
}

func TestSignedRecords(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	sign, verify := u.keys("key.pem", "ed25519")
	u.onHost("ln key.pem linked; put a" + firstCommit)
	const look = "cat key.pem linked; git show HEAD:key.pem; echo new >a; exit 3"
	for _, run := range []*invocation{u.sh("cat key.pem linked", sign), u.sh(look, sign, "--copy")} {
		assert.Empty(t, run.Stdout, run.Stderr)
		assert.Regexp(t, `SHA256:\S+, verified`, u.run("report", verify, run.Out).exits(0).Stdout)
	}
	failed := u.sh(look, sign, "--copy").exits(3)
	page := u.run("report", "--format=html", failed.Out).exits(0).Stdout
	assert.Contains(t, page, "NOT verified")
	assert.Contains(t, page, "&#34;copy&#34;: true")

	// A signed directory with a record's name does not vouch for the patch beside it.
	signed := u.sh("echo signed >b", sign, "--copy").exits(0)
	beside := t.TempDir()
	u.host("cp", "-r", signed.Out, filepath.Join(beside, record.ResultFile))
	u.host("cp", filepath.Join(failed.Out, record.PatchFile), beside)
	u.run("apply", verify, filepath.Join(beside, record.ResultFile)).exits(0)
	assert.NotContains(t, u.read("a"), "new")
	assert.Contains(t, u.read("b"), "signed")

	u.host("sed", "-i", "s/^+new/+bad/", filepath.Join(failed.Out, record.PatchFile))
	assert.Empty(t, u.run("report", verify, failed.Out).exits(1).Stdout)
	assert.Contains(t, u.run("apply", verify, failed.Out).exits(1).Stderr, "changes.patch was changed")
	assert.NotContains(t, u.read("a"), "bad")

	for _, i := range []*invocation{u.run("verify", sign).exits(0), u.sh("true", sign, "--runtime=none").exits(125)} {
		u.run("report", verify, i.Out).exits(0)
	}
	u.sh("true", "--sign-key=a").exits(2)
}
