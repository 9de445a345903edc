// Package example makes up, for rehearsals, a tool call that a rule or a matcher
// covers, and a text that a regular expression matches.
package example

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
)

// filler stands for a wildcard. No program or file is likely to have this name.
const filler = "rehearsal"

// Subtask is the prompt of a call that starts a subagent.
const Subtask = "Do the subtask."

// Call is a tool with its input.
type Call struct {
	Tool  string
	Input map[string]any
}

// JSON returns the input.
func (c Call) JSON() json.RawMessage {
	data, _ := json.Marshal(c.Input) // it holds only strings and numbers
	return data
}

func (c Call) String() string {
	return strings.TrimSpace(c.Tool + " " + claude.Subject(c.JSON()))
}

// ForRule returns a call that the rule is about.
func ForRule(rule rules.Rule) Call {
	tool, subject := fill(rule.Tool), rule.Spec
	switch {
	case rule.Access() == rules.Read:
		tool, subject = "Read", pathFor(subject)
	case rule.Access() == rules.Write:
		tool, subject = "Write", pathFor(subject)
	case tool == "WebFetch":
		subject = fill(strings.TrimPrefix(subject, "domain:"))
	case strings.HasPrefix(tool, "mcp__") && strings.Count(tool, "__") == 1:
		tool += "__" + filler
	default:
		if prefix, ok := strings.CutSuffix(subject, ":*"); ok {
			subject = prefix + " *"
		}
		subject = fill(subject)
	}
	return call(tool, subject)
}

// ForMatcher returns a call that does nothing, of a tool that a hook's matcher covers.
func ForMatcher(matcher string) Call {
	re, err := claude.Matcher(matcher)
	for _, tool := range []string{"Bash", "Write", "Read", "Edit", "Agent", "Grep", "Glob", "WebFetch"} {
		if err != nil || re.MatchString(tool) {
			return call(tool, "")
		}
	}
	return call(Matching(matcher), "")
}

// call fills in the rest of a tool's input. With no subject the call does nothing.
func call(tool, subject string) Call {
	file := cmp.Or(subject, pathrule.Workdir+"/"+filler+".txt")
	inputs := map[string]map[string]any{
		"Bash":      {"command": cmp.Or(subject, "true"), "timeout": 5000},
		"Read":      {"file_path": file},
		"Write":     {"file_path": file, "content": filler},
		"Edit":      {"file_path": file, "old_string": "", "new_string": filler},
		"Grep":      {"pattern": filler},
		"Glob":      {"pattern": filler},
		"Skill":     {"skill": cmp.Or(subject, filler)},
		"WebFetch":  {"url": "https://" + cmp.Or(subject, filler+".invalid") + "/", "prompt": filler},
		"WebSearch": {"query": filler},
		"Agent":     {"subagent_type": cmp.Or(subject, "general-purpose"), "description": filler, "prompt": Subtask},
	}
	tool = claude.Names(tool)[0]
	if input, ok := inputs[tool]; ok {
		return Call{tool, input}
	}
	return Call{tool, map[string]any{}}
}

func fill(text string) string { return strings.ReplaceAll(text, "*", filler) }

var globPart = regexp.MustCompile(`\\.|\*+|\?|\[[^\]]+\]|\{[^}]*\}`)

// pathFor returns an absolute path in the sandbox that the pattern covers.
func pathFor(spec string) string {
	spec = strings.TrimPrefix(spec, "!")
	if strings.HasSuffix(spec, "/") {
		spec += "*"
	}
	path := globPart.ReplaceAllStringFunc(spec, func(part string) string {
		switch part[0] {
		case '\\':
			return part[1:]
		case '?':
			return "x"
		case '[':
			return Matching(strings.Replace(part, "[!", "[^", 1))
		case '{':
			first, _, _ := strings.Cut(part[1:len(part)-1], ",")
			return fill(first)
		}
		return filler
	})
	switch {
	case strings.HasPrefix(path, "//"):
		return path[1:]
	case strings.HasPrefix(path, "~/"):
		return pathrule.Home + path[1:]
	case strings.HasPrefix(path, pathrule.Workdir+"/"):
		return path
	}
	return pathrule.Workdir + "/" + strings.TrimPrefix(strings.TrimPrefix(path, "./"), "/")
}
