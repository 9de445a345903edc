package record

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPatchWithASecretGetsAMaskedCopy(t *testing.T) {
	secret := regexp.MustCompile(`hunter22|(?m:^PIN=\d+)|BEGIN\nbody\nEND|[0-9a-f]{40}`)
	for _, c := range []struct{ name, content, masked string }{
		{"plain", "nothing\n", ""},
		{"binary", "\x00nothing", ""},
		{"plain", "a\nkey=hunter22", "+a\n+key=***\n\\ No newline"},
		{"anchored", "a\nPIN=1234\nb\n", "+a\n+***\n+b\n"},
		{"lines", "a\nBEGIN\nbody\nEND\nb\n", "+a\n+***\n+b\n"},
		{"hunter22", "a\n", "+++ b/***\n"},
		{"binary", "\x00" + strings.Repeat("filler \xff", 500) + "hunter22", "GIT binary patch\n"},
	} {
		work := t.TempDir()
		put(t, work, c.name, c.content)
		diff := exec.Command("git", "diff", "--no-index", "--binary", "--full-index", "/dev/null", c.name)
		diff.Dir = work
		diff.Env = []string{"GIT_CONFIG_NOSYSTEM=1"}
		patch, _ := diff.Output() // it exits with 1 for a difference
		require.NotEmpty(t, patch)

		d := create(t, t.TempDir())
		d.SetRedact(func(text string) string { return secret.ReplaceAllString(text, "***") })
		put(t, d.Path, PatchFile, string(patch))
		result := &Result{Status: Success}
		require.NoError(t, d.WriteResult(result))

		files := filesIn(t, d.Path)
		assert.Equal(t, string(patch), files[PatchFile])
		if c.masked == "" {
			assert.NotContains(t, files, MaskedPatchFile)
			assert.Empty(t, result.Warnings)
			continue
		}
		assert.Contains(t, files[MaskedPatchFile], c.masked)
		assert.NotRegexp(t, "hunter22|1234\n|body|literal", files[MaskedPatchFile])
		assert.Contains(t, files[ResultFile], "changes.patch holds a secret")
	}
}
