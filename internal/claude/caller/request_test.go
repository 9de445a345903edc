package caller

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/policy"
)

var places = []string{"/home/ada/project"}

func parsed(t *testing.T, agent policy.Agent, args ...string) *Request {
	t.Helper()
	r, err := Parse(args, &policy.Policy{Agent: agent}, places, false)
	require.NoError(t, err)
	return r
}

// The Python SDK gives each value as an argument of its own, even an empty one.
func TestThePythonSDKsArgumentsPass(t *testing.T) {
	r := parsed(t, policy.Agent{},
		"--output-format", "stream-json", "--verbose", "--system-prompt", "", "--append-system-prompt", "- a list",
		"--system-prompt-file", "/home/ada/project/prompt.md", "--tools", "", "--allowedTools", "Read,Bash(ls *)",
		"--max-turns", "3", "--max-budget-usd", "0.5", "--disallowedTools", "Write", "--task-budget", "9000",
		"--model", "a", "--fallback-model", "b", "--betas", "c", "--permission-prompt-tool", "stdio",
		"--permission-mode", "plan", "--continue", "--resume=r", "--session-id=s", "--add-dir", "sub",
		"--mcp-config", `{"mcpServers": {"calc": {"type": "sdk", "name": "calc"}}}`, "--include-partial-messages",
		"--include-hook-events", "--strict-mcp-config", "--fork-session", "--resume-session-at=u", "--resume-drops-turn=v",
		"--setting-sources=", "--thinking", "adaptive", "--max-thinking-tokens", "1024", "--thinking-display", "omitted",
		"--effort", "low", "--json-schema", "{}", "--input-format", "stream-json")
	assert.Equal(t, policy.ModePlan, r.Mode)
	assert.Contains(t, r.args, "--append-system-prompt=- a list")
	assert.Equal(t, "r", *r.Resume)
	assert.Empty(t, r.Prompt)
	assert.Subset(t, r.args, []string{
		"--system-prompt=", "--system-prompt-file=/workspace/prompt.md", "--add-dir=/workspace/sub", "--max-turns=3",
	})
	assert.Contains(t, r.args, "--tools=")
}

func TestArgumentsThatAreRefused(t *testing.T) {
	p := &policy.Policy{Agent: policy.Agent{
		Mode: policy.ModeDefault, OutputSchema: "schema.json", MCPServers: map[string]policy.MCPServer{"db": {}},
	}}
	for line, want := range map[string]string{
		"--bare":                                        "switches hooks off",
		"--safe-mode":                                   "switches hooks off",
		"--allowedTools Read --bare":                    "switches hooks off",
		"--debug --bare":                                "switches hooks off",
		"--setting-sources=project":                     "no setting source",
		"--settings .claude/settings.json":              "no settings file",
		`--settings {"disableAllHooks":true}`:           `"disableAllHooks" does not pass`,
		`--settings {"sandbox":{"enabled":1}}`:          "own sandbox",
		"--managed-settings {}":                         "managed settings",
		"--plugin-dir=x":                                "plugin",
		"--mcp-config .mcp.json":                        "no file is loaded",
		`--mcp-config {"mcpServers":{"db":1}}`:          `named "db" too`,
		`--agents {"a":{"hooks":{"Stop":1}}}`:           `"hooks" of the agent "a"`,
		`--agents {"a":{"permissionMode":"x"}}`:         "mode of its own",
		"--agents agents.json":                          "no file of agents",
		"--json-schema {}":                              "output schema too",
		"--add-dir /home/ada":                           "outside the workdir",
		"--add-dir sub ../other":                        "outside the workdir",
		"--max-turns 0":                                 "no limit",
		"--max-budget-usd NaN":                          "no limit",
		"--input-format stream-json":                    "needs --output-format",
		"--max-turns 1 --max-turns=9":                   "given twice",
		"--permission-mode plan --permission-mode auto": "given twice",
		"--disallowedTools Edit,Raed(.env)":             "did you mean Read",
		"--disallowed-tools Edit Read(.env":             "does not end in",
		"--model":                                       "needs a value",
		"--print=yes":                                   "takes no value",
		"-pc":                                           "not among",
		"--policy p.yaml":                               "go before the --",
		"mcp add x":                                     "no installation",
		"fix the tests":                                 "in quotes",
	} {
		_, err := Parse(strings.Fields(line), p, places, false)
		assert.ErrorContains(t, err, want, line)
	}
}

func TestThePolicyHasTheLastWord(t *testing.T) {
	assert.Equal(t, policy.ModeDefault, parsed(t, policy.Agent{}).Mode)
	assert.Equal(t, policy.ModeBypass, parsed(t, policy.Agent{}, "--dangerously-skip-permissions").Mode)

	strict := policy.Agent{Mode: policy.ModePlan, MaxTurns: 5, MaxBudgetUSD: 1, Tools: []string{"Read", "Task", "Edit"}}
	r := parsed(t, strict, "--dangerously-skip-permissions", "--allow-dangerously-skip-permissions",
		"--max-turns=50", "--max-budget-usd=0.25", "--tools=Bash,Read", "--tools", "Agent", "mcp__a__b")
	assert.Equal(t, policy.ModePlan, r.Mode)
	assert.Equal(t, []string{"--max-turns=5", "--max-budget-usd=0.25"}, r.args)
	assert.Equal(t, []string{"Read", "Task"}, r.Tools)
	assert.Equal(t, []string{}, parsed(t, strict, "--tools=Bash").Tools, "nil would mean every tool")
	assert.Equal(t, strict.Tools, parsed(t, strict, "--tools=default").Tools)
}

func TestTheCallersDenyRulesAreSpelledAsTheCLIHeedsThem(t *testing.T) {
	r := parsed(t, policy.Agent{}, "--disallowedTools", "bash(echo a, b) NewTool,Write(/workspace/go.mod)")
	assert.Equal(t, []string{"--disallowedTools=Bash(echo a, b),NewTool,Edit(//workspace/go.mod)"}, r.args)
}

func TestOnlyListedVariablesPass(t *testing.T) {
	r := &Request{policy: &policy.Policy{Env: policy.Env{Set: map[string]string{"MCP_TIMEOUT": "1"}}}}
	host := map[string]string{
		"CLAUDE_CODE_ENTRYPOINT": "sdk-py",
		"MCP_TIMEOUT":            "2",
		"CLAUDE_CODE_SIMPLE":     "1",
		"CLAUDE_CONFIG_DIR":      "/x",
	}
	assert.Equal(t, []string{"CLAUDE_CODE_ENTRYPOINT=sdk-py"}, r.Env(func(name string) string { return host[name] }))
}

func TestWhatPassesIsReadTheSameWayAgain(t *testing.T) {
	word := rapid.SampledFrom(append(Flags(), "--bare", "--settings={}", "--", "-", "", "1", "x", "--model=--bare"))
	rapid.Check(t, func(t *rapid.T) {
		r, err := Parse(rapid.SliceOfN(word, 0, 5).Draw(t, "args"), &policy.Policy{}, places, false)
		if err != nil {
			return
		}
		options, operands, err := split(r.args)
		require.NoError(t, err)
		assert.Empty(t, operands)
		assert.True(t, slices.EqualFunc(options, r.args, func(o option, arg string) bool { return o.String() == arg }))
	})
}
