package lint

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

func (c *checker) toolNames() {
	for i, tool := range c.Agent.Tools {
		c.knownTool(yamlfile.Index("agent.tools", i), "agent.tools has an item that does nothing", tool)
	}
}

func (c *checker) knownTool(key, consequence, tool string) bool {
	if rules.KnownTool(tool) {
		return true
	}
	message := fmt.Sprintf("%s: no tool is named %s", consequence, tool)
	if meant, ok := rules.Misspelled(tool); ok {
		c.report(Error, key, message, fmt.Sprintf("did you mean %s?", meant))
	} else {
		c.report(Warning, key, message, "name a tool such as Bash, Read or Edit; a command is written Bash(COMMAND *)")
	}
	return false
}

func (c *checker) spelling(list []rule) {
	for _, r := range list {
		if c.knownTool(r.key, r.String()+" can match nothing", r.Tool) {
			c.specifier(r)
		}
	}
}

func (c *checker) deadRules() {
	for _, r := range c.deny {
		// The kernel holds a path rule against every process, whatever the tools are.
		if r.Access() == rules.NoPath && r.Spec != "" {
			c.offered(r)
		}
	}
	for _, r := range c.ask {
		c.offered(r)
		c.shadowed(r, c.deny, "a deny")
	}
	for _, r := range c.allow {
		c.offered(r)
		c.shadowed(r, c.deny, "a deny")
		c.shadowed(r, c.ask, "an ask")
	}
}

func (c *checker) specifier(r rule) {
	nothing := func(cause, fix string) { c.report(Error, r.key, r.String()+" can match nothing: "+cause, fix) }
	switch {
	case r.CoversAll():
	case r.Access() != rules.NoPath:
		c.pathSpelling(r)
	case r.IsCommand():
		if strings.Contains(r.Spec, ":* ") {
			c.warn(r.key, `write " *" in its place`,
				`%s can match nothing but a literal colon: ":*" stands for arguments only at the end`, r)
		}
		if strings.HasPrefix(r.Spec, "^") || strings.Contains(r.Spec, `\s`) {
			c.warn(r.key, "write plain words, with * for any text",
				"%s can match nothing as a regular expression: it is taken literally", r)
		}
	case r.Tool == "WebFetch":
		if host, ok := strings.CutPrefix(strings.ToLower(r.Spec), "domain:"); !ok || strings.ContainsAny(host, "/ ") {
			nothing("WebFetch takes only a domain", "write WebFetch(domain:example.com)")
		}
	case !slices.Contains([]string{"Agent", "Task", "Skill"}, r.Tool):
		nothing(r.Tool+" takes no specifier", "write "+r.Tool+" alone")
	}
}

// shellSyntax finds a path in quotes, or one that starts with a variable.
var shellSyntax = regexp.MustCompile(`^(".*"$|'.*'$|\$\{?[A-Z_]+\}?/)`)

func (c *checker) pathSpelling(r rule) {
	if shellSyntax.MatchString(r.Spec) {
		c.warn(r.key, "write the bare path, from the top of the workdir",
			"%s is taken literally: no shell removes its quotes or fills in its variable", r)
	}
	usual := rules.Rule{Tool: "Read", Spec: r.Spec}
	if r.Access() == rules.Write {
		usual.Tool = "Edit"
	}
	if strings.HasPrefix(r.Spec, pathrule.Workdir+"/") {
		usual.Spec = strings.TrimPrefix(r.Spec, pathrule.Workdir)
	}
	if usual != r.Rule {
		c.warn(r.key, "write "+usual.String(),
			"%s holds here, but in Claude Code's own settings it would match nothing", r)
	}
}

func (c *checker) offered(r rule) {
	exists := func(tool string) bool { return r.CoversTool(tool) && rules.Offered(c.Agent.Tools, tool) }
	if slices.Contains(rules.Tools, r.Tool) && !slices.ContainsFunc(rules.Tools, exists) {
		c.warn(r.key, "add "+r.Tool+" to agent.tools, or remove the rule",
			"%s can match nothing: agent.tools does not offer %s", r, r.Tool)
	}
}

func (c *checker) shadowed(r rule, stronger []rule, kind string) {
	if i := slices.IndexFunc(stronger, func(s rule) bool { return s.Includes(r.Rule) }); i >= 0 {
		c.warn(r.key, "narrow the other rule, or remove this one",
			"%s can match nothing: %s is %s rule, and comes first", r, stronger[i], kind)
	}
}

// denied returns the deny rule, if any, that stops a Bash command.
func (c *checker) denied(command string) string {
	var config rules.Config
	for _, r := range c.deny {
		config.Deny = append(config.Deny, rules.Entry{Rule: r.String()})
	}
	set, err := rules.NewSet(config)
	if err != nil {
		return ""
	}
	return set.Decide(rules.Call{Tool: "Bash", Command: command}).Rule
}
