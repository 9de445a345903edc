package lint

import (
	"fmt"
	"os"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/egress"
	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/rules/httprule"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/policy"
)

// Secrets finds the secrets that this process has no usable value for.
func Secrets(p *policy.Policy, severity Severity) []Finding {
	c := &checker{Policy: p}
	for _, name := range p.Secrets() {
		if _, err := egress.ReadSecret(name, os.Getenv); err != nil {
			isIt := func(entry policy.HTTPHost) bool { return entry.Secret == name }
			key := yamlfile.Index("setup.http", slices.IndexFunc(p.Setup.HTTP, isIt))
			if i := slices.IndexFunc(p.Network.HTTP, isIt); i >= 0 {
				key = yamlfile.Index("network.http", i)
			}
			cause, fix := yamlfile.SplitFix(err)
			c.report(severity, key+".secret", cause, fix)
		}
	}
	return c.found
}

// PassedSecrets finds the secrets that are handed to the agent.
func PassedSecrets(p *policy.Policy) []Finding {
	c := &checker{Policy: p}
	for i, name := range p.Env.Pass {
		if redact.LooksSecret(name, os.Getenv(name)) {
			fix := fmt.Sprintf("keep it outside with network.http: [{host: HOST, secret: %s}], "+
				"or give it to the set-up alone with setup.http or setup.env.pass", name)
			c.warn(yamlfile.Index("env.pass", i), fix, "%s looks like a secret, and env.pass gives it to the agent", name)
		}
	}
	return c.found
}

func (c *checker) http() {
	for _, key := range []string{"setup.http", "setup.env"} {
		if c.Setup.Run == "" && c.Line(key) > 0 {
			c.warn(key, "add setup.run, or remove it", "%s does nothing: there is no set-up command", key)
		}
	}
	inSetup := httprule.ParseList(c.Network.HTTP, c.Setup.HTTP)
	c.noTunnels("network.allow", c.Network.Allow, httprule.ParseList(c.Network.HTTP))
	c.noTunnels("setup.allow", c.Setup.Allow, inSetup)
	for _, name := range egress.AuthorityVariables {
		if _, set := c.Env.Set[name]; set && len(inSetup) > 0 {
			c.warn(yamlfile.Join("env.set", name), "remove it, and name that file in SSL_CERT_FILE on the host",
				"with %s of your own, clients will not trust the hosts under http", name)
		}
	}
}

func (c *checker) noTunnels(key string, allowed []string, rules httprule.List) {
	for i, entry := range allowed {
		if hosts, err := hostrule.Parse(entry); err == nil && rules.Reads(hosts) {
			c.warn(yamlfile.Index(key, i), "remove it, and name the methods and paths under http",
				"%s is also listed under http, so only those rules hold for it", entry)
		}
	}
}

func described(entries []policy.HTTPHost) (texts []string) {
	for _, rule := range httprule.ParseList(entries) {
		texts = append(texts, rule.String())
	}
	return texts
}
