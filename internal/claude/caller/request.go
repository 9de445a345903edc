package caller

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// The formats of the CLI's input and output.
const (
	formatText   = "text"
	formatJSON   = "json"
	formatStream = "stream-json"
)

// Request is what a caller's arguments ask for, within what the policy allows.
type Request struct {
	// Help and Version ask only for that text.
	Help, Version bool
	// Mode is the permission mode at the start.
	Mode policy.Mode
	// Continue asks for the workdir's latest conversation, and Resume, if not nil, for a named one.
	Continue bool
	Resume   *string
	// Notes tell what the policy has overridden.
	Notes []string
	// Interactive says that the CLI is to draw on the user's terminal.
	Interactive bool
	Prompt      string
	// Instructions is to be put after the policy's: the CLI takes only one addition to its system prompt.
	Instructions string
	// Tools is agent.tools, less those that the caller has left out.
	Tools []string
	// Models are those that the arguments name.
	Models []string
	// Places are the workdir's paths on the host.
	Places []string

	policy *policy.Policy
	// args are passed on.
	args          []string
	print         bool
	input, output string
	namedTools    []string
	bypass        bool
}

// Parse checks the CLI's arguments. places are the workdir's paths on the host.
func Parse(args []string, p *policy.Policy, places []string, atTerminal bool) (*Request, error) {
	options, operands, err := split(args)
	if err != nil {
		return nil, err
	}
	r := &Request{policy: p, Places: places, input: formatText, output: formatText}
	if r.Prompt, err = promptOf(operands); err != nil {
		return nil, err
	}
	if err := checkRepeats(options); err != nil {
		return nil, err
	}
	for _, o := range options {
		if err := r.take(o); err != nil {
			return nil, fmt.Errorf("%s: %w", o.name, err)
		}
	}
	if r.input == formatStream && r.output != formatStream {
		return nil, errors.New("--input-format=stream-json needs --output-format=stream-json")
	}
	r.Interactive = atTerminal && !r.print && r.output == formatText
	r.narrowTools()
	if a := p.Agent; r.Interactive && (a.MaxTurns > 0 || a.MaxBudgetUSD > 0 || a.OutputSchema != "") {
		r.Notes = append(r.Notes, "the interactive CLI heeds no max_turns, max_budget_usd or output_schema: "+
			"agent.max_tokens and --timeout do bound it")
	}
	if err := r.settleMode(); err != nil {
		return nil, err
	}
	return r, nil
}

// settleMode lets the policy's mode win over the caller's, and holds both to the floors.
func (r *Request) settleMode() error {
	p := r.policy
	if pinned := p.Agent.Mode; pinned != "" && r.Mode != "" && r.Mode != pinned {
		r.Notes = append(r.Notes, fmt.Sprintf("the mode is %s, not %s: the policy sets it", pinned, r.Mode))
	}
	if _, err := p.CapMode(r.Mode); err != nil {
		return err
	}
	r.Mode, _ = p.CapMode(cmp.Or(p.Agent.Mode, r.Mode, policy.ModeDefault))
	_, noBypass := p.CapMode(policy.ModeBypass)
	if r.bypass && p.Agent.Mode == "" && noBypass == nil {
		r.args = append(r.args, "--allow-dangerously-skip-permissions")
	}
	return nil
}

// take acts on one option, and passes it on unless the policy or we stand in for it.
func (r *Request) take(o option) (err error) {
	switch o.name {
	case "--help":
		r.Help = true
	case "--version":
		r.Version = true
	case "--print":
		r.print = true
	case "--continue":
		r.Continue = true
	case "--resume":
		r.Resume = &o.value
	case "--append-system-prompt":
		if len(r.policy.Agent.Instructions) > 0 {
			r.Instructions = o.value
		} else {
			r.args = append(r.args, o.String())
		}
	case "--permission-mode":
		r.Mode, err = policy.ParseMode(o.value)
	case "--dangerously-skip-permissions":
		r.Mode = policy.ModeBypass
	case "--allow-dangerously-skip-permissions":
		r.bypass = true
	case "--input-format":
		r.input, err = oneOf(o.value, formatText, formatStream)
	case "--output-format":
		r.output, err = oneOf(o.value, formatText, formatJSON, formatStream)
	case "--tools":
		r.namedTools = append(r.namedTools, strings.FieldsFunc(o.value, func(c rune) bool { return c == ',' || c == ' ' })...)
		r.namedTools = append(r.namedTools, "") // an empty list is not nil
	case "--debug-file":
		r.Notes = append(r.Notes, "--debug-file is left out: the sandbox cannot write to the host")
	case "--setting-sources":
		if strings.TrimSpace(o.value) != "" {
			err = errors.New("no setting source is loaded, since a repository must not pick its own rules: " + usePolicy)
		}
	case "--strict-mcp-config":
	default:
		if o.value, err = r.check(o); err == nil {
			r.args = append(r.args, o.String())
		}
	}
	return err
}

// check returns the value with which an option may be passed on.
func (r *Request) check(o option) (string, error) {
	switch agent := r.policy.Agent; o.name {
	case "--max-turns":
		return atMost(o.value, float64(agent.MaxTurns))
	case "--max-budget-usd":
		return atMost(o.value, agent.MaxBudgetUSD)
	case "--add-dir", "--system-prompt-file":
		return r.inside(o.value)
	case "--disallowedTools":
		return r.denyRules(o.value)
	case "--model", "--fallback-model":
		r.Models = append(r.Models, o.value)
		return o.value, checkModel(r.policy, o.value)
	case "--allowedTools":
		return o.value, leaveToFloor(r.policy, "permissions.allow")
	case "--json-schema":
		return o.value, checkSchema(r.policy)
	case "--settings":
		return o.value, checkSettings([]byte(o.value))
	case "--agents":
		return o.value, checkAgents(r.policy, []byte(o.value))
	case "--mcp-config":
		config := parse([]byte(o.value))
		if config["mcpServers"] == nil {
			return "", errors.New(`no file is loaded: give the JSON itself, {"mcpServers": ...}, ` +
				"or name the servers in the policy's agent.mcp_servers")
		}
		return o.value, checkServers(r.policy, config["mcpServers"])
	}
	return o.value, nil
}

// ruleInList finds a rule as the CLI does: a comma or a space ends one, except in parentheses.
var ruleInList = regexp.MustCompile(`(?:\([^)]*\)?|[^, ])+`)

// denyRules returns a list of rules as the CLI heeds them. It ignores a bad one in silence.
func (r *Request) denyRules(list string) (string, error) {
	var deny []policy.Rule
	for _, text := range ruleInList.FindAllString(list, -1) {
		rule, err := rules.Parse(text)
		if err != nil {
			return "", err
		}
		if meant, ok := rules.Misspelled(rule.Tool); ok {
			return "", fmt.Errorf("there is no tool %s, so this would deny nothing: did you mean %s?", rule.Tool, meant)
		}
		deny = append(deny, policy.Rule{Rule: text})
	}
	deny, whole := claude.FromTop(r.policy, deny, pathrule.Pattern.Denied)
	if !whole {
		return "", errors.New(`with workdir.cwd the CLI cannot heed a "!" exception: move these rules to the policy`)
	}
	spelled, err := claude.DenyRules(deny)
	return strings.Join(spelled, ","), err
}

func oneOf(value string, valid ...string) (string, error) {
	if !slices.Contains(valid, value) {
		return "", fmt.Errorf("%q is not one of %s", value, strings.Join(valid, ", "))
	}
	return value, nil
}

// atMost lowers a caller's limit to the policy's, if that has one.
func atMost(value string, limit float64) (string, error) {
	n, err := strconv.ParseFloat(value, 64)
	if err != nil || !(n > 0) || math.IsInf(n, 0) {
		return "", fmt.Errorf("%q is no limit: give a number above 0, or leave it out", value)
	}
	return strconv.FormatFloat(min(n, cmp.Or(limit, n)), 'f', -1, 64), nil
}

// inside returns the sandbox's name for a path in the workdir.
func (r *Request) inside(path string) (string, error) {
	names := []string{path}
	for _, place := range append([]string{sandbox.Workdir}, r.Places...) {
		if name, err := filepath.Rel(place, path); err == nil {
			names = append(names, name)
		}
	}
	if i := slices.IndexFunc(names, filepath.IsLocal); i >= 0 {
		return filepath.Join(sandbox.Workdir, names[i]), nil
	}
	return "", fmt.Errorf("%s is outside the workdir, which is all of the host that the sandbox sees: "+
		"choose a workdir that holds it", path)
}

// narrowTools keeps the policy's tools that the caller has also named. If the
// policy names none, the choice is the caller's.
func (r *Request) narrowTools() {
	r.Tools = r.policy.Agent.Tools
	named := slices.DeleteFunc(slices.Clone(r.namedTools), func(tool string) bool { return tool == "" })
	switch {
	case r.namedTools == nil || slices.Contains(named, "default"):
	case r.Tools == nil:
		r.args = append(r.args, "--tools="+strings.Join(named, ","))
	default:
		r.Tools = slices.DeleteFunc(slices.Clone(r.Tools), func(tool string) bool {
			return !slices.ContainsFunc(named, func(name string) bool { return rules.Offered([]string{tool}, name) && isBuiltIn(name) })
		})
	}
}

func isBuiltIn(tool string) bool { return !rules.Offered([]string{}, tool) }

// FromSDK reports whether the caller is a program that sends messages and control requests.
func (r *Request) FromSDK() bool { return r.input == formatStream }

// Args returns the CLI's further arguments. links are the other paths that lead to the workdir inside.
func (r *Request) Args(links []string) []string {
	var args []string
	for _, link := range links {
		args = append(args, "--add-dir="+link) // or the CLI asks before it reads there
	}
	args = append(args, r.args...)
	if !r.Interactive {
		// Whatever the caller's format, we need every message for the records.
		args = append(args, "--print", "--verbose", "--output-format="+formatStream, "--input-format="+r.input)
	}
	if r.Prompt != "" {
		args = append(args, "--", r.Prompt)
	}
	return args
}

// Env returns the CLI's further variables, with those of the caller's that pass. The policy's win.
func (r *Request) Env(getenv func(string) string) (env []string) {
	for _, name := range variables {
		if _, set := r.policy.Env.Set[name]; !set && getenv(name) != "" {
			env = append(env, name+"="+getenv(name))
		}
	}
	if r.Interactive {
		env = append(env, claude.InteractiveEnv...)
	}
	if r.FromSDK() && (r.policy.Hooks.Gate.Run != "" || r.policy.Agent.OutputSchema != "") {
		env = append(env, claude.ForegroundEnv(r.policy)...) // each result is checked as the end of the work
	}
	return env
}
