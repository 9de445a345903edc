package starter

import (
	"context"
	"net/url"
	"os/exec"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
)

var registryQueries = map[string][]string{
	"go":  {"go", "env", "GOPROXY"},
	"npm": {"npm", "config", "get", "registry"},
	"pip": {"pip3", "config", "get", "global.index-url"},
}

// Registries returns a function that asks a package manager on this machine for its hosts.
func Registries(ctx context.Context) func(tool string) []string {
	return func(tool string) []string {
		query, ok := registryQueries[tool]
		if !ok {
			return nil
		}
		cmd := exec.CommandContext(ctx, query[0], query[1:]...)
		// In the project, its own .npmrc would pick the hosts and its go.mod the toolchain.
		cmd.Dir = "/"
		setting, _ := cmd.Output() // without the tool, the policy asks the user for the hosts
		return hostsIn(string(setting))
	}
}

// hostsIn keeps only the host of each URL: the rest may hold a password.
func hostsIn(setting string) (hosts []string) {
	isSeparator := func(r rune) bool { return strings.ContainsRune(",| \r\n", r) }
	for _, item := range strings.FieldsFunc(setting, isSeparator) {
		address, err := url.Parse(item)
		if err != nil || slices.Contains(hosts, address.Host) {
			continue
		}
		if _, err := hostrule.Parse(address.Host); err == nil {
			hosts = append(hosts, address.Host)
		}
	}
	return hosts
}
