//go:build recipes

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The recipe is a part of the example, which the tests of the action give to actionlint.
func TestRecipeBedrock(t *testing.T) {
	t.Parallel()
	steps := recipeBlocks(t, "Bedrock from GitHub Actions with OIDC", "yaml")[0]
	assert.Contains(t, recipeSource(t, "../docs/examples/github-bedrock.yml"), steps)
}
