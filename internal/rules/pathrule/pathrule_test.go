package pathrule

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parse(t require.TestingT, text string) Pattern {
	p, err := Parse(text)
	require.NoError(t, err, text)
	return p
}

func TestMatch(t *testing.T) {
	for _, c := range []struct{ patterns, covered, free string }{
		{
			"tests/** ./tests/** tests/ tests tests/* tests/**/* **/tests/** TESTS/** tests//**",
			"tests/a tests/a/b sub/tests/a /workspace/tests/a Tests/a src/../tests/a", "tests2/a src/a /tmp/tests/a",
		},
		{"/tests/** //workspace/tests/** /workspace/tests/**", "tests/a", "sub/tests/a"},
		{".env ./.env **/.env", ".env a/b/.env", ".env.example a.env"},
		{"src/gen/*.go", "src/gen/a.go", "src/gen/x/a.go lib/src/gen/a.go"},
		{"*.{pem,key}", "a.pem x/b.key", "a.pub"},
		{"app/[id]/**", "app/[id]/page.tsx app/i/page.tsx", "app/x/page.tsx"},
		{"** * . ./ / /** //workspace/** //workspace /workspace", "a a/b .git/config", "/tmp/a"},
		{"~/.ssh/**", "/home/sandbox/.ssh/id", ".ssh/id"},
		{"//**/.env", "/tmp/.env a/.env", "env"},
		{"caf\u00e9/**", "cafe\u0301/a", "cafe/a"},
	} {
		for text := range strings.FieldsSeq(c.patterns) {
			p := parse(t, text)
			for name := range strings.FieldsSeq(c.covered) {
				assert.True(t, p.Match(name), "%s should cover %s", text, name)
			}
			for name := range strings.FieldsSeq(c.free) {
				assert.False(t, p.Match(name), "%s should not cover %s", text, name)
			}
		}
	}
}

func TestAllowRulesAreReadNarrowly(t *testing.T) {
	assert.True(t, parse(t, "src/**").Grants("src/a/b"))
	assert.False(t, parse(t, "src/**").Grants("lib/src/a"))
	assert.False(t, parse(t, "src/**").Grants("SRC/a"))
	assert.True(t, parse(t, "*.md").Grants("docs/a.md"))
}

func TestBadPatternsNameTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		" ": "empty", "../x": `".."`, `tests\unit`: "separate directories", `tests\**`: "separate directories",
		"a[": "unclosed", "{a/b,c}": "unclosed", "a\nb": "control", strings.Repeat("a/", 99): "parts",
		strings.Repeat("a", 5000): "longer",
	} {
		_, err := Parse(text)
		assert.ErrorContains(t, err, cause)
	}
}

func TestStringIsTheSpellingThatTheCLIHonours(t *testing.T) {
	for text, want := range map[string]string{
		"./tests/": "tests/**", "/tests/**": "//workspace/tests/**", "/workspace/tests/**": "//workspace/tests/**",
		".env": ".env", "~/x": "~/x", ".": "**", "!a.env": "!a.env",
	} {
		assert.Equal(t, want, parse(t, text).String())
	}
}

func TestHostPathsOfTheWorkdir(t *testing.T) {
	for _, text := range []string{"//home/me/app/.env", "/home/me/app/.env", "~/app/.env"} {
		p := parse(t, text).OnHost("/home/me/app", "/home/me")
		assert.True(t, p.Match(".env"), text)
		assert.True(t, p.InWorkdir(), text)
	}
	assert.False(t, parse(t, "~/.ssh/**").OnHost("/home/me/app", "/home/me").InWorkdir())
}

func TestExceptions(t *testing.T) {
	list := List{parse(t, "*.env"), parse(t, "/prod.env"), parse(t, "keys/"), parse(t, "![ps]*.env")}
	for name, want := range map[string]bool{"a.env": true, "sample.env": false, "prod.env": true, "keys/s.env": true} {
		_, got := list.Match(name)
		assert.Equal(t, want, got, name)
	}
}

func TestAnchoredKeepsOnlyPatternsUnderWay(t *testing.T) {
	start := List{parse(t, "tests/**"), parse(t, "**/dist/*.js"), parse(t, "out/**/*.map")}.Start()
	for name, want := range map[string]bool{"dist/tests/a": false, "dist/a.js": true, "out/x/a.map": true} {
		names := split(name)
		_, got := start.Enter(names[0]).Anchored().Find(names[1:], false)
		assert.Equal(t, want, got, name)
	}
}

func TestProtectedPatternsParse(t *testing.T) {
	var list List
	for _, text := range Protected() {
		list = append(list, parse(t, text))
	}
	for _, name := range []string{"lefthook.yml", ".lefthook-local.toml", "a/.vscode/tasks.json"} {
		_, ok := list.Match(name)
		assert.True(t, ok, name)
	}
}
