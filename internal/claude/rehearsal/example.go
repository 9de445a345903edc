package rehearsal

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
)

// filler stands for a wildcard. No program or file is likely to have this name.
const filler = "rehearsal"

// subtask is the prompt of a call that starts a subagent.
const subtask = "Do the subtask."

// example is a made-up call.
type example scripted.Call

func (e example) step() scripted.Step { return scripted.Use(e.Tool, e.Input) }

// read returns the call as the hooks would get it.
func (e example) read() hooks.Call {
	input, _ := json.Marshal(e.Input) // it holds only strings and numbers
	return claude.ReadCall(e.Tool, input)
}

func (e example) String() string { return strings.TrimSpace(e.Tool + " " + e.read().Subject) }

// exampleOfRule returns a call that the rule is about.
func exampleOfRule(rule rules.Rule) example {
	tool := fill(rule.Tool)
	subject := rule.Spec
	switch {
	case rule.Access() == rules.Read:
		return exampleOfTool("Read", pathFor(subject))
	case rule.Access() == rules.Write:
		return exampleOfTool("Write", pathFor(subject))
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
	return exampleOfTool(tool, subject)
}

// exampleOfMatcher returns a call that does nothing, of a tool that a hook's matcher covers.
func exampleOfMatcher(matcher string) example {
	re, err := rules.Matcher(matcher)
	for _, tool := range []string{"Bash", "Write", "Read", "Edit", "Agent", "Grep", "Glob", "WebFetch"} {
		if err != nil || re.MatchString(tool) {
			return exampleOfTool(tool, "")
		}
	}
	return exampleOfTool(matching(matcher), "")
}

// exampleOfTool fills in the rest of a tool's input. With no subject the call does nothing.
func exampleOfTool(tool, subject string) example {
	file := cmp.Or(subject, pathrule.Workdir+"/"+filler+".txt")
	inputs := map[string]scripted.Input{
		"Bash":      {"command": cmp.Or(subject, "true"), "timeout": 5000},
		"Read":      {"file_path": file},
		"Write":     {"file_path": file, "content": filler},
		"Edit":      {"file_path": file, "old_string": "", "new_string": filler},
		"Grep":      {"pattern": filler},
		"Glob":      {"pattern": filler},
		"Skill":     {"skill": cmp.Or(subject, filler)},
		"WebFetch":  {"url": "https://" + cmp.Or(subject, filler+".invalid") + "/", "prompt": filler},
		"WebSearch": {"query": filler},
		"Agent":     {"subagent_type": cmp.Or(subject, "general-purpose"), "description": filler, "prompt": subtask},
	}
	tool = rules.ToolNames(tool)[0]
	if input, ok := inputs[tool]; ok {
		return example{tool, input}
	}
	return example{tool, scripted.Input{}}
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
			return matching(strings.Replace(part, "[!", "[^", 1))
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
