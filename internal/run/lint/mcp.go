package lint

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/rules/httprule"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/policy"
)

// remoteServers finds an MCP server that could not be reached. The CLI would go on without it, and say nothing.
func (c *checker) remoteServers() {
	for _, name := range slices.Sorted(maps.Keys(c.Agent.MCPServers)) {
		if server := c.Agent.MCPServers[name]; server.URL != "" {
			c.remoteServer(yamlfile.Join("agent.mcp_servers", name), server)
		}
	}
}

func (c *checker) remoteServer(key string, server policy.MCPServer) {
	address, _ := url.Parse(server.URL) // the policy has been validated
	host, _ := hostrule.ParseHost(address.Hostname())
	if ip, ok := host.Addr(); ok && ip.IsLoopback() {
		host = hostrule.Localhost
	}
	port, _ := strconv.ParseUint(cmp.Or(address.Port(), map[string]string{"http": "80", "https": "443"}[address.Scheme]), 10, 16)
	path, _ := httprule.Normalise(cmp.Or(address.EscapedPath(), "/"))
	entries := httprule.ParseList(c.Network.HTTP).For(host, uint16(port))
	passing := entries.Passing(http.MethodPost, path)
	tunnels, _ := hostrule.ParseList(c.Network.Allow)
	isService := host == hostrule.Localhost && len(c.Services) > 0
	if len(passing) == 0 && (len(entries) > 0 || !tunnels.Allows(host, uint16(port)) && !isService) {
		c.report(Error, key+".url", key+" cannot be reached: nothing lets a POST to its URL through",
			"add to network.http: "+EntryFor(server))
		return
	}
	for _, header := range slices.Sorted(maps.Keys(server.Headers)) {
		for _, v := range claude.Variables(server.Headers[header]) {
			swapped := slices.ContainsFunc(passing, func(r httprule.Rule) bool {
				return r.Secret == v.Name && strings.EqualFold(r.Header, header)
			})
			_, set := c.Env.Set[v.Name]
			plain := set || slices.Contains(c.Env.Pass, v.Name) || v.HasDefault && !slices.Contains(c.Secrets(), v.Name)
			if !swapped && !plain {
				c.report(Error, key+".headers", fmt.Sprintf("%s: nothing gives ${%s} in %s its value", key, v.Name, header),
					fmt.Sprintf("give the host's entry in network.http the keys secret: %s and header: %s", v.Name, header))
			}
		}
	}
}

// EntryFor spells the entry of network.http that a valid remote server needs.
func EntryFor(server policy.MCPServer) string {
	address, _ := url.Parse(server.URL)
	entry := fmt.Sprintf("{host: %q, methods: [GET, POST, DELETE]", address.Host)
	for _, header := range slices.Sorted(maps.Keys(server.Headers)) {
		if found := claude.Variables(server.Headers[header]); len(found) > 0 {
			return fmt.Sprintf("%s, secret: %s, header: %s}", entry, found[0].Name, header)
		}
	}
	return entry + "}"
}
