package rules

import (
	"cmp"
	"path"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
)

// Call is what rules need to know of a tool call.
type Call struct {
	Tool string
	// Command is the shell line of a tool that runs one.
	Command string
	// Path is the file or directory of a file tool.
	Path string
	// Name is a URL's host, a subagent's type or a skill.
	Name string
	// Cwd is what relative paths start from. It defaults to the workdir.
	Cwd string
}

// IsCommand reports whether the tool runs a shell line.
func (c Call) IsCommand() bool { return runsCommands(c.Tool) }

// Access tells what a file tool does with Path.
func (c Call) Access() Access { return toolAccess[c.Tool] }

// subject is the part of a call that specifiers are matched against.
type subject struct {
	tool   string
	script *script // of a tool that runs a command
	path   string  // of a file tool; absolute
	name   string
}

func newSubject(call Call) *subject {
	s := &subject{tool: call.Tool, name: strings.TrimSuffix(strings.ToLower(call.Name), ".")}
	if call.IsCommand() {
		s.script = parseScript(call.Command)
	}
	if call.Access() != NoPath {
		s.path = absolute(call.Path, call.Cwd)
	}
	return s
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
