package lint

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/policy"
)

func parse(t *testing.T, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(text))
	require.NoError(t, err)
	return p
}

// expectOne checks for a single finding, on the policy's second line.
func expectOne(t *testing.T, found []Finding, severity Severity, want string) {
	t.Helper()
	if assert.Len(t, found, 1, want) {
		assert.Contains(t, found[0].Message+": "+found[0].Fix, want)
		assert.Equal(t, severity, found[0].Severity, want)
		assert.Equal(t, 2, found[0].Line, want)
	}
}

func TestFindings(t *testing.T) {
	for _, c := range []struct {
		agent, rest string
		severity    Severity
		want        string
	}{
		{"mode: default", "permissions: {allow: [Bash], approver: a}", Warning, "hides calls from the approver"},
		{"mode: default", "permissions: {allow: ['Bash(git:*)'], approver: a}", Warning, "hides calls from the approver"},
		{"", "permissions: {deny: [Write(tests/**)]}", Warning, "write Edit(tests/**)"},
		{"", "permissions: {deny: [Edit(/workspace/tests/**)]}", Warning, "write Edit(/tests/**)"},
		{"", "permissions: {allow: [Read, Edit]}", Warning, "the allow list narrows nothing"},
		{"mode: dontAsk", "permissions: {approver: a}", Warning, "never asked: dontAsk"},
		{"mode: dontAsk", "permissions: {ask: [Bash]}", Warning, "act as deny rules"},
		{"", "permissions: {approver: a}", Warning, "never asked: under bypassPermissions"},
		{"", "permissions: {ask: [Bash]}", Warning, "no approver"},

		{"mode: plan", "hooks: {gate: make}", Error, "mode plan changes no file"},
		{"mode: plan", "hooks: {gate: {run: make, retries: 0}}", Warning, "mode plan changes no file"},
		{"tools: [Read, Grep]", "hooks: {gate: make}", Error, "agent.tools has no tool that changes"},
		{"mode: dontAsk", "hooks: {gate: make}", Error, "needs approval for each change"},
		{"mode: default", "hooks: {gate: make}", Warning, "needs approval for each change"},
		{"", "hooks: {gate: make}\npermissions: {deny: [Edit, Bash]}", Error, "deny rules cover every tool"},
		{"", "hooks: {gate: make}\npermissions: {deny: [Edit(**)]}", Warning, "read-only"},
		{"", "hooks: {gate: cd a && make}\npermissions: {deny: [Bash(make *)]}", Warning, "Bash(make *) denies it"},

		{"", "permissions: {deny: [Bsah(rm *)]}", Error, "did you mean Bash?"},
		{"", "permissions: {deny: [rm]}", Warning, "no tool is named rm"},
		{"\ntools: [Reed]", "", Error, "did you mean Read?"},
		{"", "permissions: {deny: [WebFetch(example.com)]}", Error, "takes only a domain"},
		{"", "permissions: {deny: [WebSearch(news)]}", Error, "takes no specifier"},
		{"", "permissions: {deny: ['Bash(git:* push)']}", Warning, "only at the end"},
		{"", "permissions: {deny: [Bash(^rm)]}", Warning, "regular expression"},
		{"tools: [Read]", "permissions: {deny: [Bash(rm *)]}", Warning, "does not offer Bash"},
		{"mode: dontAsk", "permissions: {deny: [Bash(git *)], allow: ['Bash(git log:*)']}", Warning, "comes first"},
		{"mode: dontAsk", "permissions: {deny: [Edit(a/**)], allow: [Edit(a/b/**)]}", Warning, "comes first"},

		{"", "hooks: {custom: [{event: PermissionRequest, run: a}]}", Warning, "never runs"},
		{"", "hooks: {custom: [{event: PreToolUse, matcher: Bash(rm *), run: a}]}", Warning, "matches none"},
		{"", "hooks: {custom: [{event: PreToolUse, matcher: Bash|Wirte, run: a}]}", Warning, "did you mean Write?"},
		{"", "hooks: {redact: ['^pw=.*$']}", Warning, "misses lines"},
		{"", "env: {set: {PATH: '/opt/bin:$PATH'}}", Warning, "not expanded"},
		{"", "env: {set: {CACHE: ~/cache}}", Warning, "not expanded"},
		{"", "env: {set: {ANTHROPIC_BASE_URL: 'http://a'}}", Warning, "set it on the host"},
		{"", "env: {set: {CLAUDE_CODE_USE_VERTEX: 1}}", Error, "not supported"},
		{"", "setup: {allow: [example.com]}", Warning, "no set-up command"},
		{"", "network: {private_ranges: [10.0.0.0/8]}", Warning, "opens nothing"},
		{"", "network: {allow: [192.0.2.1]}", Warning, "is an address"},
		{"", "image: rootfs:absent", Warning, "no such file"},
		{"\noutput_schema: absent.json", "", Error, "output schema cannot be used"},
	} {
		expectOne(t, Policy(parse(t, "agent: {"+c.agent+"}\n"+c.rest), unattended), c.severity, c.want)
	}
}

func TestAPathIsNoShellWord(t *testing.T) {
	for _, path := range []string{`".env"`, "'.env'", "$PWD/.env"} {
		p := parse(t, "version: 1\npermissions: {deny: [Read("+path+")]}")
		expectOne(t, Policy(p, unattended), Warning, "is taken literally")
	}
	assert.Empty(t, Policy(parse(t, "version: 1\npermissions: {deny: [Edit($id/page.tsx)]}"), unattended))
}

func TestSoundPoliciesHaveNoFindings(t *testing.T) {
	for _, text := range []string{
		"",
		"permissions: {deny: [Read(.env), Edit(tests/**), Bash(rm -rf *), WebFetch, mcp__db]}\nhooks: {gate: make}",
		"permissions: {ask: [Bash(git commit *)], approver: a}",
		`hooks: {redact: ['(?m)^pw=.*$', '[^a]\$', '\Akey']}` + "\nenv: {set: {PRICE: $5, CLAUDE_CODE_USE_VERTEX: 0}}",
		"agent: {mode: default}\npermissions: {allow: [Bash(make test *)], approver: a}\nhooks: {gate: make}",
		"agent: {mode: dontAsk}\npermissions: {deny: [Bash(git push *)], allow: [Edit, Bash(git *)]}\nhooks: {gate: make}",
		"agent: {tools: [Read, Write]}\npermissions: {deny: [Edit(a/**), Bash]}\nhooks: {gate: make}",
		"hooks: {custom: [{event: PreToolUse, matcher: edit|write, run: a}, {event: PostToolUse, matcher: '*', run: a}]}",
	} {
		assert.Empty(t, Policy(parse(t, text), unattended), text)
	}
}

var unattended = Use{Mode: policy.ModeBypass}

func TestWorkdir(t *testing.T) {
	dir := t.TempDir()
	setup := exec.Command("sh", "-ec", `
		git init -q; mkdir tests sub; touch sub/.env key.pem CLAUDE.md
		git add sub key.pem; git commit -qm add; git rm -q sub/.env; git commit -qm remove`)
	setup.Dir = dir
	setup.Env = []string{"PATH=" + os.Getenv("PATH"), "EMAIL=a@example.com", "GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a"}
	out, err := setup.CombinedOutput()
	require.NoError(t, err, "%s", out)

	for text, want := range map[string]string{
		"permissions: {deny: [Read(*.pem), Read(.env)]}":                        "hides sub/.env, but git's history still shows it",
		"permissions: {deny: [Edit(test/**)]}":                                  "did you mean Edit(tests/**)?",
		"permissions: {deny: [Read(/etc/passwd)]}":                              "two slashes",
		"permissions: {deny: [Read(key.pem/)]}":                                 "key.pem is a file",
		"hooks: {custom: [{event: Stop, run: ./absent.sh -v}]}":                 "there is no",
		"permissions: {approver: /absent/approve}":                              "there is no /absent/approve",
		"agent: {instructions: [AGENTS.md]}":                                    "cannot be read",
		"agent: {instructions: [CLAUDE.md]}\npermissions: {deny: [Read(*.md)]}": "hides it",
	} {
		expectOne(t, Workdir(t.Context(), parse(t, "version: 1\n"+text), dir, unattended), Warning, want)
	}
	sound := parse(t, "version: 1\npermissions: {deny: [Read(*.pem), Edit(tests/**), Edit(dist/**), Read(//etc/x)]}")
	assert.Empty(t, Workdir(t.Context(), sound, dir, unattended))

	onHost := parse(t, "version: 1\npermissions: {approver: "+dir+"/key.pem}")
	expectOne(t, Workdir(t.Context(), onHost, dir, unattended), Error, "where the agent can write")

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	expectOne(t, Workdir(ended, sound, dir, unattended), Warning, "too long to search")
	require.NoError(t, os.Remove(filepath.Join(dir, ".git", "HEAD")))
	expectOne(t, Workdir(t.Context(), sound, dir, unattended), Warning, "could not be searched")
}

func TestEnforcement(t *testing.T) {
	layers := map[string]Layer{}
	for _, r := range Enforcement(parse(t, `
network: {allow: [example.com]}
permissions: {deny: [Write(tests/**), Read(//etc/**), Edit, Bash(rm *)], ask: [Edit(src/**)]}
hooks: {gate: make, redact: [secret]}`), t.TempDir()) {
		layers[r.Rule] = r.Layer
	}
	assert.Equal(t, map[string]Layer{
		"Write(tests/**)": Kernel, "Read(//etc/**)": Hook, "Edit": Hook, "Bash(rm *)": Hook, "Edit(src/**)": Hook,
		"example.com": Gateway, "secret": Gateway, "make": AfterTheRun,
	}, layers)
}

func TestAFloorLowersTheModeThatIsJudged(t *testing.T) {
	floor := filepath.Join(t.TempDir(), "floor.yaml")
	require.NoError(t, os.WriteFile(floor, []byte("agent: {mode: acceptEdits}"), 0o600))
	p := parse(t, "permissions: {allow: [Bash]}")
	floored, err := p.WithFloors(floor)
	require.NoError(t, err)
	assert.Empty(t, Policy(p, Use{Mode: policy.ModeBypass, Floored: floored}))
}
