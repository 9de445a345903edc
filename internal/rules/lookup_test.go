package rules

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestProgramsAreThoseThatPathMustHold(t *testing.T) {
	for line, want := range map[string]string{
		"cd api && CI=1 pnpm test | tee log":      "cd pnpm tee",
		"timeout 5 bash -c 'go vet'":              "timeout bash go",
		"npx jest; uv run pytest":                 "npx uv",
		"python3 -m pytest; .venv/bin/ruff check": "python3",
		". .venv/bin/activate && pytest":          "",
		"PATH=node_modules/.bin:$PATH jest":       "",
		"export PATH=~/go/bin:$PATH; gotestsum":   "",
		"command -v jq && jq . a":                 "",
		"check() { make; }; check":                "make",
		"$TOOL; 'a b'; 'x;y'":                     "",
	} {
		assert.Equal(t, want, strings.Join(Scan(line, Shell{}).Programs(), " "), line)
	}
}
