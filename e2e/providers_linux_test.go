package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

func TestEachProviderWorksWithACIIdentity(t *testing.T) {
	t.Parallel()
	onEachCloud(t, func(t *testing.T, c *cloud, _ string) {
		c.write("leak", "found "+cloudToken+"1 and 123-45-6789")
		c.On("", scripted.Bash("env >env.txt; cat leak"), scripted.Bash("git push"), scripted.Say("All done."))
		policy := c.policy(`hooks: {redact: ['\d{3}-\d\d-\d{4}']}`)
		run := c.run("run", policy, "--memory=1GiB", "--timeout=2m", "--deny=Bash(git push *)", "Look.").ends(record.Success)

		results := c.Last().Results
		require.Len(t, results, 2)
		assert.Contains(t, results[0].Text, "found [REDACTED] and [REDACTED]")
		assert.Equal(t, []string{"Bash(git push *)"}, deniedRules(run.result()))
		for _, secret := range []string{cloudToken, ciIdentity, awsSecret} {
			assert.NotContains(t, c.read("env.txt")+run.everything(), secret)
		}
		assert.Contains(t, withStatus(run.verification(), verify.Pass), "secrets.withheld")
		assert.EqualValues(t, 3*120, run.result().Usage.Total())
		assert.Positive(t, run.result().TotalCostUSD)
		assert.False(t, run.result().CostEstimated)
		assert.Len(t, run.events(record.KindModelRequest), 3)
		c.locked(func() { assert.Equal(t, []int{1, 0}, []int{c.issued, c.rejected}) })
	})
}

func TestAProvidersMistakesStartNothing(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	bedrock := slices.Concat(c.Env, []string{"CLAUDE_CODE_USE_BEDROCK=1", "AWS_REGION=eu-west-1"})
	for _, mistake := range []struct{ variable, flag, says string }{
		{"AWS_REGION=", "--max-turns=1", "AWS_REGION is not set"},
		{"CLAUDE_CODE_USE_VERTEX=1", "--max-turns=1", "both set"},
		{"AWS_PROFILE=", "--max-turns=1", "no credential for the model: check the AWS credentials"},
		{"AWS_SESSION_TOKEN=" + cloudKey, "--env=AWS_SESSION_TOKEN", "AWS_SESSION_TOKEN must not enter"},
		{"AWS_SESSION_TOKEN=" + cloudKey, "--env=AWS_SESSION_TOKEN=" + cloudKey, "AWS_SESSION_TOKEN must not enter"},
		{"AWS_SESSION_TOKEN=" + cloudKey, c.policy("setup: {run: ls, env: {pass: [AWS_SESSION_TOKEN]}}"), "must not enter"},
		{
			"AWS_BEARER_TOKEN_BEDROCK=" + cloudKey,
			c.policy("network: {http: [{host: a.example, secret: AWS_BEARER_TOKEN_BEDROCK}]}"), "only the gateway may send",
		},
		{"AWS_CONFIG_FILE=aws/config", "--max-turns=1", "AWS_CONFIG_FILE names a file in the workdir"},
	} {
		c.Env = slices.Concat(bedrock, []string{mistake.variable})
		run := c.run("run", mistake.flag, "Go.").exits(2)
		assert.Contains(t, run.Stderr, mistake.says)
		assert.NotContains(t, run.Stderr, cloudKey)
		assert.NoDirExists(t, run.Out)
	}

	c.Env = slices.Concat(bedrock, awsRole("BEDROCK", c.write("../identity", ciIdentity)))
	c.Env = append(c.Env, "AWS_BEARER_TOKEN_BEDROCK="+cloudKey, "COPY="+cloudKey)
	assert.Contains(t, withStatus(c.sh("true", "--env=COPY").ends(record.Refused).verification(), verify.Fail), "secrets.withheld")
	c.Env = append(c.Env, "AWS_BEARER_TOKEN_BEDROCK=")
	c.sh("true").exits(0)
	assert.Empty(t, c.noted(&c.queries), "only a run with an agent logs in")
}
