package lint

import (
	"maps"
	"regexp"
	"slices"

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
