// Package team turns a repository's set-up for Claude Code into lines of a
// starter policy. What would loosen the sandbox becomes a comment.
package team

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/claude/project"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
)

// maxItems keeps each list, with the starter's own rules, within what a policy may have.
const maxItems = 900

// Lines holds YAML, indented for its place. Each line starts with its line break.
type Lines struct {
	// Agent goes under agent, and Hooks under hooks.
	Agent, Hooks string
	// Permissions goes right after the last item of permissions.deny.
	Permissions string
	// LeftOut is a comment for the end of the file.
	LeftOut string
}

// Copy reads the project in dir.
func Copy(dir string) Lines {
	c := &copier{Settings: project.ReadSettings(dir), dir: dir}
	var lines Lines
	lines.Permissions = c.rules("deny", c.Deny) + section("ask", c.rules("ask", c.Ask)) + section("allow", c.rules("allow", c.Allow))
	lines.Agent = c.folders() + section("mcp_servers", c.servers())
	lines.Hooks = section("custom", c.hooks())
	if len(c.LeftOut) > 0 {
		lines.LeftOut = "\n\n# Left out of the project's set-up for Claude Code:"
	}
	for _, line := range c.LeftOut[:min(len(c.LeftOut), maxItems)] {
		lines.LeftOut += "\n# - " + comment(line)
	}
	if more := len(c.LeftOut) - maxItems; more > 0 {
		lines.LeftOut += fmt.Sprintf("\n# - and %d more", more)
	}
	return lines
}

type copier struct {
	*project.Settings
	dir  string
	deny []policy.Rule
}

func (c *copier) leaveOut(format string, args ...any) {
	c.LeftOut = append(c.LeftOut, fmt.Sprintf(format, args...))
}

// comment keeps the repository's text on one line, and free of what YAML refuses even there.
func comment(line string) string {
	return strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) {
			return r
		}
		return '?'
	}, text.Line(line))
}

// item writes one entry of a list or a mapping, as a comment if there is a doubt. Every value in it has been quoted.
func item(entry, doubt string) string {
	if doubt == "" {
		return "\n    " + entry
	}
	return "\n    # " + entry + " # " + comment(doubt)
}

// section is a comment too if all of its items are.
func section(key, items string) string {
	switch {
	case items == "":
		return ""
	case strings.Count(items, "\n") == strings.Count(items, "\n    # "):
		return "\n  # " + key + ":" + items
	}
	return "\n  " + key + ":" + items
}

// mistake returns why `check` would refuse a policy, or nil.
func mistake(p *policy.Policy) error {
	if err := p.Validate(); err != nil {
		return err
	}
	for _, finding := range lint.Policy(p, lint.Use{Mode: policy.ModeDefault}) {
		if finding.Severity == lint.Error {
			return errors.New(finding.Message)
		}
	}
	return nil
}

func (c *copier) rules(list string, all []rules.Rule) (items string) {
	seen := map[rules.Rule]bool{}
	for _, rule := range all {
		if seen[rule] {
			continue
		}
		if seen[rule] = true; len(seen) > maxItems {
			c.leaveOut("the %s rule %.200s (a list has at most %d)", list, rule, maxItems)
			continue
		}
		entry := policy.Rule{Rule: rule.String()}
		var doubt string
		switch err := mistake(&policy.Policy{Permissions: policy.Permissions{Deny: []policy.Rule{entry}}}); {
		case err != nil:
			doubt = err.Error()
		case list == "allow":
			doubt = "it would run unasked"
		case project.IsException(rule):
			doubt = "an exception lifts the rules before it"
		case list == "deny":
			c.deny = append(c.deny, entry)
		}
		items += item("- "+strconv.Quote(entry.Rule), doubt)
	}
	return items
}

func (c *copier) folders() (lines string) {
	for _, folder := range []struct {
		key, name string
		agent     policy.Agent
	}{
		{"skills", project.SkillsDir, policy.Agent{Skills: []string{project.SkillsDir}}},
		{"subagents", project.SubagentsDir, policy.Agent{Subagents: []string{project.SubagentsDir}}},
	} {
		if !c.has(folder.name) {
			continue
		}
		loaded, err := project.Load(&policy.Policy{Agent: folder.agent, Permissions: policy.Permissions{Deny: c.deny}}, c.dir)
		if err != nil {
			c.leaveOut("%v", err)
			continue
		}
		lines += fmt.Sprintf("\n  %s: [%s]", folder.key, folder.name)
		for _, note := range loaded.Notes {
			c.leaveOut("%s", note.Text)
		}
	}
	for _, other := range [][2]string{
		{".claude/commands", "make each a skill"},
		{".claude/rules", "name its files in agent.instructions"},
		{".claude/output-styles", "name one in agent.instructions"},
		{"CLAUDE.local.md", "it is one person's"},
	} {
		if c.has(other[0]) {
			c.leaveOut("%s (%s)", other[0], other[1])
		}
	}
	return lines
}

func (c *copier) has(name string) bool {
	_, err := os.Lstat(filepath.Join(c.dir, name))
	return err == nil
}

func (c *copier) hooks() (items string) {
	for i, hook := range c.Hooks {
		if i >= maxItems {
			c.leaveOut("the %s hook %.200s (a list has at most %d)", hook.Event, hook.Run, maxItems)
			continue
		}
		if err := mistake(&policy.Policy{Hooks: policy.Hooks{Custom: []policy.Hook{hook.Hook}}}); err != nil {
			hook.Doubt = err.Error()
		}
		entry := "- {event: " + string(hook.Event)
		if hook.Matcher != "" {
			entry += fmt.Sprintf(", matcher: %q", hook.Matcher)
		}
		entry += fmt.Sprintf(", run: %q, timeout: %.0fs", hook.Run, hook.Timeout.Seconds())
		if hook.Async {
			entry += ", async: true"
		}
		items += item(entry+"}", hook.Doubt)
	}
	return items
}

func (c *copier) servers() (items string) {
	taken := map[string]bool{}
	for _, server := range c.Servers {
		var doubt string
		p := &policy.Policy{Agent: policy.Agent{MCPServers: map[string]policy.MCPServer{server.Name: server.MCPServer}}}
		switch err := p.Validate(); {
		case err != nil:
			doubt = err.Error()
		case taken[strings.ToLower(server.Name)]:
			doubt = "an earlier server has this name"
		case server.URL != "":
			doubt = "it needs a host, under network.http: " + lint.EntryFor(server.MCPServer)
		default:
			taken[strings.ToLower(server.Name)] = true
			c.variables(server)
		}
		items += item(fmt.Sprintf("%.100q: {%s}", server.Name, serverKeys(server.MCPServer)), doubt)
	}
	return items
}

// variables names what a local server wants of the host. The repository does not get to pick that.
func (c *copier) variables(server project.Server) {
	values := slices.Concat([]string{server.Command}, server.Args, slices.Sorted(maps.Values(server.Env)))
	var names []string
	for _, v := range claude.Variables(strings.Join(values, " ")) {
		names = append(names, v.Name)
	}
	if len(names) > 0 {
		c.leaveOut("the host's variables for the MCP server %s (see env.pass and network.http): %s", server.Name, text.FirstFew(names))
	}
}

func serverKeys(s policy.MCPServer) string {
	var keys []string
	add := func(wanted bool, key string) {
		if wanted {
			keys = append(keys, key)
		}
	}
	var args []string
	for _, arg := range s.Args {
		args = append(args, strconv.Quote(arg))
	}
	add(s.Command != "", fmt.Sprintf("command: %q", s.Command))
	add(len(args) > 0, "args: ["+strings.Join(args, ", ")+"]")
	add(len(s.Env) > 0, "env: "+mapping(s.Env))
	add(s.URL != "", fmt.Sprintf("url: %q", s.URL))
	add(len(s.Headers) > 0, "headers: "+mapping(s.Headers))
	return strings.Join(keys, ", ")
}

func mapping(values map[string]string) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, fmt.Sprintf("%q: %q", name, values[name]))
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}
