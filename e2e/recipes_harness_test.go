//go:build recipes

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// recipeBlocks returns the code blocks of one language under a heading of docs/recipes.md.
// replacements are pairs of the page's text and the test's, such as a host and its stand-in.
func recipeBlocks(t *testing.T, heading, language string, replacements ...string) (blocks []string) {
	t.Helper()
	_, section, found := strings.Cut(recipeSource(t, "../docs/recipes.md"), "\n## "+heading+"\n")
	require.True(t, found, "there is no recipe %q", heading)
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, strings.NewReplacer(replacements...).Replace(block[1]))
	}
	require.NotEmpty(t, blocks, "the recipe %q has no %s block", heading, language)
	return blocks
}

// recipe returns the flag that names a recipe's first YAML block as the policy.
func (u *user) recipe(t *testing.T, heading string, replacements ...string) string {
	t.Helper()
	return u.policy(recipeBlocks(t, heading, "yaml", replacements...)[0])
}

func recipeSource(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(data)
}

func TestRecipesAllHaveATest(t *testing.T) {
	files, err := filepath.Glob("recipes*_test.go")
	require.NoError(t, err)
	var tests string
	for _, file := range files {
		tests += recipeSource(t, file)
	}
	for _, heading := range regexp.MustCompile(`(?m)^## (.*)`).FindAllStringSubmatch(recipeSource(t, "../docs/recipes.md"), -1) {
		assert.True(t, strings.Contains(tests, "(t, "+strconv.Quote(heading[1])), "no test runs the recipe %q", heading[1])
	}
}
