//go:build slow

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

func TestSlowProvidersRenewAndWait(t *testing.T) {
	t.Parallel()
	onEachCloud(t, func(t *testing.T, c *cloud, _ string) {
		// The first token ends by itself, and a later one is revoked.
		c.locked(func() { c.life = 4 * time.Second })
		outlast := scripted.Bash("true")
		outlast.Before = func(context.Context, scripted.Request) {
			c.locked(func() { c.life, c.rejected = time.Hour, 0 })
			time.Sleep(4 * time.Second)
		}
		revoke := scripted.Bash("true")
		revoke.Before = func(context.Context, scripted.Request) { c.locked(func() { clear(c.tokens) }) }
		c.On("", outlast, revoke, scripted.Step{Status: http.StatusTooManyRequests, Times: 1})
		run := c.run("run", "Go.").ends(record.Success)
		c.locked(func() { assert.Equal(t, 1, c.rejected, "only the revoked token is ever sent in vain") })
		assert.Contains(t, run.everything(), "the API answered 429; asking again")
	})
}

func TestSlowProvidersStop(t *testing.T) {
	t.Parallel()
	onEachCloud(t, func(t *testing.T, c *cloud, _ string) {
		c.On("", scripted.Bash("true"), scripted.Bash("true"), scripted.Bash("touch late"))
		policy := c.policy("agent: {max_tokens: 200}\nlimits: {memory: 1GiB, timeout: 2m}")
		spent := c.run("run", policy, "Go.").ends(record.BudgetExceeded)
		assert.Positive(t, spent.result().TotalCostUSD)
		assert.NoFileExists(t, c.path("late"))

		c.locked(func() { c.rejectsAll = true })
		run := c.run("run", "Go.").ends(record.APIError)
		assert.Contains(t, run.result().Reason, "rejected the credential")
		assert.True(t, run.result().APIUnavailable)
		assert.NotContains(t, run.everything(), cloudToken)
		c.locked(func() { assert.LessOrEqual(t, c.rejected, 4) })

		c.write("../identity", "somebody-else")
		assert.Contains(t, c.run("run", "Go.").exits(2).Stderr, "unknown identity")
	})
}

func TestSlowProvidersRefuseOtherModels(t *testing.T) {
	t.Parallel()
	onEachCloud(t, func(t *testing.T, c *cloud, name string) {
		const model = "amazon.nova-pro"
		switch name {
		case "federation": // Anthropic's API has only Claude
			c.run("run", "--model="+model, "Go.").ends(record.Success)
		case "foundry":
			c.On("", scripted.Bash(`curl -s "$ANTHROPIC_FOUNDRY_BASE_URL/v1/messages" -d '{"model": "gpt-5", "messages": []}'`))
			c.run("run", "--model=our-deployment", "Go.").ends(record.Success)
			assert.Equal(t, "our-deployment", c.Last().Model)
			assert.Contains(t, c.Last().Results[0].Text, "is not the id of a Claude model")
		default:
			run := c.run("run", "--model="+model, "Go.").ends(record.APIError)
			assert.Contains(t, run.result().Reason, "is not the id of a Claude model")
			assert.Empty(t, c.Requests())
		}
	})
}

func TestSlowProvidersTakeKeysAndProfiles(t *testing.T) {
	t.Parallel()
	const (
		arn     = "arn:aws:bedrock:eu-west-1:1:application-inference-profile/abc"
		bedrock = "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1 "
		mantle  = "CLAUDE_CODE_USE_MANTLE=1 AWS_REGION=eu-west-1 "
		foundry = "CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=acme "
		vertex  = "CLAUDE_CODE_USE_VERTEX=1 CLOUD_ML_REGION=europe-west1 ANTHROPIC_VERTEX_PROJECT_ID=acme "
	)
	for name, variables := range map[string]string{
		"a Bedrock key":        bedrock + "AWS_BEARER_TOKEN_BEDROCK=" + cloudKey,
		"a profile and an ARN": "CLAUDE_CODE_USE_BEDROCK=1 AWS_PROFILE=work ANTHROPIC_MODEL=" + arn,
		"access keys":          mantle + "AWS_ACCESS_KEY_ID=ID AWS_SECRET_ACCESS_KEY=" + awsSecret + " AWS_SESSION_TOKEN=" + cloudKey,
		"a Foundry key":        foundry + "ANTHROPIC_FOUNDRY_API_KEY=" + cloudKey,
		"skipping":             vertex + "CLAUDE_CODE_SKIP_VERTEX_AUTH=1 ANTHROPIC_AUTH_TOKEN=" + cloudKey,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCloud(t)
			c.Env = append(c.Env, strings.Fields(variables)...)
			c.write(c.Home+"/.aws/config", fmt.Sprintf("[profile work]\nregion = eu-west-1\naws_access_key_id = ID\n"+
				"aws_secret_access_key = %s\naws_session_token = %s\n", awsSecret, cloudKey))
			// A file this long makes the CLI count its tokens.
			c.write("long", strings.Repeat("some words to be counted, and more of them\n", 1500)+cloudKey)
			c.On("", scripted.Read("/workspace/long"))
			run := c.run("run", "Go.").ends(record.Success)
			assert.False(t, c.Saw(cloudKey))
			assert.NotContains(t, run.everything(), cloudKey)
			assert.Regexp(t, "count.tokens", strings.Join(c.noted(&c.requests), " "))
			for _, request := range run.events(record.KindModelRequest) {
				assert.Equal(t, http.StatusOK, request.Status, request)
			}
			c.Env = append(c.Env, "PATH=/nonexistent", "XDG_CACHE_HOME="+t.TempDir()) // so that doctor starts no sandbox
			assert.Regexp(t, `ok +model key +(Bedrock|Foundry|Vertex)`, c.run("doctor", "--engine", c.Engine).Stdout)
		})
	}
}
