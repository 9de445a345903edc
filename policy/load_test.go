package policy

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func fullText(t *testing.T) string {
	data, err := os.ReadFile("testdata/full.yaml")
	require.NoError(t, err)
	return string(data)
}

func mustParse(t *testing.T, text string) *Policy {
	t.Helper()
	p, err := Parse([]byte(text))
	require.NoError(t, err)
	return p
}

func TestLoadReadsEveryKey(t *testing.T) {
	p, err := Load("testdata/full.yaml")
	require.NoError(t, err)
	dir, err := filepath.Abs("testdata")
	require.NoError(t, err)

	assert.Equal(t, filepath.Join(dir, "full.yaml"), p.File)
	assert.Equal(t, Limits{1.5, 4 << 30, 512, 1 << 30, 10 << 30, 30 * time.Minute}, p.Limits)
	assert.Equal(t, map[string]string{"GOFLAGS": "-mod=mod", "PYTHON": "3.10", "DEBUG": "no"}, p.Env.Set)
	assert.Equal(t, Workdir{true, []string{".github/workflows"}, "packages/api"}, p.Workdir)
	assert.Equal(t, ModeAcceptEdits, p.Agent.Mode)
	assert.Equal(t, filepath.Join(dir, "summary.schema.json"), p.Agent.OutputSchema)
	assert.Equal(t, []Rule{{Rule: "Edit(tests/**)"}, {"Bash(rm -rf *)", "Delete the files you mean by name."}},
		p.Permissions.Deny)
	assert.Equal(t, 0, p.Hooks.Gate.MaxRetries())
	assert.Equal(t, []Hook{{PreToolUse, "Bash", "./check.sh", InSandbox, 5 * time.Second, false, ""}}, p.Hooks.Custom)
	assert.Equal(t, 37, p.Line("permissions.deny[1]"))
	assert.Equal(t, 0, p.Line("permissions.deny[2]"))
	assert.Equal(t, mustParse(t, fullText(t)).Digest(), p.Digest(), "the file's place is not part of the digest")
}

func TestSpellingsOfTheSamePolicy(t *testing.T) {
	full := fullText(t)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(full)
	require.NoError(t, err)
	for typed, clean := range map[string]string{
		"\ufeff" + full:                        full,
		utf16:                                  full,
		strings.ReplaceAll(full, "\n", "\r\n"): full,
		"---\n" + full + "---\n":               full,

		"# nothing\n":                                "",
		"version: 1\nlimits:\nenv: ~":                "",
		"LIMITS: {Memory: 4g}":                       "limits: {memory: 4GiB}",
		"limits: {memory: 4096 MB, tmp: 0.5Gi}":      "limits: {memory: 4GiB, tmp: 512MiB}",
		"limits: {timeout: 90 Minutes, pids: '050'}": "limits: {timeout: 1h30m, pids: 50}",
		"agent: {mode: accept-edits, tools: [read]}": "agent: {mode: acceptEdits, tools: [Read]}",
		"agent: {mode: Manual, max_tokens: 2e6}":     "agent: {mode: default, max_tokens: 2_000_000}",
		"workdir: {copy: Yes}":                       "workdir: {copy: true}",
		"permissions: {deny: [{rule: read (.env)}]}": "permissions: {deny: [Read(.env)]}",
		"hooks: {gate: make test}":                   "hooks: {gate: {run: make test}}",
		"env: {set: {<<: {A: a, B: b}, B: c}}":       "env: {set: {A: a, B: c}}",
		"env: {set: {A: &x a, B: *x}}":               "env: {set: {B: a, A: a}}",

		"{\n\t\"hooks\": {\"context\": \"\\ud83d\\ude00\\/\"}}": "hooks: {context: 😀/}",
	} {
		assert.Equal(t, mustParse(t, clean).Digest(), mustParse(t, typed).Digest(), "%.60q", typed)
	}
}

func TestDigestTellsPoliciesApart(t *testing.T) {
	seen := map[string]string{}
	for _, text := range []string{
		"", "agent: {tools: []}", "env: {set: {A: ''}}", "env: {set: {B: ''}}", "env: {pass: [A]}",
		"hooks: {gate: a}", "hooks: {gate: {run: a, retries: 0}}", "limits: {tmp: 1g}", "limits: {disk: 1g}",
	} {
		digest := mustParse(t, text).Digest()
		assert.NotContains(t, seen, digest, text)
		seen[digest] = text
	}
}

func TestMistakes(t *testing.T) {
	for _, c := range []struct {
		text string
		line int
		want string
	}{
		{"limits:\n  cpus: 1\n  memroy: 1g", 3, `unknown key "memroy" in limits: did you mean "memory"?`},
		{"agent:\n  maxTurns: 3", 2, `did you mean "max_turns"?`},
		{"version: 1\ndeny: [Read]", 2, "did you mean permissions.deny?"},
		{"banana: 1", 1, "valid here: version, image, packages"},
		{"{\n\"limits\": {},\n\"limts\": {}\n}", 3, `did you mean "limits"?`},
		{"image: a\nenv: {}\nImage: b", 3, `key "Image" is repeated in the file (first on line 1)`},
		{"{\"image\": \"a\",\n\"image\": \"b\"}", 2, "is repeated"},
		{"env:\n  set:\n    A: 1\n    A: 2", 4, "is repeated in env.set"},
		{"image: a\n---\nimage: b", 2, "second YAML document"},
		{"version: 2", 1, "upgrade sandboxrun"},
		{"version:\u00a01\nimage: a", 1, "no-break space"},
		{"permissions: {deny: [Bash(rm\u00a0*)]}", 1, "no-break space"},
		{"```yaml\nimage: a\n```", 1, "Markdown fence"},
		{"- a", 1, "must be a mapping"},
		{"limits:\n\tcpus: 1", 2, "spaces, not tabs"},
		{"image: a\nenv: {pass: [A}\nlimits: {}", 2, "close the bracket"},
		{"image: a\nnetwork:\n  allow:\n  - *.example.org", 4, `starts with "*" in quotes`},
		{"image: a\nhooks: {redact: [\"\\d+\"]}", 2, "single quotes"},
		{"image: a\nhooks: {context: caf\xe9}", 2, "save the file as UTF-8"},
		{"hooks:\n  gate: ! grep -r TODO .", 2, "reads as a tag"},
		{"hooks:\n  gate:\n    run: !make", 3, "reads as a tag"},
		{"limits: {memory: 4 gallons}", 1, "is not a size"},
		{"limits: {memory: '1,5g'}", 1, "is not a size"},
		{"limits: {memory: 512}", 1, "add a unit"},
		{"limits: {memory: 1g, tmp: 2g}", 1, "lower tmp or raise memory"},
		{"limits: {timeout: 30}", 1, "30s for seconds or 30m for minutes"},
		{"limits: {pids: 0}", 1, "not above zero"},
		{"limits: {pids: 10}", 1, "threads count too"},
		{"limits: {cpus: NaN}", 1, "not a number"},
		{"agent: {max_turns: 1.5}", 1, "not a whole number"},
		{"agent: {max_budget_usd: $5}", 1, "not a number"},
		{"agent:\n  mode: acceptEdit", 2, `did you mean "acceptEdits"?`},
		{"agent: {version: latest}", 1, "not an exact version"},
		{"agent: {instructions: [../x]}", 1, "not in the workdir"},
		{"agent: {tools: [Bash(ls)]}", 1, "belongs in permissions"},
		{"agent: {mcp_servers: {a: {args: [b]}}}", 1, `"command" is missing`},
		{"env: {pass: [A=secret]}", 1, "give a value in env.set"},
		{"env:\n  pass:\n  - CI\n  - ANTHROPIC_API_KEY", 4, "must not enter the sandbox"},
		{"network: {allow: ['a b']}", 1, "network.allow[0]"},
		{"network: {private_ranges: [x]}", 1, "network.private_ranges[0]"},
		{"workdir: {unprotect: [.git/hooks]}", 1, "never writable"},
		{"permissions:\n  deny: Read(.env)", 2, "must be a list"},
		{"permissions:\n  deny:\n  - Read\n  -\n", 4, "empty item"},
		{"permissions:\n  deny:\n  - Read\n  - Read(.env", 4, "close the parenthesis"},
		{"permissions:\n  deny:\n  - Bash(echo a: b)", 3, `holds ": " in quotes`},
		{"permissions: {approver: {timeout: 1s}}", 1, `"run" is missing`},
		{"hooks: {gate: ''}", 1, `"run" is missing`},
		{"hooks: {gate: {run: a, retries: -1}}", 1, "is negative"},
		{"hooks: {redact: ['(?=a)']}", 1, "no look-around"},
		{"hooks: {redact: ['a*']}", 1, "matches empty text"},
		{`hooks: {redact: ["\bkey"]}`, 1, "backspace"},
		{"hooks: {redact: [{pattern: (a), replace: $1x}]}", 1, "write a group as ${1}"},
		{"hooks:\n  custom:\n  - run: a", 3, `"event" is missing`},
		{"hooks: {custom: [{event: Stopp, run: a}]}", 1, `did you mean "Stop"?`},
		{"hooks: {custom: [{event: Stop, run: a, matcher: '('}]}", 1, "bad regular expression"},

		{strings.Repeat("#", maxFileSize+1), 0, "limit of 1MiB"},
		{strings.Repeat("[", 100_000), 1, "max depth"},
		{"env: &a {<<: *a}", 1, "nested more than 16 deep"},
		{"permissions: {deny: [" + strings.Repeat("Read,", maxRules+1) + "]}", 1, "limit of 1000"},
		{aliasBomb(), 1, "aliases expand to too many values"},
	} {
		_, err := Parse([]byte(c.text))
		mistake, ok := errors.AsType[*Error](err)
		if assert.True(t, ok, "%.60q gave %v", c.text, err) {
			assert.Contains(t, mistake.Error(), c.want)
			assert.Equal(t, c.line, mistake.Line, "%v", err)
			assert.NotEmpty(t, mistake.Fix, "%v", err)
		}
	}
}

func aliasBomb() string {
	sources := "&a0 {A: a}"
	for i := range 9 {
		sources += fmt.Sprintf(", &a%d {<<: [%s]}", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	return "env: {set: {<<: [" + sources + "]}}"
}

func TestAllMistakesAreReportedAtOnce(t *testing.T) {
	_, err := Parse([]byte("imag: a\nlimts: {}"))
	assert.ErrorContains(t, err, "line 1")
	assert.ErrorContains(t, err, "line 2")
}

func TestValidateBlamesTheFileOnlyForItsOwnLines(t *testing.T) {
	p, err := Load("testdata/full.yaml")
	require.NoError(t, err)
	p.Permissions.Deny = append(p.Permissions.Deny, Rule{Rule: "Read(.env"})
	mistake, ok := errors.AsType[*Error](p.Validate())
	require.True(t, ok)
	assert.Empty(t, mistake.File)

	assert.NoError(t, new(Policy).Validate())
	assert.ErrorContains(t, (&Policy{Limits: Limits{Pids: -1}}).Validate(), "limits.pids")
	assert.ErrorContains(t, (&Policy{Agent: Agent{Mode: "yolo"}}).Validate(), "agent.mode")
}

func TestFit(t *testing.T) {
	fitted, err := Limits{}.Fit(64, 256<<30)
	require.NoError(t, err)
	assert.Equal(t, defaultLimits, fitted)

	fitted, err = Limits{}.Fit(1, 1<<30+5)
	require.NoError(t, err)
	assert.Equal(t, Limits{1, 1 << 30, 1024, 512 << 20, 10 << 30, 30 * time.Minute}, fitted)

	for _, limits := range []Limits{{CPUs: 3}, {Memory: 3 << 30}, {Tmp: 3 << 30}} {
		_, err = limits.Fit(2, 2<<30)
		assert.ErrorContains(t, err, "lower")
	}
}

func TestDamagedFilesParseOrNameALine(t *testing.T) {
	full := fullText(t)
	rapid.Check(t, func(t *rapid.T) {
		from := rapid.IntRange(0, len(full)).Draw(t, "from")
		to := min(len(full), from+rapid.IntRange(0, 8).Draw(t, "cut"))
		text := full[:from] + rapid.StringMatching(`[-:&*!|>'"#{}\[\], \n\ta0<?~]{0,3}`).Draw(t, "typed") + full[to:]
		p, err := Parse([]byte(text))
		if err == nil {
			require.NoError(t, p.Validate())
			return
		}
		mistake, ok := errors.AsType[*Error](err)
		require.True(t, ok)
		require.Positive(t, mistake.Line, "%v", err)
	})
}

func TestValidatingACopyLeavesTheOriginalAlone(t *testing.T) {
	var shared Policy
	shared.Agent.Tools = []string{"bash"}
	shared.Permissions.Deny = []Rule{{Rule: "read(.env)"}}
	own := shared
	require.NoError(t, own.Validate())
	assert.Equal(t, []string{"Bash", "Read(.env)"}, []string{own.Agent.Tools[0], own.Permissions.Deny[0].Rule})
	assert.Equal(t, []string{"bash", "read(.env)"}, []string{shared.Agent.Tools[0], shared.Permissions.Deny[0].Rule})
}
