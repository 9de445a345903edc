package rules

import (
	"cmp"
	"encoding/json"
	"net/url"
	"path"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
)

// Call is a tool call, as a PreToolUse hook is told of it.
type Call struct {
	Tool  string
	Input json.RawMessage
	// Cwd is what relative paths start from. It defaults to the workdir.
	Cwd string
}

// subject is the part of a call that specifiers are matched against.
type subject struct {
	tool   string
	script *script // of a tool that runs a command
	path   string  // of a file tool; absolute
	name   string  // a URL's host, a subagent's type or a skill
}

func newSubject(call Call) (*subject, error) {
	// A struct would also take "Command" for "command", which the CLI does not.
	var members map[string]json.RawMessage
	var err error
	if len(call.Input) > 0 {
		err = json.Unmarshal(call.Input, &members)
	}
	text := func(name string) (value string) {
		if raw, ok := members[name]; ok && err == nil {
			err = json.Unmarshal(raw, &value)
		}
		return value
	}
	s := &subject{tool: call.Tool}
	switch call.Tool {
	case "Bash", "Monitor":
		s.script = parseScript(text("command"))
	case "Read", "Edit", "Write", "MultiEdit":
		s.path = absolute(text("file_path"), call.Cwd)
	case "NotebookEdit":
		s.path = absolute(text("notebook_path"), call.Cwd)
	case "Grep", "Glob":
		s.path = absolute(text("path"), call.Cwd)
	case "WebFetch":
		if address, err := url.Parse(text("url")); err == nil {
			s.name = address.Hostname()
		}
	case "Agent", "Task":
		s.name = cmp.Or(text("subagent_type"), "general-purpose")
	case "Skill":
		s.name = text("skill")
	}
	s.name = strings.TrimSuffix(strings.ToLower(s.name), ".")
	return s, err
}

func absolute(name, cwd string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		return path.Join(pathrule.Home, rest)
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(cmp.Or(cwd, pathrule.Workdir), name)
}
