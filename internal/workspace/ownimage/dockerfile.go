package ownimage

import (
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strings"
)

const everything = "."

var (
	comment      = regexp.MustCompile(`(?m)^[ \t]*(#.*)?\n`)
	continuation = regexp.MustCompile(`\\[ \t]*\n`)
	otherEscape  = regexp.MustCompile("(?im)^#\\s*escape\\s*=\\s*`")
	// instruction gives the name, the flags and the arguments.
	instruction = regexp.MustCompile(`(?im)^[ \t]*(?:ONBUILD[ \t]+)?(COPY|ADD|RUN)[ \t]+((?:--\S+[ \t]+)*)(.*)$`)
	otherMount  = regexp.MustCompile(`[=,](from=|type=(cache|tmpfs|secret|ssh))`)
	mountSource = regexp.MustCompile(`[=,](?:source|src)=([^,]+)`)
	notAFile    = regexp.MustCompile(`^(<<|git@|\w+://)`)
)

// sourcesOf returns the patterns of what a Dockerfile takes from its context.
// Docker gets nothing else, so a mistake here fails a build, and leaves no stale image.
func sourcesOf(dockerfile string) (sources []string) {
	if otherEscape.MatchString(dockerfile) {
		return []string{everything}
	}
	lines := continuation.ReplaceAllString(comment.ReplaceAllString(dockerfile, ""), "")
	for _, match := range instruction.FindAllStringSubmatch(lines, -1) {
		flags := strings.Fields(match[2])
		if strings.EqualFold(match[1], "RUN") {
			sources = append(sources, mounted(flags)...)
		} else if !slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--from=") }) {
			sources = append(sources, copied(match[3])...)
		}
	}
	for i, source := range sources {
		if sources[i] = path.Join(".", path.Clean("/"+source)); strings.ContainsAny(source, `$"'\`) || strings.Contains(source, "**") {
			sources[i] = everything
		}
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}

func copied(arguments string) []string {
	var words []string
	if json.Unmarshal([]byte(arguments), &words) != nil {
		words = strings.Fields(arguments)
	}
	return slices.DeleteFunc(words[:max(0, len(words)-1)], notAFile.MatchString)
}

func mounted(flags []string) (sources []string) {
	for _, flag := range flags {
		if !strings.HasPrefix(flag, "--mount=") || otherMount.MatchString(flag) {
			continue
		}
		source := everything
		if match := mountSource.FindStringSubmatch(flag); match != nil {
			source = match[1]
		}
		sources = append(sources, source)
	}
	return sources
}
