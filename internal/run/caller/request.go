package caller

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude"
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

	policy *policy.Policy
	// places are the host's names for the workdir.
	places []string

	args          []string
	prompt        string
	print         bool
	input, output string
	addition      string
	tools         []string
	bypass        bool
}

// Parse checks the CLI's arguments. places are the workdir's paths on the host.
func Parse(args []string, p *policy.Policy, places []string) (*Request, error) {
	options, operands, err := split(args)
	if err != nil {
		return nil, err
	}
	r := &Request{policy: p, places: places, input: formatText, output: formatText}
	if r.prompt, err = promptOf(operands); err != nil {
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
	if pinned := p.Agent.Mode; pinned != "" && r.Mode != "" && r.Mode != pinned {
		r.Notes = append(r.Notes, fmt.Sprintf("the mode is %s, not %s: the policy sets it", pinned, r.Mode))
	}
	if a := p.Agent; r.Interactive() && (a.MaxTurns > 0 || a.MaxBudgetUSD > 0 || a.OutputSchema != "") {
		r.Notes = append(r.Notes, "the interactive CLI heeds no max_turns, max_budget_usd or output_schema: "+
			"agent.max_tokens and --timeout do bound it")
	}
	r.Mode = cmp.Or(p.Agent.Mode, r.Mode, policy.ModeDefault)
	if r.bypass && p.Agent.Mode == "" {
		r.args = append(r.args, "--allow-dangerously-skip-permissions")
	}
	return r, nil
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
		r.addition = o.value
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
		r.tools = append(r.tools, strings.FieldsFunc(o.value, func(c rune) bool { return c == ',' || c == ' ' })...)
		r.tools = append(r.tools, "") // an empty list is not nil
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
	for _, place := range append([]string{sandbox.Workdir}, r.places...) {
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

// narrowTools returns the policy's tools that the caller has also named, or
// else the arguments that leave the choice to the caller.
func (r *Request) narrowTools() (tools, args []string) {
	allowed := r.policy.Agent.Tools
	named := slices.DeleteFunc(slices.Clone(r.tools), func(tool string) bool { return tool == "" })
	switch {
	case r.tools == nil || slices.Contains(named, "default"):
		return allowed, nil
	case allowed == nil:
		return nil, []string{"--tools=" + strings.Join(named, ",")}
	}
	return slices.DeleteFunc(slices.Clone(allowed), func(tool string) bool {
		return !slices.ContainsFunc(named, func(name string) bool { return claude.Offered([]string{tool}, name) && isBuiltIn(name) })
	}), nil
}

func isBuiltIn(tool string) bool { return !claude.Offered([]string{}, tool) }

// environment returns the caller's variables that pass. The policy's win.
func (r *Request) environment(getenv func(string) string) (env []string) {
	for _, name := range variables {
		if _, set := r.policy.Env.Set[name]; !set && getenv(name) != "" {
			env = append(env, name+"="+getenv(name))
		}
	}
	return env
}
