package httprule

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// readings holds a path's decoded segments twice, since servers disagree on
// whether %2F parts two segments. A path must match a pattern either way.
type readings [2][]string

// Pattern matches paths. * is any text within a segment, and ** any number of segments.
type Pattern struct {
	text     string
	readings readings
}

var (
	everyPath = Pattern{"/**", readings{{"**"}, {"**"}}}

	// npm writes @scope/name as @scope%2fname, and means the same.
	npmScope = regexp.MustCompile(`(?i)/(@|%40)([\w.~-]+)%2f`)
	// What some server or proxy takes for the end of a path, for a step up, or decodes again.
	ambiguous = regexp.MustCompile(`[\x00-\x1f\x7f\\;?#]|%[[:xdigit:]uU][[:xdigit:]]|/[. ]+(/|$)|//`)

	plainDots = strings.NewReplacer("%2e", ".", "%2E", ".")
	// No decoded path holds a NUL, so it can stand for a slash that parts nothing.
	keptSlashes = strings.NewReplacer("%2f", "\x00", "%2F", "\x00")

	errAmbiguous = errors.New(`servers read such a path in different ways, since it hides a dot segment, ` +
		`is encoded twice, or holds \, ;, ?, # or a control character`)
)

// Normalise resolves the dot segments and double slashes of an escaped path.
// The result is what is matched, and what the server must be sent. The error
// says that no pattern can match it.
func Normalise(escaped string) (string, error) {
	clean := path.Clean("/" + plainDots.Replace(escaped))
	if strings.HasSuffix(escaped, "/") && clean != "/" {
		clean += "/"
	}
	_, err := read(clean)
	return clean, err
}

func read(escaped string) (r readings, err error) {
	escaped = npmScope.ReplaceAllString(escaped, "/@$2/")
	decoded, err := url.PathUnescape(escaped)
	if err != nil || !utf8.ValidString(decoded) || ambiguous.MatchString(norm.NFKC.String(decoded)) {
		return r, errAmbiguous
	}
	kept, err := url.PathUnescape(keptSlashes.Replace(escaped))
	return readings{strings.Split(decoded, "/")[1:], strings.Split(kept, "/")[1:]}, err
}

func parsePattern(text string) (Pattern, error) {
	if !strings.HasPrefix(text, "/") {
		return Pattern{}, fmt.Errorf("the path %q does not start with /: write it as in /repos/acme/**", text)
	}
	r, err := read(text)
	misplaced := func(segment string) bool {
		return strings.ContainsAny(segment, "[]{}") || segment != "**" && strings.Contains(segment, "**")
	}
	if err != nil || slices.ContainsFunc(r[0], misplaced) {
		return Pattern{}, fmt.Errorf("the path %q would match nothing: "+
			"write it plainly and with no query, with * for a part of a segment and ** for whole segments", text)
	}
	return Pattern{text, r}, nil
}

// covers reports whether p matches a path, or every path that another pattern matches.
func (p Pattern) covers(r readings) bool {
	return match(p.readings[0], r[0]) && match(p.readings[1], r[1])
}

// match goes back only to the last **, which is enough and bounds its work.
func match(pattern, segments []string) bool {
	var afterStars, untried []string
	hasStars := false
	for len(segments) > 0 {
		switch {
		case len(pattern) > 0 && pattern[0] == "**":
			pattern = pattern[1:]
			hasStars = true
			afterStars = pattern
			untried = segments
		case len(pattern) > 0 && matchSegment(pattern[0], segments[0]):
			pattern = pattern[1:]
			segments = segments[1:]
		case hasStars:
			untried = untried[1:]
			pattern = afterStars
			segments = untried
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern, func(segment string) bool { return segment != "**" })
}

func matchSegment(pattern, segment string) bool {
	matched, _ := path.Match(pattern, segment) // parsePattern leaves * as the only special character
	return matched && segment != "**"
}
