package lint

import (
	"maps"
	"regexp"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

var (
	// unexpanded finds what is meant for a shell: $NAME or ~ as a value, or as a part of a path.
	unexpanded    = regexp.MustCompile(`(^|:)(~|\$[A-Z_]+|\$\{\w+\})($|[:/])`)
	otherProvider = regexp.MustCompile(`^CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY)$`)
	switchedOff   = regexp.MustCompile(`(?i)^(|0|false|no|off)$`)
)

func (c *checker) env() {
	for _, name := range slices.Sorted(maps.Keys(c.Env.Set)) {
		key, value := yamlfile.Join("env.set", name), c.Env.Set[name]
		switch {
		case otherProvider.MatchString(name) && !switchedOff.MatchString(value):
			c.report(Error, key, name+" is not supported: the sandbox reaches the model only through the gateway",
				"remove it, and set ANTHROPIC_BASE_URL on the host to a proxy that speaks the Messages API")
		case name == "ANTHROPIC_BASE_URL":
			c.warn(key, "set it on the host", "%s in env.set does not choose the agent's endpoint", name)
		case unexpanded.MatchString(value):
			c.warn(key, "write it in full, with /home/sandbox for HOME; to copy a variable of the host, list it in env.pass",
				"the value of %s is taken as typed: $NAME and ~ are not expanded", name)
		}
	}
}
