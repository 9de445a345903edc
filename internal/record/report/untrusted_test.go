package report

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/html"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/internal/text"
)

// Each of these means something to a terminal, a CI runner, XML, HTML or Markdown.
var hostilePieces = []string{
	"\x1b[2J", "\u009b", "\r", "\x00", "\u202e", "\xff", "\n::error::x", "::stop-commands::x", "##[error]x", "]]>",
	"<script>document.title='run'</script>", "<img src=x>", `"><b>`, "</details>", "</title>", "<!--", "&lt;", "&",
	"|", `\|`, `\`, "`", "\n```\n", "\n~~~\n", "\n\n# x", "# x", "- x", "1. x", "---", "===", "> x", "    x", "**x**", "_x_",
	"~~x~~", "[x](y)", "![x](y)", "[^1]", "[ ] x", "https://example.com", "www.example.com", "x@example.com", " ", "\n", "x",
}

var hostileText = rapid.Custom(func(t *rapid.T) string {
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom(hostilePieces), 1, 6).Draw(t, "pieces"), "")
})

func TestNoFormatActsOnATerminalOrACILog(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		records := filledRecords(hostileText.Draw(t, "text"))
		for _, format := range Formats {
			out := render(t, Format(format), records...)
			require.Equal(t, text.Block(out), out, format)
		}
		require.True(t, json.Valid([]byte(render(t, JSON, records...))))
		require.Equal(t, parseJUnit(t, filledRecords("x")...).Tests, parseJUnit(t, records...).Tests)
	})
}

// elements counts the elements of an HTML document by tag and attribute names, and gives its text.
func elements(t require.TestingT, document string) (counts map[string]int, text string) {
	root, err := html.Parse(strings.NewReader(document))
	require.NoError(t, err)
	counts = map[string]int{}
	var all strings.Builder
	for node := range root.Descendants() {
		switch node.Type {
		case html.TextNode:
			all.WriteString(node.Data)
		case html.ElementNode, html.CommentNode:
			name := node.Data
			for _, attribute := range node.Attr {
				name += " " + attribute.Key
			}
			counts[name]++
		}
	}
	return counts, all.String()
}

// gfm renders Markdown with GitHub's own parser, raw HTML let through.
func gfm(t require.TestingT, markdown string) string {
	cmd := exec.Command("cmark-gfm", "--unsafe",
		"-e", "table", "-e", "autolink", "-e", "strikethrough", "-e", "tasklist", "-e", "footnotes")
	cmd.Stdin = strings.NewReader(markdown)
	out, err := cmd.Output()
	require.NoError(t, err, "'make test' installs cmark-gfm")
	return string(out)
}

func TestMarkdownGetsNoMarkupFromARecord(t *testing.T) {
	plain, _ := elements(t, gfm(t, render(t, Markdown, filledRecords("x\nx")...)))
	assert.Positive(t, plain["table"])
	assert.Positive(t, plain["details"])
	rapid.Check(t, func(t *rapid.T) {
		got, _ := elements(t, gfm(t, render(t, Markdown, filledRecords(hostileText.Draw(t, "text")+"x")...)))
		for name, n := range got {
			if name != "br" {
				require.LessOrEqual(t, n, plain[name], name)
			}
		}
	})
}

func TestInlineMarkdownReadsAsItself(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		message := hostileText.Draw(t, "text")
		_, got := elements(t, gfm(t, "| "+inline(message)+" |\n|---|\n"))
		require.Equal(t, strings.TrimSpace(text.Line(message)), strings.TrimSpace(strings.ReplaceAll(got, "\u2060", "")))
	})
}
