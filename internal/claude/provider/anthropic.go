package provider

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/gateway/cloud"
)

const (
	apiKey        = "ANTHROPIC_API_KEY"
	authToken     = "ANTHROPIC_AUTH_TOKEN"
	oauthToken    = "CLAUDE_CODE_OAUTH_TOKEN"
	customHeaders = "ANTHROPIC_CUSTOM_HEADERS"

	federationRule = "ANTHROPIC_FEDERATION_RULE_ID"
	identityFile   = "ANTHROPIC_IDENTITY_TOKEN_FILE"
	identityToken  = "ANTHROPIC_IDENTITY_TOKEN"
)

// anthropic follows the CLI: a key and a bearer token are both sent, and an OAuth
// token only when neither is set. The CLI gets a placeholder of the same kind.
func (r *reader) anthropic(context.Context) (err error) {
	e := &r.endpoint
	e.API = gateway.Messages{}
	if e.Base, err = r.baseURL("ANTHROPIC_BASE_URL", "https://api.anthropic.com"); err != nil {
		return err
	}
	e.NotFound = fmt.Sprintf("the model's name, and that %s://%s%s/v1/messages exists (%s is the part before /v1)",
		e.Base.Scheme, e.Base.Host, strings.TrimSuffix(e.Base.Path, "/"), e.BaseName)
	r.useKey(apiKey, "X-Api-Key", "")
	r.useBearer(authToken)
	switch {
	case e.CredentialName != "":
	case r.useBearer(oauthToken):
		e.Header.Set("Anthropic-Beta", cloud.OAuthBeta)
	case r.get(federationRule) != "":
		return r.federation()
	default:
		return errors.New("no credential for the model: set " + apiKey + ", " + authToken + " or " + oauthToken +
			" (from `claude setup-token`), or choose Bedrock, Vertex or Foundry with the CLI's own variables")
	}
	r.env = append(r.env, e.CredentialName+"="+gateway.Placeholder)
	return nil
}

func (r *reader) federation() error {
	e := &r.endpoint
	rule := cloud.Federation{
		Rule: r.get(federationRule), Organization: r.get("ANTHROPIC_ORGANIZATION_ID"),
		ServiceAccount: r.get("ANTHROPIC_SERVICE_ACCOUNT_ID"), Workspace: r.get("ANTHROPIC_WORKSPACE_ID"),
	}
	source, value := r.first(identityFile, identityToken)
	if rule.Organization == "" || value == "" {
		return fmt.Errorf("%s is set, so ANTHROPIC_ORGANIZATION_ID and %s must be set too", federationRule, identityFile)
	}
	address, _ := netip.ParseAddr(e.Base.Hostname()) // a name is no loopback address
	if e.Base.Scheme != "https" && !address.IsLoopback() && e.Base.Hostname() != "localhost" {
		return fmt.Errorf("%s is plain http, over which no identity token is sent: use https", e.BaseName)
	}
	e.Login = rule.Login(e.Base, func() (string, error) {
		if source == identityToken {
			return value, nil
		}
		token, err := readToken(value)
		if err == nil && token == "" {
			err = errors.New(value + " is empty")
		}
		return token, err
	})
	e.CredentialName = federationRule + " and " + source
	e.Header.Set("Anthropic-Beta", cloud.OAuthBeta)
	r.env = append(r.env, authToken+"="+gateway.Placeholder)
	return nil
}
