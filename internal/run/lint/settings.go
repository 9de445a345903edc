package lint

import (
	"os"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/policy"
)

func (c *checker) hooks() {
	for i, h := range c.Hooks.Custom {
		key := yamlfile.Index("hooks.custom", i)
		if h.Event == policy.PermissionRequest &&
			(c.mode == policy.ModeDontAsk || c.mode == policy.ModeBypass && len(c.ask) == 0) {
			c.warn(key, "use the event PreToolUse, or set agent.mode to default",
				"this PermissionRequest hook never runs: mode %s asks about nothing", c.mode)
		}
		aboutTools := []policy.Event{policy.PreToolUse, policy.PostToolUse, policy.PostToolUseFailure, policy.PermissionRequest}
		if slices.Contains(aboutTools, h.Event) {
			c.matcher(key+".matcher", h.Matcher)
		}
	}
}

func (c *checker) matcher(key, matcher string) {
	pattern, err := rules.Matcher(matcher)
	if err != nil || matcher == "" || matcher == "*" || len(c.Agent.MCPServers) > 0 || strings.Contains(matcher, "mcp") {
		return
	}
	matches := func(tool string) bool {
		return slices.ContainsFunc(rules.ToolNames(tool), pattern.MatchString) && rules.Offered(c.Agent.Tools, tool)
	}
	if !slices.ContainsFunc(rules.Tools, matches) {
		c.warn(key, "write tools' names with no specifier, as in Bash or Edit|Write",
			"this hook never runs: matcher %q matches none of the agent's tools", matcher)
		return
	}
	for name := range strings.FieldsFuncSeq(matcher, func(r rune) bool { return strings.ContainsRune("|, ", r) }) {
		if nearest, edits := text.Nearest(name, rules.Tools); edits > 0 && edits <= 2 && toolLike.MatchString(name) {
			c.warn(key, "did you mean "+nearest+"?", "this hook never runs for %s: no tool has that name", name)
		}
	}
}

var toolLike = regexp.MustCompile(`^[A-Za-z]{4,}$`)

func (c *checker) redactions() {
	for i, r := range c.Hooks.Redact {
		// Read as if (?m) were set, a pattern changes only if it has a bare ^ or $.
		written, err := syntax.Parse(r.Pattern, syntax.Perl)
		byLine, errByLine := syntax.Parse(r.Pattern, syntax.Perl&^syntax.OneLine)
		if err == nil && errByLine == nil && !written.Equal(byLine) {
			c.warn(yamlfile.Index("hooks.redact", i), `start the pattern with (?m), or use \b`,
				"%s misses lines: ^ and $ mean the ends of a whole tool result", r.Pattern)
		}
	}
}

func (c *checker) network() {
	if len(c.Setup.Allow) > 0 && c.Setup.Run == "" {
		c.warn("setup.allow", "add setup.run, or move the hosts to network.allow",
			"setup.allow opens nothing: there is no set-up command")
	}
	if len(c.Network.PrivateRanges) > 0 && len(c.Network.Allow)+len(c.Setup.Allow)+len(c.Network.HTTP)+len(c.Setup.HTTP) == 0 {
		c.warn("network.private_ranges", "name the hosts in network.allow",
			"network.private_ranges opens nothing by itself: it says where allowed names may lead")
	}
	for i, entry := range c.Network.Allow {
		rule, err := hostrule.Parse(entry)
		if address, ok := rule.Host.Addr(); err == nil && ok && !address.IsLoopback() {
			c.warn(yamlfile.Index("network.allow", i), "allow the host by its name",
				"%s is an address: only clients that honour the proxy variables can reach it", entry)
		}
	}
}

func (c *checker) outputSchema() {
	if path := c.Agent.OutputSchema; path != "" {
		if _, err := claude.LoadSchema(path); err != nil {
			c.report(Error, "agent.output_schema", "the output schema cannot be used: "+err.Error(),
				`name a JSON Schema in one file, relative to the policy, with "type": "object"`)
		}
	}
}

func (c *checker) image() {
	if path, ok := strings.CutPrefix(c.Image, "rootfs:"); ok {
		if _, err := os.Stat(path); err != nil {
			c.warn("image", "name a directory or a tar file, relative to the policy", "the image cannot be used: %v", err)
		}
	}
}
