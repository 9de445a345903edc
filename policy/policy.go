// Package policy describes what a sandbox and the agent in it may do.
//
// The zero Policy is the default one: no network, default limits, and nothing
// of the host but the workdir. Load reads a policy from a YAML file. After
// changing a Policy in Go, call Validate.
package policy

import (
	"cmp"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

// Policy mirrors the policy file. A field's zero value selects its default.
type Policy struct {
	// Version is the format's version: 1, or 0 if the file does not say.
	Version int `yaml:"version"`
	// Image is an image reference, "rootfs:" and a directory or tar file,
	// or "dockerfile:" or "devcontainer:" and a file that Docker is to build.
	Image string `yaml:"image"`
	// Packages holds "name" and "name=version", from conda-forge. They go on top of the image.
	Packages    []string           `yaml:"packages"`
	Limits      Limits             `yaml:"limits"`
	Env         Env                `yaml:"env"`
	Network     Network            `yaml:"network"`
	Setup       Setup              `yaml:"setup"`
	Services    map[string]Service `yaml:"services"`
	Workdir     Workdir            `yaml:"workdir"`
	Agent       Agent              `yaml:"agent"`
	Permissions Permissions        `yaml:"permissions"`
	Hooks       Hooks              `yaml:"hooks"`

	// File is the absolute path of the file that Load read, or "".
	File string `yaml:"-" json:"-"`

	document *yamlfile.Document
	held     *held
}

// Env is the sandbox's environment. No other variable of the host gets in.
type Env struct {
	// Pass names variables that are copied from the host.
	Pass []string          `yaml:"pass"`
	Set  map[string]string `yaml:"set"`
}

// Network opens holes in a sandbox that otherwise has no network.
type Network struct {
	// Allow holds "host", "*.domain" and "host:port". No port means 80 and 443.
	Allow []string `yaml:"allow"`
	// PrivateRanges holds the private CIDR ranges that an allowed name may resolve to.
	PrivateRanges []string `yaml:"private_ranges"`
	// ServerTools names the features, such as "web_search", with which the
	// model's API may reach the network on the sandbox's behalf.
	ServerTools []string `yaml:"server_tools"`
	// HTTP holds allowed hosts whose requests are read. None of them is also a plain tunnel.
	HTTP []HTTPHost `yaml:"http"`
}

// Setup is a command that runs before the agent, to install dependencies.
type Setup struct {
	Run string `yaml:"run,shorthand"`
	// Allow holds further hosts, which close when the command ends.
	Allow []string `yaml:"allow"`
	// HTTP and Env are as [Network.HTTP] and [Policy.Env], for the command alone.
	HTTP []HTTPHost `yaml:"http"`
	Env  Env        `yaml:"env"`
	// Cache, unless nil, keeps what the command leaves until one of these files changes. They
	// are path patterns, from the workdir's top.
	Cache []string `yaml:"cache"`
}

// Service is a server that runs in the sandbox from the end of the set-up on.
type Service struct {
	// Run must stay in the foreground.
	Run string `yaml:"run,shorthand"`
	// Ready, if set, is tried until it passes.
	Ready   string        `yaml:"ready"`
	Timeout time.Duration `yaml:"timeout"`
}

// Wait is how long the service may take to get ready.
func (s Service) Wait() time.Duration { return cmp.Or(s.Timeout, time.Minute) }

// Workdir says how the one host directory in the sandbox is treated.
type Workdir struct {
	// Copy leaves the workdir untouched: the result is a patch.
	Copy bool `yaml:"copy"`
	// Unprotect takes paths off the built-in protected list.
	Unprotect []string `yaml:"unprotect"`
	// Cwd is where every command starts, from the workdir's top. Path rules stay relative to the top.
	Cwd string `yaml:"cwd"`
}

// Agent configures the Claude Code CLI.
type Agent struct {
	// Mode is "" if not set: each command has its own default.
	Mode    Mode   `yaml:"mode"`
	Model   string `yaml:"model"`
	Version string `yaml:"version"`
	// Tools names the tools that exist at all. Nil means the default set, and
	// an empty list means none.
	Tools        []string `yaml:"tools"`
	MaxTurns     int      `yaml:"max_turns"`
	MaxBudgetUSD float64  `yaml:"max_budget_usd"`
	// MaxTokens caps input plus output, as the gateway counts them.
	MaxTokens int64 `yaml:"max_tokens"`
	// Instructions names files in the workdir that the agent gets as text, with their @ imports.
	Instructions []string `yaml:"instructions"`
	// Skills and Subagents name folders in the workdir. What they hold can grant nothing.
	Skills    []string `yaml:"skills"`
	Subagents []string `yaml:"subagents"`
	// OutputSchema is the path of a JSON Schema. Load makes it absolute.
	OutputSchema string               `yaml:"output_schema"`
	MCPServers   map[string]MCPServer `yaml:"mcp_servers"`
}

// MCPServer has a Command, which runs inside the sandbox on stdio, or a URL, whose host the network must allow.
type MCPServer struct {
	Command string            `yaml:"command"`
	Args    []string          `yaml:"args"`
	Env     map[string]string `yaml:"env"`
	URL     string            `yaml:"url"`
	// Headers may name a secret of network.http as ${NAME}, which gives its placeholder.
	Headers map[string]string `yaml:"headers"`
}

// Permissions holds rules in Claude Code's syntax. Deny wins over Ask, and Ask over Allow.
type Permissions struct {
	Deny     []Rule   `yaml:"deny"`
	Ask      []Rule   `yaml:"ask"`
	Allow    []Rule   `yaml:"allow"`
	Approver Approver `yaml:"approver"`
}

// Rule is "Tool" or "Tool(specifier)", with an optional reason that the model is told.
type Rule struct {
	Rule   string `yaml:"rule,shorthand"`
	Reason string `yaml:"reason"`
}

// Approver is a host command that answers requests for approval. There is none if Run is "".
type Approver struct {
	Run     string        `yaml:"run,shorthand"`
	Timeout time.Duration `yaml:"timeout"`
}

// Wait is how long an answer may take.
func (a Approver) Wait() time.Duration { return cmp.Or(a.Timeout, time.Minute) }

// Hooks configures what happens around prompts, tool calls and the agent's stop.
type Hooks struct {
	// Context is added to each prompt.
	Context string      `yaml:"context"`
	Gate    Gate        `yaml:"gate"`
	Redact  []Redaction `yaml:"redact"`
	Custom  []Hook      `yaml:"custom"`
}

// Gate is a command that must pass in the sandbox for a run to succeed. There is none if Run is "".
type Gate struct {
	Run string `yaml:"run,shorthand"`
	// Retries is nil for the default; 0 never sends the agent back.
	Retries *int `yaml:"retries"`
	// Fresh runs the last gate in a new sandbox, which has of the agent's work only the patch.
	Fresh bool `yaml:"fresh"`
}

// MaxRetries is how often a failing gate sends the agent back to work.
func (g Gate) MaxRetries() int {
	if g.Retries == nil {
		return 3
	}
	return *g.Retries
}

// Redaction replaces the matches of a regular expression in Go's syntax.
type Redaction struct {
	Pattern string `yaml:"pattern,shorthand"`
	// Replace may name groups as ${1}. If it is "", a standard mask is used.
	Replace string `yaml:"replace"`
}

// Hook is a command that speaks Claude Code's hook JSON on stdin and stdout.
type Hook struct {
	Event Event `yaml:"event"`
	// Matcher is a regular expression for the tool's name. "" and "*" match all.
	Matcher string `yaml:"matcher"`
	Run     string `yaml:"run"`
	// Where is "" for the default, the sandbox.
	Where   Place         `yaml:"where"`
	Timeout time.Duration `yaml:"timeout"`
	// Async hooks never hold up the agent, and so cannot block anything.
	Async bool `yaml:"async"`

	floor string
}

// Wait is how long the hook may take.
func (h Hook) Wait() time.Duration { return cmp.Or(h.Timeout, 10*time.Second) }

// Line gives the line of the policy file that holds a key such as
// "permissions.deny[0]", or 0 if the value did not come from the file.
func (p *Policy) Line(key string) int { return p.document.Line(key) }
