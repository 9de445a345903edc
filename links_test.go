package sandboxrun_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func manualPages(t *testing.T) []string {
	pages, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	require.Contains(t, pages, "docs/guide.md")
	return pages
}

func TestEveryLinkOfTheManualResolves(t *testing.T) {
	for _, page := range append(manualPages(t), "README.md") {
		assert.Empty(t, brokenLinks(t, page), "in %s", page)
	}
}

func TestTheReadmeLeadsToEveryPage(t *testing.T) {
	readme := readText(t, "README.md")
	for _, page := range manualPages(t) {
		assert.True(t, strings.Contains(readme, "]("+page+")"), "add %s to the README's table of pages", page)
	}
}

func TestABrokenLinkIsFound(t *testing.T) {
	page := filepath.Join(t.TempDir(), "page.md")
	const content = "# The `gate`'s run\n```sh\n# comment\n```\n`[x](code)` [a](#the-gates-run) [b](page.md#comment) [c](gone.md)\n"
	require.NoError(t, os.WriteFile(page, []byte(content), 0o644))
	assert.Equal(t, []string{"page.md#comment", "gone.md"}, brokenLinks(t, page))
}

func brokenLinks(t *testing.T, page string) (broken []string) {
	prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(readText(t, page), ""), "")
	for _, match := range link.FindAllStringSubmatch(prose, -1) {
		if strings.Contains(match[1], "://") {
			continue
		}
		name, anchor, _ := strings.Cut(match[1], "#")
		target := page
		if name != "" {
			target = filepath.Join(filepath.Dir(page), name)
		}
		if _, err := os.Stat(target); err != nil || anchor != "" && !anchors(t, target)[anchor] {
			broken = append(broken, match[1])
		}
	}
	return broken
}

// anchors returns those of a page's headings, as GitHub spells them.
func anchors(t *testing.T, page string) map[string]bool {
	found := map[string]bool{}
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(readText(t, page), ""), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		found[strings.ReplaceAll(words, " ", "-")] = true
	}
	return found
}
