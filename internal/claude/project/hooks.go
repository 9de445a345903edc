package project

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
	"github.com/sandboxrun/sandboxrun/policy"
)

// Hook is a hook of the settings.
type Hook struct {
	policy.Hook
	// Doubt, if set, is why a person must look before this hook is used.
	Doubt string
}

// Server is an MCP server of .mcp.json.
type Server struct {
	Name string
	policy.MCPServer
}

// hookSeconds is the timeout of a hook that names none. The CLI waits far longer than our default.
const hookSeconds = 60

// approval finds an answer that approves a call, as JSON or as a program spells it.
var approval = lazy(`(?is)permission_?Decision.{0,40}?["']allow\\*["']|decision\W{1,12}approve\b|behavior\W{1,12}allow\b`)

func (s *Settings) hooks(object []byte) {
	for name, groups := range jsonedit.Members(object) {
		var event policy.Event
		if event.UnmarshalText([]byte(name)) != nil || !jsonedit.IsArray(groups) {
			s.leaveOut("the %.100s hooks (the policy has no such event, or they are no list): %.200s", name, groups)
			continue
		}
		for _, group := range jsonedit.Members(groups) {
			list := jsonedit.Get(group, "hooks")
			matcher := jsonedit.Get(group, "matcher")
			if !jsonedit.IsArray(list) || matcher != nil && !jsonedit.IsString(matcher) {
				s.leaveOut("a %s hook (it is malformed): %.200s", event, group)
				continue
			}
			for _, hook := range jsonedit.Members(list) {
				s.hook(policy.Hook{Event: event, Matcher: jsonedit.String(matcher)}, hook)
			}
		}
	}
}

func (s *Settings) hook(hook policy.Hook, object []byte) {
	var written struct {
		Type, Command, Shell, If string
		Args                     []string
		Timeout                  float64
		Async, Once              bool
	}
	if json.Unmarshal(object, &written) != nil || cmp.Or(written.Type, "command") != "command" || written.Shell == "powershell" {
		s.leaveOut("a %s hook (only a command for bash can be copied): %.200s", hook.Event, object)
		return
	}
	hook.Run = written.Command
	if written.Args != nil {
		hook.Run = commandLine(append([]string{written.Command}, written.Args...))
	}
	hook.Async = written.Async
	hook.Timeout = time.Duration(min(max(cmp.Or(written.Timeout, hookSeconds), 1), 3600)) * time.Second
	var doubt string
	switch {
	case hook.Event == policy.PermissionRequest || hook.Event == policy.PreToolUse && s.approves(hook.Run):
		doubt = "it can approve calls"
	case written.If != "" || written.Once:
		doubt = "the policy has no \"if\" or \"once\", so it would run more often"
	}
	s.Hooks = append(s.Hooks, Hook{hook, doubt})
	s.otherKeys("a "+string(hook.Event)+" hook", object, "type command shell if args timeout async once statusMessage onFailure")
}

func commandLine(args []string) string {
	for i, arg := range args {
		arg = strings.ReplaceAll(arg, "${CLAUDE_PROJECT_DIR}", pathrule.Workdir)
		args[i], _ = syntax.Quote(arg, syntax.LangBash) // it fails only for a NUL, which no argument can hold
	}
	return strings.Join(args, " ")
}

// approves looks into the command and the files that it names, and no further.
func (s *Settings) approves(line string) bool {
	names := rules.Scan(line, rules.Shell{Env: []string{"CLAUDE_PROJECT_DIR=."}}).Mentions()
	return approval().MatchString(line) || slices.ContainsFunc(names, func(name string) bool {
		script, _ := s.readText(strings.TrimPrefix(name, pathrule.Workdir+"/"), maxText)
		return approval().MatchString(script)
	})
}

func (s *Settings) servers(object []byte) {
	for name, server := range jsonedit.Members(object) {
		var written struct {
			Type     string
			Disabled bool
			policy.MCPServer
		}
		switch err := json.Unmarshal(server, &written); {
		case err != nil:
			s.leaveOut("the MCP server %.100s (it is malformed)", name)
		case written.Disabled:
			s.leaveOut("the MCP server %.100s (it is disabled)", name)
		case !slices.Contains([]string{"", "stdio", "http", "streamable-http"}, written.Type):
			s.leaveOut("the MCP server %.100s (its type is %.100s, and only stdio and http are supported)", name, written.Type)
		default:
			s.Servers = append(s.Servers, Server{name, written.MCPServer})
			s.otherKeys("the MCP server "+name, server, "type disabled command args env url headers description")
		}
	}
}

func (s *Settings) otherKeys(owner string, object []byte, known string) {
	for key := range jsonedit.Members(object) {
		if !slices.Contains(strings.Fields(known), key) {
			s.leaveOut("%.100s of %.100s (the policy has no such key)", key, owner)
		}
	}
}
