package lint

import (
	"maps"
	"regexp"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

// unexpanded finds what is meant for a shell: $NAME or ~ as a value, or as a part of a path.
var unexpanded = regexp.MustCompile(`(^|:)(~|\$[A-Z_]+|\$\{\w+\})($|[:/])`)

func (c *checker) env() {
	for _, name := range slices.Sorted(maps.Keys(c.Env.Set)) {
		if unexpanded.MatchString(c.Env.Set[name]) {
			c.warn(yamlfile.Join("env.set", name),
				"write it in full, with /home/sandbox for HOME; to copy a variable of the host, list it in env.pass",
				"the value of %s is taken as typed: $NAME and ~ are not expanded", name)
		}
	}
}

// provider finds variables that are meant to choose the model's endpoint, which only the host's can.
func (c *checker) provider() {
	for _, name := range slices.Sorted(maps.Keys(c.Env.Set)) {
		key := yamlfile.Join("env.set", name)
		alone := map[string]string{name: c.Env.Set[name]}
		if gateway.CheckProvider(func(name string) string { return alone[name] }) != nil {
			c.report(Error, key, name+" is not supported: the sandbox reaches the model only through the gateway",
				"remove it, and set ANTHROPIC_BASE_URL on the host to a proxy that speaks the Messages API")
		} else if name == "ANTHROPIC_BASE_URL" {
			c.warn(key, "set it on the host", "%s in env.set does not choose the agent's endpoint", name)
		}
	}
}
