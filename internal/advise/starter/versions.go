package starter

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A version here is a release series, such as 22 or 3.12: conda-forge lacks many patch releases.
const (
	major      = `(\d{1,3})`
	majorMinor = `(\d{1,3}\.\d{1,3})`
)

// pinned returns the version that a file of version managers gives a tool, which may have several names.
func (p *plan) pinned(names, version string) string {
	return p.find(`(?m)^\s*(?:`+names+`)(?:\s+|\s*=\s*\[?["']?)(?:[a-z-]+-|v)?`+version,
		".tool-versions", "mise.toml", ".mise.toml", ".sdkmanrc")
}

// pinnedIn returns the version in a file that holds nothing else, such as .nvmrc.
func (p *plan) pinnedIn(version string, files ...string) string {
	return p.find(`(?m)^\s*(?:[a-z-]+-|v)?`+version, files...)
}

func withVersion(name, version string) string { return strings.TrimSuffix(name+"="+version, "=") }

// series returns the format's versions from first to last, up or down.
func series(format string, first, last, step int) (versions []string) {
	for n := first; n != last+step; n += step {
		versions = append(versions, fmt.Sprintf(format, n))
	}
	return versions
}

// choose returns the first of the versions that a range allows, or "". The machine's own comes
// before the others, since the project's tests are known to its user on that one.
func choose(allowed, own string, versions []string) string {
	if slices.Contains(versions, own) && allows(allowed, own) {
		return own
	}
	if i := slices.IndexFunc(versions, func(v string) bool { return allows(allowed, v) }); i >= 0 {
		return versions[i]
	}
	return ""
}

// allows reports whether a range, as npm, pip or Poetry spell it, allows some release of a series.
func allows(allowed, version string) bool {
	allowed = regexp.MustCompile(`(\S+) - (\S+)`).ReplaceAllString(allowed, ">=$1 <=$2")
	comparison := regexp.MustCompile(`([<>=!~^]*)\s*v?(\d+(?:\.\d+)*)(\.[*xX])?(?:-[\w.]+)?`)
	return slices.ContainsFunc(strings.Split(allowed, "||"), func(alternative string) bool {
		return !slices.ContainsFunc(comparison.FindAllStringSubmatch(alternative, -1), func(c []string) bool {
			return !compares(numbers(version), c[1], numbers(c[2]))
		})
	})
}

func compares(version []int, operator string, bound []int) bool {
	shared := min(len(version), len(bound))
	order := slices.Compare(version[:shared], bound[:shared])
	isWithin := slices.ContainsFunc(bound[shared:], func(n int) bool { return n > 0 })
	switch {
	case operator == ">=":
		return order >= 0
	case operator == ">":
		return order > 0 || order == 0 && len(bound) > len(version)
	case operator == "<=":
		return order <= 0
	case operator == "<":
		return order < 0 || order == 0 && isWithin
	case operator == "!=":
		return order != 0 || len(bound) > len(version)
	case operator == "^", operator == "~=" && len(bound) == 2:
		return order >= 0 && version[0] == bound[0]
	}
	return order == 0
}

func numbers(version string) (parts []int) {
	for part := range strings.SplitSeq(version, ".") {
		n, _ := strconv.Atoi(part)
		parts = append(parts, n)
	}
	return parts
}

// submatch returns the last group of the expression's first match, or "".
func submatch(expression, s string) string {
	if match := regexp.MustCompile(expression).FindStringSubmatch(s); match != nil {
		return match[len(match)-1]
	}
	return ""
}
