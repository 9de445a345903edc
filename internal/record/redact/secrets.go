package redact

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/sandboxrun/sandboxrun/policy"
)

var (
	secretName = regexp.MustCompile(
		`(?i)SECRET|PASSW|PASSPHRASE|CREDENTIAL|(TOKEN|KEY|COOKIE)(_|$)|(^|_)(PASS|PWD|PAT|AUTH|DSN)(_|$)`)
	locationName = regexp.MustCompile(`(?i)_(FILE|PATH|DIR|SOCK)$|^PWD$`)
	// The prefixes of well-known kinds of token, a JSON web token, and a private key.
	secretValue = regexp.MustCompile(
		`^(sk[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|npm_|hf_|AKIA|ASIA|AIza|eyJ)[\w.-]{16,}$|PRIVATE KEY-----`)
)

// LooksSecret judges a variable by its name and by the form of its value.
func LooksSecret(name, value string) bool {
	return secretName.MatchString(name) && !locationName.MatchString(name) || secretValue.MatchString(value)
}

// Secrets returns the values of the policy's secrets, and of its variables that look like secrets.
func Secrets(p *policy.Policy, getenv func(string) string) []string {
	var secrets []string
	consider := func(name, value string) {
		if LooksSecret(name, value) {
			secrets = append(secrets, value)
		}
		if address, err := url.Parse(value); err == nil {
			if password, ok := address.User.Password(); ok {
				secrets = append(secrets, value, password)
			}
		}
	}
	for _, name := range p.Secrets() {
		secrets = append(secrets, getenv(name))
	}
	for _, env := range []policy.Env{p.Env, p.Setup.Env} {
		for _, name := range env.Pass {
			consider(name, getenv(name))
		}
		for name, value := range env.Set {
			consider(name, value)
		}
	}
	for _, server := range p.Agent.MCPServers {
		for name, value := range server.Env {
			consider(name, value)
		}
		for name, value := range server.Headers {
			if !strings.Contains(value, "${") {
				name = strings.NewReplacer("-", "_", "authorization", "auth").Replace(strings.ToLower(name))
				consider(name, value[strings.LastIndexByte(value, ' ')+1:]) // without a scheme such as Bearer
			}
		}
	}
	return secrets
}
