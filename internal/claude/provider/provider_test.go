package provider

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/gateway"
)

// No test here may log in, or leave out AWS_REGION: either runs a cloud's
// library. Those cases are in e2e, in a network with no route out.
const (
	onAnthropic = "ANTHROPIC_API_KEY=fake-key-for-tests;"
	onBedrock   = "CLAUDE_CODE_USE_BEDROCK=1;AWS_REGION=eu-west-1;"
	onMantle    = "CLAUDE_CODE_USE_MANTLE=on;AWS_DEFAULT_REGION=us-east-1;"
	onVertex    = "CLAUDE_CODE_USE_VERTEX=true;CLOUD_ML_REGION=us-east5;ANTHROPIC_VERTEX_PROJECT_ID=acme;"
	onFoundry   = "CLAUDE_CODE_USE_FOUNDRY= Yes\r;ANTHROPIC_FOUNDRY_RESOURCE=acme;"
	federated   = "ANTHROPIC_FEDERATION_RULE_ID=r;ANTHROPIC_ORGANIZATION_ID=o;ANTHROPIC_IDENTITY_TOKEN=identity-token;"
)

// env takes NAME=VALUE;... A later entry wins.
func env(list string) func(string) string {
	values := map[string]string{}
	for variable := range strings.SplitSeq(list, ";") {
		name, value, _ := strings.Cut(variable, "=")
		values[name] = value
	}
	return func(name string) string { return values[name] }
}

func TestReadNamesTheMistake(t *testing.T) {
	for variables, want := range map[string]string{
		"ANTHROPIC_API_KEY= ;CLAUDE_CODE_USE_BEDROCK=0":                       "no credential",
		"ANTHROPIC_API_KEY=hunter2\nlines":                                    "line break",
		onAnthropic + "CLAUDE_CODE_USE_ANTHROPIC_AWS=1":                       "AWS is not supported",
		onAnthropic + "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD=on":             "Google Cloud is not supported",
		onAnthropic + "CLAUDE_CODE_USE_GATEWAY=1":                             "gateway is not supported",
		onAnthropic + "ANTHROPIC_UNIX_SOCKET=/run/api.sock":                   "socket is not supported",
		onAnthropic + "ANTHROPIC_BASE_URL=llm.example.com":                    "not an http or https URL",
		onAnthropic + "ANTHROPIC_BASE_URL=https://me:hunter2@llm.example.com": "ANTHROPIC_CUSTOM_HEADERS",
		onAnthropic + "ANTHROPIC_CUSTOM_HEADERS=A: b\nhunter2":                "line 2",
		onAnthropic + "https_proxy=ftp://me:hunter2@proxy.example.com":        "https_proxy is not",
		onAnthropic + "NODE_EXTRA_CA_CERTS=/nonexistent":                      "NODE_EXTRA_CA_CERTS",

		onBedrock + onVertex:                                   "CLAUDE_CODE_USE_BEDROCK and CLAUDE_CODE_USE_VERTEX are both set",
		onBedrock + onMantle:                                   "both set",
		onBedrock + "CLAUDE_CODE_USE_GATEWAY=1":                "both set",
		onBedrock + "AWS_REGION=evil.example/":                 "AWS_REGION is",
		onBedrock + "AWS_BEARER_TOKEN_BEDROCK=hunter2\nx":      "line break",
		onBedrock + "ANTHROPIC_BEDROCK_BASE_URL=x":             "ANTHROPIC_BEDROCK_BASE_URL is not",
		onMantle + "ANTHROPIC_BEDROCK_MANTLE_BASE_URL=x":       "ANTHROPIC_BEDROCK_MANTLE_BASE_URL is not",
		onVertex + "CLOUD_ML_REGION=":                          "CLOUD_ML_REGION is not set",
		onVertex + "VERTEX_REGION_CLAUDE_HAIKU_4_5=a/b":        "VERTEX_REGION_CLAUDE_HAIKU_4_5 is",
		onVertex + "ANTHROPIC_VERTEX_PROJECT_ID=":              "ANTHROPIC_VERTEX_PROJECT_ID is not set",
		onVertex + "ANTHROPIC_VERTEX_PROJECT_ID=..":            "ANTHROPIC_VERTEX_PROJECT_ID is",
		onFoundry + "ANTHROPIC_FOUNDRY_RESOURCE=":              "set either",
		onFoundry + "ANTHROPIC_FOUNDRY_BASE_URL=https://a":     "not both",
		onFoundry + "ANTHROPIC_FOUNDRY_RESOURCE=a.example.com": "not a name",
		federated + "ANTHROPIC_ORGANIZATION_ID=":               "must be set too",
		federated + "ANTHROPIC_BASE_URL=http://llm.example":    "plain http",
	} {
		_, err := Read(t.Context(), env(variables))
		require.ErrorContains(t, err, want, variables)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestEachProviderHasItsOwnAddress(t *testing.T) {
	for variables, want := range map[string]string{
		onAnthropic:                         "https://api.anthropic.com",
		onBedrock:                           "https://bedrock-runtime.eu-west-1.amazonaws.com",
		onMantle:                            "https://bedrock-mantle.us-east-1.api.aws/anthropic",
		onVertex:                            "https://us-east5-aiplatform.googleapis.com/v1",
		onVertex + "CLOUD_ML_REGION=global": "https://aiplatform.googleapis.com/v1",
		onVertex + "CLOUD_ML_REGION=eu":     "https://aiplatform.eu.rep.googleapis.com/v1",
		onFoundry:                           "https://acme.services.ai.azure.com/anthropic",
	} {
		p, err := Read(t.Context(), env("ANTHROPIC_BASE_URL=https://api.anthropic.com;"+variables))
		require.NoError(t, err)
		assert.Equal(t, want, p.String())
	}
}

func TestWhichCredentialIsSent(t *testing.T) {
	const (
		others      = "ANTHROPIC_API_KEY=unused;CLAUDE_CODE_OAUTH_TOKEN=unused;"
		placeholder = "=" + gateway.Placeholder
		oauthBeta   = "Anthropic-Beta:[oauth-2025-04-20]"
	)
	for _, c := range []struct {
		variables, header, inside string
		logsIn                    bool
	}{
		{others + federated + "ANTHROPIC_API_KEY= k\r\n", "X-Api-Key:[k]", apiKey + placeholder, false},
		{"ANTHROPIC_AUTH_TOKEN=t;CLAUDE_CODE_OAUTH_TOKEN=unused", "Authorization:[Bearer t]", authToken + placeholder, false},
		{"CLAUDE_CODE_OAUTH_TOKEN=o", oauthBeta + " Authorization:[Bearer o]", oauthToken + placeholder, false},
		{apiKey + "=k;" + customHeaders + "=X-A: b\r\n\nX-B:c:d", "X-A:[b] X-Api-Key:[k] X-B:[c:d]", apiKey + placeholder, false},
		{federated, oauthBeta, authToken + placeholder, true},
		{others + onBedrock + "ANTHROPIC_AUTH_TOKEN=unused", "", "CLAUDE_CODE_SKIP_BEDROCK_AUTH=1", true},
		{others + onBedrock + "AWS_BEARER_TOKEN_BEDROCK=b", "Authorization:[Bearer b]", "AWS_REGION=eu-west-1", false},
		{others + onBedrock + "CLAUDE_CODE_SKIP_BEDROCK_AUTH=1", "", "CLAUDE_CODE_USE_BEDROCK=1", false},
		{onBedrock + "ANTHROPIC_BEDROCK_SERVICE_TIER=flex", "X-Amzn-Bedrock-Service-Tier:[flex]", "CLAUDE_CODE_USE_BEDROCK=1", true},
		{others + onMantle + "AWS_BEARER_TOKEN_BEDROCK=b", "Authorization:[Bearer b]", "CLAUDE_CODE_SKIP_MANTLE_AUTH=1", false},
		{others + onMantle + "CLAUDE_CODE_SKIP_MANTLE_AUTH=1", "", "AWS_REGION=us-east-1", false},
		{others + onVertex, "", "ANTHROPIC_VERTEX_BASE_URL=http://inside/v1", true},
		{
			onVertex + "CLAUDE_CODE_SKIP_VERTEX_AUTH=1;ANTHROPIC_AUTH_TOKEN=t", "Authorization:[Bearer t]",
			"CLOUD_ML_REGION=us-east5", false,
		},
		{others + onFoundry, "", "ANTHROPIC_FOUNDRY_BASE_URL=http://inside", true},
		{others + onFoundry + "ANTHROPIC_FOUNDRY_API_KEY=f", "X-Api-Key:[f]", "CLAUDE_CODE_SKIP_FOUNDRY_AUTH=1", false},
		{others + onFoundry + "ANTHROPIC_FOUNDRY_AUTH_TOKEN=t", "Authorization:[Bearer t]", "CLAUDE_CODE_USE_FOUNDRY=1", false},
		{others + onFoundry + "CLAUDE_CODE_SKIP_FOUNDRY_AUTH=1", "", "CLAUDE_CODE_USE_FOUNDRY=1", false},
	} {
		p, err := Read(t.Context(), env(c.variables))
		require.NoError(t, err, c.variables)
		assert.Equal(t, "map["+c.header+"]", fmt.Sprint(p.Header), c.variables)
		assert.Equal(t, c.logsIn, p.Login != nil, c.variables)
		assert.Contains(t, p.SandboxEnv("inside"), c.inside)
	}
}

func TestAProviderKeepsItsSecrets(t *testing.T) {
	const variables = "AWS_SECRET_ACCESS_KEY=aws-secret;AZURE_CLIENT_SECRET=azure-secret;ANTHROPIC_DEFAULT_HAIKU_MODEL=small[1m];" +
		"ANTHROPIC_CUSTOM_HEADERS=X-Proxy-Auth: Bearer header-secret\nX-Team: platform-team;" + onAnthropic
	assert.Equal(t, []string{"fake-key-for-tests", "header-secret"}, Secrets(env(variables)))
	p, err := Read(t.Context(), env(variables+onBedrock))
	require.NoError(t, err)
	assert.Equal(t, []string{"fake-key-for-tests", "aws-secret", "header-secret"}, p.Secrets())
	assert.Equal(t, []string{"small"}, p.Models)
	printed := fmt.Sprintf("%v %+v %#v %v", p, p, p, p.SandboxEnv("inside"))
	assert.NotContains(t, printed, "secret")
	assert.Contains(t, printed, "ANTHROPIC_DEFAULT_HAIKU_MODEL=small[1m]")
}
