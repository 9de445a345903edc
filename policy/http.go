package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/httprule"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

// HTTPHost is an allowed host whose requests the runner reads.
type HTTPHost struct {
	// Host is spelled as in [Network.Allow].
	Host string `yaml:"host,shorthand"`
	// Methods is nil for GET and HEAD, and Paths for every path.
	Methods []string `yaml:"methods"`
	Paths   []string `yaml:"paths"`
	// Secret names a variable of the host. Inside, it holds a placeholder, which
	// the runner swaps for the value in Header: Authorization, if that is "".
	Secret string `yaml:"secret"`
	Header string `yaml:"header"`
}

// Secrets returns the names of the variables that network.http and setup.http keep outside, sorted.
func (p *Policy) Secrets() (names []string) {
	for _, entry := range slices.Concat(p.Network.HTTP, p.Setup.HTTP) {
		if entry.Secret != "" {
			names = append(names, entry.Secret)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (v *validator) http() {
	v.httpHosts("network.http", v.Network.HTTP)
	v.httpHosts("setup.http", v.Setup.HTTP)
	v.each("setup.env.pass", v.Setup.Env.Pass, checkVariable)
	v.variables("setup.env.set", v.Setup.Env.Set)
	for _, key := range v.keysThatGive("HOME") {
		if strings.HasPrefix(key, "setup.") {
			v.fail(key, "remove it", "the set-up has the agent's HOME")
		}
	}
	for _, name := range v.Secrets() {
		for _, key := range v.keysThatGive(name) {
			v.fail(key, "remove it here, and from --env: the sandbox gets a placeholder under that name",
				"%s is the secret of an http entry, and so stays outside", name)
		}
	}
}

func (v *validator) httpHosts(key string, entries []HTTPHost) {
	for i, entry := range entries {
		at := yamlfile.Index(key, i)
		_, err := httprule.Parse(entry)
		v.check(at, err)
		if entry.Secret != "" {
			v.check(at+".secret", checkSecret(entry.Secret))
		}
	}
}

func checkSecret(name string) error {
	switch {
	case !variableName.MatchString(name):
		// It is not quoted, since it may be the secret itself.
		return errors.New("this is not a variable's name: write only the name, as in secret: NPM_TOKEN")
	case checkVariable(name) != nil:
		return fmt.Errorf("%s is the model's credential, which only the gateway may send: name another variable", name)
	}
	return nil
}

// keysThatGive returns the keys that put a variable of this name into the sandbox.
func (p *Policy) keysThatGive(name string) (keys []string) {
	add := func(key string, env Env) {
		if i := slices.Index(env.Pass, name); i >= 0 {
			keys = append(keys, yamlfile.Index(key+".pass", i))
		}
		if _, set := env.Set[name]; set {
			keys = append(keys, yamlfile.Join(key+".set", name))
		}
	}
	add("env", p.Env)
	add("setup.env", p.Setup.Env)
	return keys
}
