package claude

import (
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/policy"
)

// ManagedDir holds what the CLI loads with no setting source.
const ManagedDir = "/etc/claude-code"

// SettingsPath is where the CLI looks for managed settings. It runs unguarded
// if it cannot read them, so their presence proves nothing.
const SettingsPath = ManagedDir + "/managed-settings.json"

// hookTimeout, in seconds, is out of the way: the host keeps each hook's time.
const hookTimeout = 7 * 24 * 60 * 60

type settings struct {
	Permissions struct {
		Deny  []string `json:"deny,omitempty"`
		Allow []string `json:"allow,omitempty"`
		// Directories are those in which the CLI works as freely as where it starts.
		Directories []string `json:"additionalDirectories,omitempty"`
	} `json:"permissions"`
	Hooks                 map[policy.Event][]matcher `json:"hooks"`
	AllowManagedHooksOnly bool                       `json:"allowManagedHooksOnly"`
	// The preflight asks a host that the sandbox cannot reach.
	SkipWebFetchPreflight bool `json:"skipWebFetchPreflight"`
	// The interactive CLI would ask whether bypassPermissions runs in a sandbox.
	SkipBypassPrompt bool `json:"skipDangerousModePermissionPrompt"`
}

type matcher struct {
	Hooks []hookCommand `json:"hooks"`
}

// hookCommand has arguments, so the CLI runs it with no shell. A hook that goes
// through a shell is switched off by CLAUDE_CODE_SHELL_PREFIX.
type hookCommand struct {
	Type      string   `json:"type"`
	Command   string   `json:"command"`
	Args      []string `json:"args"`
	Timeout   int      `json:"timeout"`
	OnFailure string   `json:"onFailure"`
}

// Settings returns the managed settings that hold the policy's deny and allow
// rules and run shim at each of the events. Ask rules are not among them: the
// CLI would deny such a call in bypassPermissions, even after its approval.
func Settings(p *policy.Policy, shim []string, events []policy.Event) ([]byte, error) {
	s := settings{
		Hooks:                 map[policy.Event][]matcher{},
		AllowManagedHooksOnly: true,
		SkipWebFetchPreflight: true,
		SkipBypassPrompt:      true,
	}
	for _, event := range events {
		s.Hooks[event] = []matcher{{[]hookCommand{{"command", shim[0], shim[1:], hookTimeout, "block"}}}}
	}
	// What cannot be told to the CLI is left to our hook and the mounts.
	deny, _ := FromTop(p, p.Permissions.Deny, pathrule.Pattern.Denied)
	allow, _ := FromTop(p, p.Permissions.Allow, pathrule.Pattern.Granted)
	var err error
	if s.Permissions.Deny, err = DenyRules(deny); err != nil {
		return nil, err
	}
	if s.Permissions.Allow, err = spell(allow, allowPath); err != nil {
		return nil, err
	}
	if p.Workdir.Cwd != "" {
		s.Permissions.Directories = []string{pathrule.Workdir}
	}
	if len(p.Agent.Skills) > 0 {
		// A skill's own files lie outside the workdir, where reading would need approval.
		s.Permissions.Allow = append(s.Permissions.Allow, "Read(/"+ManagedDir+"/.claude/skills/**)")
	}
	s.Permissions.Deny = append(s.Permissions.Deny, "EnterWorktree") // see noWorktree
	if !slices.Contains(p.Network.ServerTools, "web_search") {
		s.Permissions.Deny = append(s.Permissions.Deny, "WebSearch") // the gateway would refuse each search
	}
	return encode(s), nil
}

// FromTop makes paths absolute under workdir.cwd, since the CLI reads a relative one from where it
// starts. It has no absolute exception, so of a list that holds one no path is returned, and whole is false.
func FromTop(p *policy.Policy, list []policy.Rule, absolute func(pathrule.Pattern) string) (_ []policy.Rule, whole bool) {
	if p.Workdir.Cwd == "" {
		return list, true
	}
	var others, paths []policy.Rule
	excepts := false
	for _, entry := range list {
		rule, err := rules.Parse(entry.Rule)
		if err != nil || rule.Access() == rules.NoPath {
			others = append(others, entry)
			continue
		}
		pattern, _ := pathrule.Parse(rule.Spec) // rules.Parse has parsed it
		excepts = excepts || pattern.Negated()
		rule.Spec = absolute(pattern)
		paths = append(paths, policy.Rule{Rule: rule.String()})
	}
	if excepts {
		return others, false
	}
	return append(others, paths...), true
}

// DenyRules spells deny rules as the CLI heeds them.
func DenyRules(list []policy.Rule) ([]string, error) { return spell(list, denyPath) }

// spell writes rules as the CLI heeds them. It ignores a path in any rule but
// Read and Edit, and says nothing.
func spell(list []policy.Rule, path func(string) (string, error)) ([]string, error) {
	var spelled []string
	for _, entry := range list {
		rule, err := rules.Parse(entry.Rule)
		var below string
		if err == nil && rule.Access() != rules.NoPath {
			pattern, _ := pathrule.Parse(rule.Spec) // rules.Parse has parsed it
			below = pattern.Below()
			rule.Tool = map[rules.Access]string{rules.Read: "Read", rules.Write: "Edit"}[rule.Access()]
			rule.Spec, err = path(rule.Spec)
		}
		if err != nil {
			return nil, err
		}
		spelled = append(spelled, rule.String())
		if below != "" {
			spelled = append(spelled, rules.Rule{Tool: rule.Tool, Spec: below}.String())
		}
	}
	return spelled, nil
}

func denyPath(spec string) (string, error) {
	pattern, err := pathrule.Parse(spec)
	if err != nil {
		return "", err
	}
	return pattern.String(), nil
}

// allowPath does not widen the pattern as denyPath does.
func allowPath(spec string) (string, error) {
	if strings.HasPrefix(spec, pathrule.Workdir+"/") {
		return "/" + spec, nil // to the CLI, an absolute path has two slashes
	}
	return spec, nil
}
