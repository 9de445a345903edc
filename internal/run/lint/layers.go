package lint

import (
	"os"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/policy"
)

// Layer is what enforces a rule.
type Layer string

// The layers, strongest first.
const (
	Kernel      Layer = "kernel"
	Gateway     Layer = "gateway"
	Hook        Layer = "hook"
	AfterTheRun Layer = "after the run"
)

// Layers lists the layers, strongest first.
var Layers = []Layer{Kernel, Gateway, Hook, AfterTheRun}

// Holds says what a layer holds against.
func (l Layer) Holds() string {
	return map[Layer]string{
		Kernel:      "holds against any process; a new file under a denied pattern is caught after the run",
		Gateway:     "holds against any process",
		Hook:        "holds against the CLI's own tools, by their text; a script can do the same unseen",
		AfterTheRun: "is checked when the agent's processes are gone",
	}[l]
}

// Enforced is a rule and the strongest layer that enforces it.
type Enforced struct {
	Rule  string `json:"rule"`
	Layer Layer  `json:"layer"`
	// Key is the rule's place in the policy, such as permissions.deny[0].
	Key  string `json:"key"`
	Line int    `json:"line"`
}

// Enforcement lists the policy's rules, for the workdir dir.
func Enforcement(p *policy.Policy, dir string) []Enforced {
	list := []Enforced{}
	add := func(key, rule string, layer Layer) { list = append(list, Enforced{rule, layer, key, p.Line(key)}) }
	addEach := func(key string, items []string) {
		for i, item := range items {
			add(yamlfile.Index(key, i), item, Gateway)
		}
	}
	c := newChecker(p)
	for _, r := range c.all() {
		if strings.HasPrefix(r.key, "permissions.deny") && mounted(r.Rule, dir) {
			add(r.key, r.String(), Kernel)
		} else {
			add(r.key, r.String(), Hook)
		}
	}
	addEach("network.allow", p.Network.Allow)
	addEach("setup.allow", p.Setup.Allow)
	addEach("network.http", described(p.Network.HTTP))
	addEach("setup.http", described(p.Setup.HTTP))
	addEach("network.server_tools", p.Network.ServerTools)
	if p.Agent.MaxTokens > 0 {
		add("agent.max_tokens", "max_tokens", Gateway)
	}
	for i, r := range p.Hooks.Redact {
		add(yamlfile.Index("hooks.redact", i), r.Pattern, Gateway)
	}
	for i, h := range p.Hooks.Custom {
		add(yamlfile.Index("hooks.custom", i), string(h.Event)+": "+h.Run, Hook)
	}
	if p.Hooks.Gate.Run != "" {
		add("hooks.gate", p.Hooks.Gate.Run, AfterTheRun)
	}
	if p.Agent.OutputSchema != "" {
		add("agent.output_schema", "output_schema", AfterTheRun)
	}
	return list
}

func mounted(r rules.Rule, dir string) bool {
	home, _ := os.UserHomeDir()
	pattern, err := pathrule.Parse(r.Spec)
	return r.Access() != rules.NoPath && err == nil && pattern.OnHost(dir, home).InWorkdir()
}
