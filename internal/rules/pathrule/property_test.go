package pathrule

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func joined(parts ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(parts), 1, 4), func(names []string) string {
		return strings.Join(names, "/")
	})
}

var (
	paths = joined("a", "b", "ab", "a.go", ".env")
	globs = joined("a", "b", "ab", "*", "**", "a*", "*.go", "?", "[ab]", "[!a]*", ".env")
)

func TestAnchoredPatternsAgreeWithDoublestar(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := globs.Draw(t, "glob") + rapid.SampledFrom([]string{"/a", "/*.go", "/?"}).Draw(t, "last")
		p := parse(t, "/"+text)
		for _, name := range rapid.SliceOfN(paths, 30, 30).Draw(t, "paths") {
			want := false
			for prefix := name; prefix != "."; prefix = filepath.Dir(prefix) {
				want = want || doublestar.MatchUnvalidated(text, prefix)
			}
			require.Equal(t, want, p.Match(name), name)
		}
	})
}

func TestEveryWayOfAskingGivesOneAnswer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		prefix := rapid.SampledFrom([]string{"", "./", "/", "//workspace/", "//"}).Draw(t, "anchor")
		text := prefix + globs.Draw(t, "glob") + rapid.SampledFrom([]string{"", "/", "/**"}).Draw(t, "tail")
		p := parse(t, text)
		for _, name := range rapid.SliceOfN(paths, 30, 30).Draw(t, "paths") {
			want := p.Match(name)
			_, walked := List{p}.Start().Find(split(name), true)
			require.Equal(t, want, walked, "walking to %s", name)
			require.Equal(t, want, parse(t, p.String()).Match(name), "respelled, on %s", name)
			require.Equal(t, want, p.Match("/workspace/./x/../"+strings.ToUpper(name)), name)
			require.True(t, !want || p.Match(name+"/below"), "what lies below %s", name)
			require.True(t, want || !p.Grants(name), "an allow rule is wider than a deny rule on %s", name)
		}
	})
}

func TestAnyTextParsesOrFailsAndExactMatchesItself(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune(`ab/*?[]{},!~\. é`))).Draw(t, "text")
		if p, err := Parse(text); err == nil {
			p.Match(text)
			require.NotEmpty(t, p.String())
		}
		name := "x" + strings.ReplaceAll(text, "/", "")
		require.True(t, Exact(name).Match(name))
		require.False(t, Exact(name).Match(name+"x"))
	})
}

func TestIgnoreAgreesWithGit(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, exec.Command("git", "init", "-q", "--template=", dir).Run())
	line := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"", "", "/", "!", "!/", "#"}).Draw(t, "start") + globs.Draw(t, "glob") +
			rapid.SampledFrom([]string{"", "", "/", " ", "\r"}).Draw(t, "end")
	})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(line, 1, 5).Draw(t, "lines"), "\n") + "\n"
		names := rapid.SliceOfN(paths, 30, 30).Draw(t, "paths")
		require.NoError(t, os.WriteFile(filepath.Join(dir, ".gitignore"), []byte(text), 0o600))
		git := exec.Command("git", "-C", dir, "-c", "core.excludesFile=", "check-ignore", "--stdin")
		git.Stdin = strings.NewReader(strings.Join(names, "\n"))
		out, _ := git.Output()
		require.Contains(t, []int{0, 1}, git.ProcessState.ExitCode())
		for _, name := range names {
			_, got := Cursor{}.WithIgnore(text).Find(split(name), false)
			require.Equal(t, slices.Contains(strings.Fields(string(out)), name), got, name)
		}
	})
}
