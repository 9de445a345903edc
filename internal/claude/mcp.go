package claude

import (
	"regexp"
	"slices"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/rules/httprule"
	"github.com/sandboxrun/sandboxrun/policy"
)

// variable is ${NAME} or ${NAME:-default}, which the CLI fills in from the sandbox's variables.
var variable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{(\w+)(:-[^}]*)?\}`) })

// Variable is one that a value of an MCP server names.
type Variable struct {
	Name       string
	HasDefault bool
}

// Variables returns those in a value.
func Variables(value string) (found []Variable) {
	for _, match := range variable().FindAllStringSubmatch(value, -1) {
		found = append(found, Variable{match[1], match[2] != ""})
	}
	return found
}

func mcpConfig(p *policy.Policy) string {
	type server struct {
		Type    string            `json:"type,omitempty"`
		Command string            `json:"command,omitempty"`
		Args    []string          `json:"args,omitempty"`
		Env     map[string]string `json:"env,omitempty"`
		URL     string            `json:"url,omitempty"`
		Headers map[string]string `json:"headers,omitempty"`
	}
	named := map[string]server{}
	for name, s := range p.Agent.MCPServers {
		entry := server{Command: s.Command, Args: s.Args, Env: s.Env, URL: s.URL, Headers: map[string]string{}}
		if s.URL != "" {
			entry.Type = "http"
		}
		for header, value := range s.Headers {
			entry.Headers[header] = withPlaceholders(value, p.Secrets())
		}
		named[name] = entry
	}
	return string(encode(map[string]map[string]server{"mcpServers": named}))
}

// withPlaceholders does not leave secrets to the CLI, which may keep a variable that it takes for a credential from a server.
func withPlaceholders(value string, secrets []string) string {
	return variable().ReplaceAllStringFunc(value, func(written string) string {
		if name := Variables(written)[0].Name; slices.Contains(secrets, name) {
			return httprule.Placeholder(name)
		}
		return written
	})
}
