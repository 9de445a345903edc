package project

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
	"github.com/sandboxrun/sandboxrun/policy"
)

const (
	sharedSettings = ".claude/settings.json"
	localSettings  = ".claude/settings.local.json"
	serversFile    = ".mcp.json"
	maxSettings    = 256 << 10
)

// SettingsFiles are the files whose deny rules the CLI would heed outside a sandbox.
var SettingsFiles = []string{sharedSettings, localSettings}

// Settings is a repository's settings and MCP servers in the policy's terms. None of it has been judged.
type Settings struct {
	Deny, Ask, Allow []rules.Rule
	Hooks            []Hook
	Servers          []Server
	// LeftOut says, a line each, what has no such terms. It quotes the repository.
	LeftOut []string

	workdir
	file string
}

// ReadSettings reads .claude/settings.json and .mcp.json, and the deny and ask rules of one's own local settings.
func ReadSettings(dir string) *Settings {
	s := &Settings{workdir: openWorkdir(dir, nil)}
	for _, s.file = range []string{sharedSettings, localSettings, serversFile} {
		object, err := s.readObject(s.file)
		if err != nil {
			s.LeftOut = append(s.LeftOut, err.Error())
		}
		for key, value := range jsonedit.Members(object) {
			switch {
			case key == "$schema":
			case key == "permissions" && jsonedit.IsObject(value):
				s.permissions(value)
			case key == "hooks" && jsonedit.IsObject(value) && s.file == sharedSettings:
				s.hooks(value)
			case key == "mcpServers" && jsonedit.IsObject(value) && s.file != localSettings:
				s.servers(value)
			default:
				s.setting(key, value)
			}
		}
	}
	return s
}

// DenyRules returns those deny rules of a settings file that a policy can hold.
func DenyRules(dir, file string) ([]rules.Rule, error) {
	s := &Settings{workdir: openWorkdir(dir, nil), file: file}
	object, err := s.readObject(file)
	s.permissions(jsonedit.Get(object, "permissions"))
	return slices.DeleteFunc(s.Deny, IsException), err
}

// IsSettings reports whether a file is a settings file or an .mcp.json, by its name or by its keys.
func IsSettings(file string) bool {
	if slices.Contains([]string{"settings.json", "settings.local.json", serversFile}, filepath.Base(file)) {
		return true
	}
	object, _ := openWorkdir(filepath.Dir(file), nil).readObject(filepath.Base(file))
	hooks := jsonedit.Get(object, "hooks")
	return slices.ContainsFunc([][]byte{
		jsonedit.Get(object, "mcpServers"), jsonedit.Get(jsonedit.Get(object, "permissions"), "defaultMode"),
		jsonedit.Get(hooks, "PreToolUse"), jsonedit.Get(hooks, "PostToolUse"),
	}, func(value []byte) bool { return value != nil })
}

// readObject returns nil for a file that is missing or empty.
func (w workdir) readObject(name string) ([]byte, error) {
	text, err := w.readText(name, maxSettings)
	if errors.Is(err, errMissing) || err == nil && strings.TrimSpace(text) == "" {
		return nil, nil
	}
	var object []byte
	if err == nil {
		object, err = parseObject([]byte(text))
	}
	if err != nil {
		return nil, fmt.Errorf("%s %w", name, err)
	}
	return object, nil
}

func parseObject(text []byte) ([]byte, error) {
	value, err := hujson.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("is not JSON (%.200s)", strings.TrimPrefix(err.Error(), "hujson: "))
	}
	value.Minimize()
	object := value.Pack()
	if !jsonedit.IsObject(object) {
		return nil, errors.New("is not a JSON object")
	}
	return object, nil
}

func (s *Settings) leaveOut(format string, args ...any) {
	s.LeftOut = append(s.LeftOut, s.file+": "+fmt.Sprintf(format, args...))
}

var instead = map[string]string{
	"env":                               "variables go in env.set",
	"model":                             "the policy has agent.model",
	"sandbox":                           "hosts go in network.allow",
	"hooks":                             "only well-formed hooks of the shared settings are copied",
	"apiKeyHelper":                      "it would run on the host",
	"enabledPlugins":                    "a plugin brings hooks and settings of its own",
	"permissions.defaultMode":           "the policy has agent.mode",
	"permissions.additionalDirectories": "the sandbox has only the workdir",
}

func (s *Settings) setting(key string, value []byte) {
	why := "the policy has no such key"
	if reason, ok := instead[key]; ok {
		why = reason
	}
	if key == "env" && jsonedit.IsObject(value) {
		// The values may be secrets, above all in local settings.
		var names []string
		for name := range jsonedit.Members(value) {
			names = append(names, name)
		}
		value = []byte(strings.Join(names, ", "))
	}
	s.leaveOut("%.100s (%s): %.200s", key, why, value)
}

func (s *Settings) permissions(object []byte) {
	lists := map[string]*[]rules.Rule{"deny": &s.Deny, "ask": &s.Ask, "allow": &s.Allow}
	for key, value := range jsonedit.Members(object) {
		list := lists[key]
		switch {
		case key == "allow" && s.file == localSettings:
			s.leaveOut("permissions.allow (these rules are one person's)")
		case list == nil || !jsonedit.IsArray(value) && !jsonedit.IsString(value):
			s.setting("permissions."+key, value)
		default:
			*list = append(*list, s.rules(key, value)...)
		}
	}
}

func (s *Settings) rules(key string, value []byte) (list []rules.Rule) {
	if jsonedit.IsString(value) {
		value = fmt.Appendf(nil, "[%s]", value)
	}
	for _, item := range jsonedit.Members(value) {
		written := jsonedit.String(item)
		if !strings.Contains(written, "(") {
			written = strings.TrimSuffix(written, ":*") // "Edit:*" can only mean every call
		}
		rule, err := rules.Parse(written)
		if err == nil {
			err = (&policy.Policy{Permissions: policy.Permissions{Deny: []policy.Rule{{Rule: written}}}}).Validate()
		}
		if err != nil {
			s.leaveOut("the %s rule %.200s (%.300v)", key, item, err)
		} else {
			list = append(list, usual(rule))
		}
	}
	return list
}

// usual spells a path rule with Read or Edit, which stand for all file tools.
func usual(r rules.Rule) rules.Rule {
	if tool, ok := map[rules.Access]string{rules.Read: "Read", rules.Write: "Edit"}[r.Access()]; ok {
		r.Tool = tool
	}
	return r
}

// IsException reports whether a rule takes paths off the rules before it.
func IsException(r rules.Rule) bool {
	return r.Access() != rules.NoPath && strings.HasPrefix(r.Spec, "!")
}

// Covers reports whether one deny rule does all that another does, however the two are spelled.
func Covers(outer, inner rules.Rule) bool {
	if outer.Access() == rules.NoPath || outer.Access() != inner.Access() {
		return outer == inner || outer.Includes(inner)
	}
	a, _ := pathrule.Parse(outer.Spec) // rules.Parse has parsed both
	b, _ := pathrule.Parse(inner.Spec)
	return a.String() == b.String() || usual(outer).Includes(inner)
}
