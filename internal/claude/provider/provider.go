// Package provider reads the CLI's own variables on the host that say where the
// model is and how to log in there. The CLI inside then runs in that provider's
// mode with no credential, and the gateway signs what it sends.
package provider

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sandboxrun/sandboxrun/internal/gateway"
)

// kind is one place where the model can be.
type kind struct {
	name string
	// chosenBy is the CLI's switch.
	chosenBy string
	// read is nil for a provider that is not served.
	read func(*reader, context.Context) error
	// secrets are the variables that may hold its credential, and files those that name a file which leads to one.
	secrets, files []string
}

var kinds = []kind{
	{"Bedrock", "CLAUDE_CODE_USE_BEDROCK", (*reader).bedrock, awsSecrets, awsFiles},
	{"Bedrock's Mantle", "CLAUDE_CODE_USE_MANTLE", (*reader).mantle, awsSecrets, awsFiles},
	{"Vertex", "CLAUDE_CODE_USE_VERTEX", (*reader).vertex, nil, googleFiles},
	{"Foundry", "CLAUDE_CODE_USE_FOUNDRY", (*reader).foundry, azureSecrets, azureFiles},
	{name: "Claude Platform on AWS", chosenBy: "CLAUDE_CODE_USE_ANTHROPIC_AWS"},
	{name: "Claude Platform on Google Cloud", chosenBy: "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD"},
	{name: "the CLI's cloud gateway", chosenBy: "CLAUDE_CODE_USE_GATEWAY"},
	{name: "an API on a Unix socket", chosenBy: "ANTHROPIC_UNIX_SOCKET"},
}

// anthropic is the provider that needs no switch.
var anthropic = kind{"Anthropic's API", "", (*reader).anthropic, []string{identityToken}, []string{identityFile}}

// modelVariables name models. They reach the CLI, and so do their _NAME, _DESCRIPTION and _SUPPORTED_CAPABILITIES.
var modelVariables = []string{
	"ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL",
	"ANTHROPIC_DEFAULT_SONNET_MODEL", "ANTHROPIC_DEFAULT_HAIKU_MODEL", "ANTHROPIC_DEFAULT_FABLE_MODEL",
}

// Provider is the model's endpoint, with what the CLI needs to use a gateway to it.
type Provider struct {
	gateway.Upstream
	Name string

	env []string
	// insidePath ends the base URL that the CLI gets.
	insidePath string
}

// SandboxEnv returns the variables that make the CLI use a gateway that listens at addr inside the sandbox.
func (p Provider) SandboxEnv(addr string) []string {
	return append([]string{p.BaseName + "=http://" + addr + p.insidePath}, p.env...)
}

// ModelIDs returns the ids that the CLI sends for models' names, each of which may be empty or ask for the long context.
func ModelIDs(names []string) (ids []string) {
	for _, name := range names {
		if name != "" {
			ids = append(ids, strings.TrimSuffix(strings.TrimSuffix(name, "[1m]"), "[1M]"))
		}
	}
	return ids
}

// Read finds the provider that the host's variables choose. It connects to
// nothing, and opens no login file of the CLI's.
func Read(ctx context.Context, getenv func(string) string) (Provider, error) {
	r := &reader{variables: getenv, endpoint: gateway.Endpoint{Header: http.Header{}}}
	chosen := r.chosen()
	k := chosen[0]
	if len(chosen) > 1 {
		return Provider{}, fmt.Errorf("%s and %s are both set, but a run has one provider: unset one", k.chosenBy, chosen[1].chosenBy)
	}
	if k.read == nil { // to pass over it would send the user's code where they did not mean it to go
		return Provider{}, fmt.Errorf("%s is set, but %s is not supported: unset it, and use %s, Bedrock, Vertex or Foundry, "+
			"or ANTHROPIC_BASE_URL for a proxy that speaks the Messages API", k.chosenBy, k.name, apiKey)
	}
	if k.chosenBy != "" {
		r.env = append(r.env, k.chosenBy+"=1")
	}
	r.endpoint.Secrets = Secrets(getenv)
	r.addIdentities()
	if err := cmp.Or(r.checkKeys(), k.read(r, ctx), r.addCustomHeaders()); err != nil {
		return Provider{}, err
	}
	var models []string
	for _, name := range modelVariables {
		r.pass(name, name+"_NAME", name+"_DESCRIPTION", name+"_SUPPORTED_CAPABILITIES")
		models = append(models, r.get(name))
	}
	r.endpoint.Models = ModelIDs(models)
	upstream, err := gateway.NewUpstream(r.endpoint, getenv)
	return Provider{Upstream: upstream, Name: k.name, env: r.env, insidePath: r.insidePath}, err
}

// IsSwitch reports whether a variable with that value chooses a provider.
func IsSwitch(name, value string) bool {
	return isOn(value) && slices.ContainsFunc(kinds, func(k kind) bool { return k.chosenBy == name })
}

func isOn(value string) bool {
	return !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(strings.TrimSpace(value)))
}

// variables are the host's.
type variables func(string) string

func (v variables) get(name string) string { return strings.TrimSpace(v(name)) }

// first returns the first of some variables that is set, and else the first name.
func (v variables) first(names ...string) (name, value string) {
	for _, name := range names {
		if value := v.get(name); value != "" {
			return name, value
		}
	}
	return names[0], ""
}

// chosen returns at least one kind. More are a mistake.
func (v variables) chosen() []kind {
	chosen := slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return !isOn(v(k.chosenBy)) })
	if len(chosen) == 0 {
		return []kind{anthropic}
	}
	return chosen
}

// reader gathers a Provider from variables.
type reader struct {
	variables
	endpoint   gateway.Endpoint
	env        []string
	insidePath string
}

// pass gives the CLI those of some variables that are set.
func (r *reader) pass(names ...string) {
	for _, name := range names {
		if value := r.get(name); value != "" {
			r.env = append(r.env, name+"="+value)
		}
	}
}

// baseURL returns the URL in a variable, or else the provider's own.
func (r *reader) baseURL(name, own string) (*url.URL, error) {
	r.endpoint.BaseName = name
	base, err := url.Parse(cmp.Or(r.get(name), own))
	if err != nil || base.Hostname() == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, fmt.Errorf("%s is not an http or https URL such as https://llm.example.com/api", name)
	}
	if base.User != nil {
		return nil, fmt.Errorf("%s holds a user name: put it in %s as an Authorization header", name, customHeaders)
	}
	return base, nil
}

// checkName checks a region, project or resource, each of which becomes a part of a URL.
func checkName(name, value, example string) error {
	if value == "" {
		return fmt.Errorf("%s is not set: set it to a name such as %s", name, example)
	}
	if !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]*$`).MatchString(value) {
		return fmt.Errorf("%s is %.64q, which is not a name such as %s", name, value, example)
	}
	return nil
}

// useKey sends the plain key in a variable, if that is set.
func (r *reader) useKey(name, header, prefix string) bool {
	key := r.get(name)
	if key != "" {
		r.endpoint.Header.Set(header, prefix+key)
		r.endpoint.CredentialName = cmp.Or(r.endpoint.CredentialName, name)
	}
	return key != ""
}

func (r *reader) useBearer(name string) bool { return r.useKey(name, "Authorization", "Bearer ") }

// logIn uses a cloud's library, unless there is a key or the switch skip says that a proxy will
// log in. The CLI inside always has that switch: with a credential, it would try each model at its start.
func (r *reader) logIn(skip string, login gateway.Login, name string) {
	r.env = append(r.env, skip+"=1")
	switch {
	case r.endpoint.CredentialName != "":
	case !isOn(r.get(skip)):
		r.endpoint.Login = login
		r.endpoint.CredentialName = name
	case !r.useBearer(authToken):
		r.endpoint.CredentialName = skip + " and " + customHeaders
	}
}

func (r *reader) checkKeys() error {
	for _, name := range slices.Concat(keys, SecretVariables(r.variables)) {
		if !httpguts.ValidHeaderFieldValue(r.get(name)) {
			return fmt.Errorf("%s holds a line break or a control character: set it to the credential alone", name)
		}
	}
	return nil
}

func (r *reader) addCustomHeaders() error {
	custom, err := r.customHeaders()
	for name, values := range custom {
		if name == "Anthropic-Beta" {
			values = append(values, r.endpoint.Header[name]...)
		}
		r.endpoint.Header[name] = values
	}
	return err
}

func (v variables) customHeaders() (http.Header, error) {
	header := http.Header{}
	for i, line := range strings.Split(v.get(customHeaders), "\n") {
		if strings.TrimSpace(line) == "" {
			continue
		}
		name, value, found := strings.Cut(line, ":")
		name = strings.TrimSpace(name)
		value = strings.TrimSpace(value)
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return header, fmt.Errorf("line %d of %s is not of the form \"Name: value\"", i+1, customHeaders)
		}
		header.Set(name, value)
	}
	return header, nil
}
