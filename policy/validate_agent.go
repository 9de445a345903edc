package policy

import (
	"fmt"
	"maps"
	"math"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

// maxRules bounds each list of rules and hooks: every tool call is matched against all of them.
const maxRules = 1000

var (
	agentVersion = regexp.MustCompile(`^\d+\.\d+\.\d+(-[0-9A-Za-z.]+)?$`)
	plainName    = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]*$`)
)

func (v *validator) agent() {
	a := &v.Agent
	oneOf(v, "agent.mode", a.Mode, modes)
	if a.Version != "" && !agentVersion.MatchString(a.Version) {
		v.fail("agent.version", "write all three numbers, as in 2.1.328", "%q is not an exact version", a.Version)
	}
	v.atLeast("agent.max_turns", float64(a.MaxTurns), 1, "write 1 or more")
	v.atLeast("agent.max_tokens", float64(a.MaxTokens), 1, "write 1 or more")
	v.atLeast("agent.max_budget_usd", a.MaxBudgetUSD, math.SmallestNonzeroFloat64, "write an amount above zero")
	tools := slices.Clone(a.Tools)
	for i, tool := range tools {
		if !plainName.MatchString(tool) {
			v.fail(yamlfile.Index("agent.tools", i), "list one name an item; a specifier belongs in permissions",
				"%q is not a tool's name", tool)
		}
		tools[i] = rules.CanonicalTool(tool)
	}
	respell(&a.Tools, tools)
	v.each("agent.skills", a.Skills, checkFolder)
	v.each("agent.subagents", a.Subagents, checkFolder)
	for _, name := range slices.Sorted(maps.Keys(a.MCPServers)) {
		key, server := yamlfile.Join("agent.mcp_servers", name), a.MCPServers[name]
		if !plainName.MatchString(name) {
			v.fail(key, `use letters, digits, "_" and "-"`, "%q cannot be part of a tool's name", name)
		}
		v.mcpServer(key, server)
	}
}

func (v *validator) mcpServer(key string, server MCPServer) {
	if server.URL == "" && len(server.Headers) == 0 {
		v.required(key, "command", server.Command)
		v.variables(key+".env", server.Env)
		return
	}
	if server.Command != "" || len(server.Args)+len(server.Env) > 0 {
		v.fail(key, "keep command, args and env, or url and headers", "a server is local or remote, and this one has keys of both")
	}
	address, err := url.Parse(server.URL)
	if err != nil || address.Scheme != "https" && address.Scheme != "http" || address.Hostname() == "" ||
		address.User != nil || strings.Contains(server.URL, "${") {
		// It is not quoted, since it may hold a password.
		v.fail(key+".url", "write https://HOST/PATH, and put a secret in headers",
			"this is no http(s) URL, or it has a user or a variable")
	}
	for _, name := range slices.Sorted(maps.Keys(server.Headers)) {
		if !plainName.MatchString(name) || strings.ContainsFunc(server.Headers[name], unicode.IsControl) {
			v.fail(key+".headers", "write NAME: VALUE, on one line", "%.100q is not a valid header", name)
		}
	}
}

func checkFolder(name string) error {
	if !filepath.IsLocal(name) || strings.HasPrefix(name, "~") {
		return fmt.Errorf("%q is not in the workdir: name a folder from the workdir's top", name)
	}
	return nil
}

// respell never writes into a list, which copies of the policy share, and
// writes nothing at all to a policy that is already right.
func respell[T comparable](list *[]T, usual []T) {
	if !slices.Equal(*list, usual) {
		*list = usual
	}
}

func oneOf[S ~string](v *validator, key string, value S, valid []S) {
	if value != "" && !slices.Contains(valid, value) {
		v.fail(key, text.Suggest(string(value), valid), "unknown value %q", value)
	}
}

func (v *validator) required(key, name, value string) {
	if strings.TrimSpace(value) == "" {
		v.fail(key, "add it, or remove the whole entry", "%q is missing or empty", name)
	}
}

func (v *validator) fits(key string, items int) bool {
	if items > maxRules {
		v.fail(key, "combine them with wildcards", "%d items are more than the limit of %d", items, maxRules)
	}
	return items <= maxRules
}

func (v *validator) permissions() {
	v.rules("permissions.deny", &v.Permissions.Deny)
	v.rules("permissions.ask", &v.Permissions.Ask)
	v.rules("permissions.allow", &v.Permissions.Allow)
	if a := v.Permissions.Approver; a != (Approver{}) {
		v.required("permissions.approver", "run", a.Run)
		v.atLeast("permissions.approver.timeout", float64(a.Timeout), 1, "write a time above zero")
	}
}

func (v *validator) rules(key string, written *[]Rule) {
	if !v.fits(key, len(*written)) {
		return
	}
	list := slices.Clone(*written)
	for i := range list {
		rule, err := rules.Parse(list[i].Rule)
		if v.check(yamlfile.Index(key, i), err); err == nil {
			list[i].Rule = rule.String()
		}
	}
	respell(written, list)
}

// misspelledDenials is no part of Load, so that `check` can list every other mistake beside these.
func (p *Policy) misspelledDenials() []yamlfile.Problem {
	v := validator{Policy: p}
	for i, entry := range p.Permissions.Deny[:min(len(p.Permissions.Deny), maxRules)] {
		rule, err := rules.Parse(entry.Rule)
		if meant, ok := rules.Misspelled(rule.Tool); ok && err == nil {
			v.fail(yamlfile.Index("permissions.deny", i), "did you mean "+meant+"?",
				"%s can match nothing: no tool is named %s", rule, rule.Tool)
		}
	}
	return v.found
}

func (v *validator) hooks() {
	h := v.Hooks
	// An empty gate would pass every run.
	if h.Gate != (Gate{}) || v.Line("hooks.gate") > 0 {
		v.required("hooks.gate", "run", h.Gate.Run)
		v.atLeast("hooks.gate.retries", float64(h.Gate.MaxRetries()), 0, "write 0 or more")
	}
	if v.fits("hooks.redact", len(h.Redact)) {
		for i, r := range h.Redact {
			v.check(yamlfile.Index("hooks.redact", i), checkRedaction(r))
		}
	}
	if v.fits("hooks.custom", len(h.Custom)) {
		for i, hook := range h.Custom {
			v.hook(yamlfile.Index("hooks.custom", i), hook)
		}
	}
}

func (v *validator) hook(key string, h Hook) {
	v.required(key, "event", string(h.Event))
	v.required(key, "run", h.Run)
	oneOf(v, key+".event", h.Event, events)
	oneOf(v, key+".where", h.Where, places)
	v.atLeast(key+".timeout", float64(h.Timeout), 1, "write a time above zero")
	if h.Matcher != "*" {
		_, err := compile(h.Matcher)
		v.check(key+".matcher", err)
	}
}

func compile(pattern string) (*regexp.Regexp, error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		cause := strings.TrimPrefix(err.Error(), "error parsing regexp: ")
		return nil, fmt.Errorf("bad regular expression, %q: "+
			"use Go's syntax, which has no look-around or back-references", cause)
	}
	return re, nil
}

var groupReference = regexp.MustCompile(`\$(?:\$|\{(\w+)\}|(\w+))`)

func checkRedaction(r Redaction) error {
	re, err := compile(r.Pattern)
	switch {
	case err != nil:
		return err
	case re.MatchString(""):
		return fmt.Errorf("pattern %q matches empty text: make it need at least one character", r.Pattern)
	case strings.Contains(r.Pattern, "\b"):
		return fmt.Errorf(`pattern %q holds a backspace, which is what \b means in double quotes: `+
			"put it in 'single quotes'", r.Pattern)
	}
	// Go expands a group that does not exist to nothing, and reads $1x as the group "1x".
	for _, reference := range groupReference.FindAllStringSubmatch(r.Replace, -1) {
		name := reference[1] + reference[2]
		number, err := strconv.Atoi(name)
		if name != "" && re.SubexpIndex(name) < 0 && (err != nil || number > re.NumSubexp()) {
			return fmt.Errorf("replace names the group %q, which the pattern lacks: "+
				"write a group as ${1} and a dollar sign as $$", name)
		}
	}
	return nil
}
