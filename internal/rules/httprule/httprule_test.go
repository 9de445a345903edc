package httprule

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func forPath(t require.TestingT, pattern string) List {
	rule, err := Parse(Entry{Host: "a.test", Paths: []string{pattern}})
	require.NoError(t, err)
	return List{rule}
}

func passes(l List, path string) bool {
	path, _ = Normalise(path)
	return len(l.Passing("GET", path)) > 0
}

func TestPaths(t *testing.T) {
	for pattern, paths := range map[string][2]string{
		"/repos/acme/**": {
			"/repos/acme /repos/acme/ /repos/acme/a/b //repos//acme/./a /x/../repos/%61cme/a /repos/acme/branches/a%2Fb /repos/acme/.git",
			"/repos/acme2 /repos/ACME/a /repos/acme/../b /repos/acme/%2e%2E/b /repos/acme/..%2fb /repos/acme/a%2f..%2f..%2fb " +
				"/repos/acme/%252e%252e/b /repos/acme/..;/b /repos/acme/..%5cb /repos/acme/..%20/b /repos/acme/%00 /repos/acme%2fb " +
				"/repos/acme/%c0%ae%c0%ae/b /repos/acme/%ef%bc%8e%ef%bc%8e/b /repos/acme/%25u002e /repos/acme/%zz",
		},
		"/**/git-upload-pack": {
			"/a/b.git/git-upload-pack",
			"/a/git-receive-pack /a/git-receive-pack%3f/git-upload-pack /a/git-receive-pack%23/git-upload-pack /a%2fgit-upload-pack",
		},
		"/@acme/**":            {"/@acme%2fui /%40acme%2Fui /@acme/ui/-/ui-1.0.0.tgz", "/@other%2fui /@acme%2f..%2fx /@acme%2f../x"},
		"/@acme%2f*":           {"/@acme%2Fui /@acme/ui", "/@acme/ui/x"},
		"/projects/a%2Fb/**":   {"/projects/a%2fb/issues", "/projects/a/b/issues /projects/a%2Fbc"},
		"/simple/*/":           {"/simple/a/", "/simple/a /simple/a/b/"},
		"/bücher/*.txt":        {"/b%C3%BCcher/a%20b.txt", "/bucher/a.txt"},
		"/":                    {"/ /..", "/a"},
		"/a/**/b/**/c/**/d/**": {"/a/b/c/d", "/a" + strings.Repeat("/b/c", 5000)},
	} {
		for path := range strings.FieldsSeq(paths[0]) {
			assert.True(t, passes(forPath(t, pattern), path), "%s on %s", pattern, path)
		}
		for path := range strings.FieldsSeq(paths[1]) {
			assert.False(t, passes(forPath(t, pattern), path), "%s on %.80s", pattern, path)
		}
	}
}

func drawPath(t *rapid.T, segments ...string) string {
	return "/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(segments), 1, 5).Draw(t, "segments"), "/")
}

func TestPatternsAgreeWithARegexpAndCoverOnlyWhatTheyMatch(t *testing.T) {
	asRegexp := strings.NewReplacer("/**", "(/[^/]*)*", "*", "[^/]*")
	covered := 0
	rapid.Check(t, func(t *rapid.T) {
		pattern := drawPath(t, "a", "b", "*", "a*", "**")
		outer := forPath(t, pattern)
		inner := forPath(t, drawPath(t, "a", "ab", "*", "a*", "**"))
		for range 50 {
			path := drawPath(t, "a", "b", "ab")
			require.Equal(t, regexp.MustCompile("^"+asRegexp.Replace(pattern)+"$").MatchString(path), passes(outer, path), path)
			if outer.Covers(inner[0]) && passes(inner, path) {
				covered++
				require.True(t, passes(outer, path), path)
			}
		}
	})
	assert.Positive(t, covered)
}
