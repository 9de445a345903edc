package text

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// SizePattern matches what ParseSize accepts. It is valid in Go and in JSON Schema.
const SizePattern = `^[0-9]+(\.[0-9]+)? ?([kKmMgGtT][iI]?)?[bB]?$`

var sizeSyntax = regexp.MustCompile(SizePattern)

// ParseSize reads a positive number of bytes. As in Docker, 4g, 4GB, 4Gi and 4GiB are all binary.
func ParseSize(s string) (int64, error) {
	text := strings.ToLower(strings.TrimSpace(s))
	// go-units knows "gib", but not the "gi" of Kubernetes.
	n, err := units.RAMInBytes(strings.TrimSuffix(text, "i"))
	if !sizeSyntax.MatchString(text) || err != nil || n <= 0 || n > units.PiB {
		return 0, fmt.Errorf("%q is not a size: write a positive number and a unit, such as 512MiB or 4GiB", s)
	}
	return n, nil
}

var durationWords = strings.NewReplacer(
	" ", "",
	"hours", "h", "hour", "h", "hrs", "h", "hr", "h",
	"minutes", "m", "minute", "m", "mins", "m", "min", "m",
	"seconds", "s", "second", "s", "secs", "s", "sec", "s",
)

// ParseDuration reads a positive duration such as 90s, 1h30m or "10 minutes".
func ParseDuration(s string) (time.Duration, error) {
	text := strings.ToLower(strings.TrimSpace(s))
	// Claude Code's hooks count a bare number in seconds and CI systems in minutes.
	if n, err := strconv.ParseFloat(text, 64); err == nil && n > 0 {
		return 0, fmt.Errorf("%q has no unit: write %[2]ss for seconds or %[2]sm for minutes", s, text)
	}
	d, err := time.ParseDuration(durationWords.Replace(text))
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a duration: write a positive number and a unit, such as 90s, 30m or 2h", s)
	}
	return d, nil
}

var leadingDays = regexp.MustCompile(`^(\d{1,4}(?:\.\d+)?) ?(d|days?|w|weeks?) ?(\d.*)?$`)

// ParseAge is ParseDuration with days and weeks, as in 7d, 2w or 1d12h. An age may be 0.
func ParseAge(s string) (time.Duration, error) {
	text := strings.ToLower(strings.TrimSpace(s))
	if match := leadingDays.FindStringSubmatch(text); match != nil {
		days, _ := strconv.ParseFloat(match[1], 64) // the pattern admits only numbers
		if match[2][0] == 'w' {
			days *= 7
		}
		text = fmt.Sprintf("%fh%s", days*24, match[3])
	}
	age, err := time.ParseDuration(durationWords.Replace(text))
	if err != nil || age < 0 {
		return 0, fmt.Errorf("%q is not a duration: write a number and a unit, such as 12h, 7d or 4w", s)
	}
	return age, nil
}
