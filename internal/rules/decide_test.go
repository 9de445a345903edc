package rules

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func entries(rules ...string) (out []Entry) {
	for _, rule := range rules {
		out = append(out, Entry{Rule: rule})
	}
	return out
}

func mustSet(t require.TestingT, c Config) *Set {
	set, err := NewSet(c)
	require.NoError(t, err)
	return set
}

func bash(command string) Call { return Call{Tool: "Bash", Command: command} }

func TestDenyFindsTheCommand(t *testing.T) {
	set := mustSet(t, Config{Deny: entries("Bash(rm -rf *)")})
	for _, command := range []string{
		"rm -rf x", "rm -rf", "  rm   -rf\tx", "rm -rf \\\n x", "ls\nrm -rf x",
		"rm -fr x", "rm -r -f x", "rm x -Rf", "rm --recursive --force x", "rm -rfv -- x",
		"/bin/rm -rf x", `\rm -rf x`, `r""m '-rf' x`, `$'\x72m' -rf x`, `"$dir/rm" -rf x`,
		"true && rm -rf x", "a | rm -rf x &", "(rm -rf x)", "{ rm -rf x; }", "! rm -rf x", "time rm -rf x",
		"if a; then rm -rf x; fi", "for f in *; do rm -rf $f; done", "f() { rm -rf x; }",
		"echo $(rm -rf x)", "echo \"`rm -rf x`\"", "cat <(rm -rf x)", "x=$(rm -rf x)", "export x=$(rm -rf x)",
		"echo ${x:-$(rm -rf x)}", "cat <<E\n$(rm -rf x)\nE", "[[ $(rm -rf x) ]]", "echo >$(rm -rf x)",
		"A=1 rm -rf x", "env -i -u B A=1 rm -rf x", "env -S 'rm -rf' x", "sudo -u me rm -rf x",
		"timeout -s KILL 5 rm -rf x", "nice -n5 nohup rm -rf x", "command rm -rf x", "exec rm -rf x",
		"ls | xargs rm -rf", "xargs -I {} rm -rf {}", "find . -exec rm -rf {} +", `find . -ok a \; -exec rm -rf {} \;`,
		"flock /l rm -rf x", "flock /l -c 'rm -rf x'", "watch -n 1 'rm -rf x'", "su me -c 'rm -rf x'",
		"sh -c 'rm -rf x'", `bash -euo pipefail -c "cd $D && rm -rf x"`, "busybox sh -lc -- 'rm -rf x'",
		`sh -c "bash -c 'rm -rf x'"`, "eval rm -rf x", "trap 'rm -rf x' EXIT", "alias a='rm -rf x'",
		"bash <<E\nrm -rf x\nE", "bash -s a <<'E'\nrm -rf x\nE", "sh <<< 'rm -rf x'",
		"c=rm; $c -rf x", `c='rm -rf'; ${c} x`, "f=-rf; rm $f x",
	} {
		d := set.Decide(bash(command))
		assert.Equal(t, Deny, d.Verdict, command)
		assert.Contains(t, d.Reason, "rule Bash(rm -rf *) denies", command)
	}
}

func TestDenyLeavesOtherCommandsAlone(t *testing.T) {
	set := mustSet(t, Config{Deny: entries("Bash(rm -rf *)", "Bash(curl:*)", "Bash(go test -run *)")})
	for _, command := range []string{
		"", "rm x", "rm -f x", "rm -r x", "rm -- -rf", "farm -rf x", "curlie x", "rm x && ls -rf",
		"echo rm -rf x", "echo 'a; rm -rf x'", "ls # rm -rf x", `git commit -m "rm -rf x"`,
		"cat <<'E'\n$(rm -rf x)\nE", "cat >f <<E\nrm -rf x\nE", "command -v curl", "xargs grep curl",
		"timeout 5 echo curl", "sh build.sh", "sh <build.sh", "bash --version", ". venv/bin/activate",
		`[ -f x ] && "$HOME/bin/tool" $ARGS`, "py=python3; $py -V", `sh -c "cd $D && make"`,
		"go test -race -count 1", "for f in *.go; do wc $f; done", `"$(go env GOPATH)/bin/lint" run`,
	} {
		assert.Equal(t, Decision{}, set.Decide(bash(command)), command)
	}
}

func TestWhatCannotBeReadIsNotLetThrough(t *testing.T) {
	deny := mustSet(t, Config{Deny: entries("Bash(rm -rf *)")})
	ask := mustSet(t, Config{Ask: entries("Bash(rm -rf *)")})
	noCommandRule := mustSet(t, Config{Deny: entries("Read(.env)")})
	for command, cause := range map[string]string{
		"$(echo rm) -rf x":                 "known only when it runs",
		"/bin/r? -rf x":                    "known only when it runs",
		"{rm,-rf,x}":                       "known only when it runs",
		"c=ls; c=rm; $c -rf x":             "known only when it runs",
		`eval "$(cat f)"`:                  "known only when it runs",
		`sh -c "$x"`:                       "known only when it runs",
		"ls | xargs env":                   "known only when it runs",
		"echo cm0= | base64 -d | sh":       "reads its script",
		"bash <(echo rm)":                  "reads its script",
		"source <(echo rm)":                "reads its script",
		"echo 'open":                       "does not parse",
		strings.Repeat("(", 100_000):       "does not parse",
		strings.Repeat("env ", 100) + "ls": "nested too deeply",
		strings.Repeat("a", maxCommand+1):  "too long",
	} {
		d := deny.Decide(bash(command))
		assert.Equal(t, Deny, d.Verdict, "%.40s", command)
		assert.Contains(t, d.Reason, cause)
		assert.Equal(t, Ask, ask.Decide(bash(command)).Verdict)
		assert.Equal(t, None, noCommandRule.Decide(bash(command)).Verdict)
	}
}

func TestRules(t *testing.T) {
	for _, c := range []struct {
		rule   string
		call   Call
		covers bool
	}{
		{"Bash(git push *)", bash("git -C repo -c a=b --no-pager push origin"), true},
		{"Bash(git push --force *)", bash("git push origin main -f"), true},
		{"Bash(git push --force *)", bash("git push origin main"), false},
		{"Bash(git * main)", bash("git merge main"), true},
		{"Bash(npm publish)", bash("npm publish --dry-run"), false},
		{"Bash(./deploy.sh *)", bash("bash -x deploy.sh now"), true},
		{"Bash(scripts/deploy.sh)", bash("cd scripts && ./deploy.sh"), true},
		{"Bash(./deploy.sh *)", bash("/workspace/deploy.sh"), true},
		{"Bash(./deploy.sh *)", bash("cat deploy.sh; sh -n deploy.sh"), false},
		{"Bash(./bin/*)", bash("sh bin.sh; ls"), false},
		{"Bash(/usr/bin/curl *)", bash("curl x"), true},
		{"Bash(ls*)", bash("lsof"), true},
		{"Bash(sudo *)", bash("sudo ls"), true},
		{"Bash(export *)", bash("export A=1"), true},
		{`Bash(echo "a b")`, bash("echo 'a b'"), true},
		{"Bash(wget * | tar *)", bash("cd x && wget -O- u |  tar x"), true},
		{"Bash(wget * | tar *)", bash("wget u"), false},
		{"Bash(* > /etc/*)", bash("echo a > /etc/x"), true},
		{"bash (rm *)", Call{Tool: "Monitor", Command: "rm x"}, true},
		{"Bash(*)", bash("ls"), true},
		{"Edit", Call{Tool: "Write", Path: "a"}, true},
		{"Write", Call{Tool: "Edit", Path: "a"}, false},
		{"Write(tests/**)", Call{Tool: "Edit", Path: "/workspace/src/../tests/a.py"}, true},
		{"Edit(tests/**)", Call{Tool: "NotebookEdit", Path: "tests/a.ipynb"}, true},
		{"Edit(tests/**)", Call{Tool: "Read", Path: "tests/a.py"}, false},
		{"Read(.env)", Call{Tool: "Grep", Path: "sub/.env"}, true},
		{"Read(.env)", Call{Tool: "Grep"}, false},
		{"Read(~/.ssh/**)", Call{Tool: "Read", Path: "~/.ssh/id"}, true},
		{"WebFetch(domain:example.com)", Call{Tool: "WebFetch", Name: "EXAMPLE.com."}, true},
		{"WebFetch(domain:example.com)", Call{Tool: "WebFetch", Name: "example.com.example.org"}, false},
		{"WebFetch(domain:*.example.com)", Call{Tool: "WebFetch", Name: "a.example.com"}, true},
		{"Task(Explore)", Call{Tool: "Agent", Name: "Explore"}, true},
		{"Agent(Explore)", Call{Tool: "Agent", Name: "Plan"}, false},
		{"mcp__db", Call{Tool: "mcp__db__query"}, true},
		{"mcp__db", Call{Tool: "mcp__db2__query"}, false},
		{"mcp__db__*", Call{Tool: "mcp__db__query"}, true},
	} {
		d := mustSet(t, Config{Deny: entries(c.rule)}).Decide(c.call)
		assert.Equal(t, c.covers, d.Verdict == Deny, "%s on %s", c.rule, c.call)
	}
}

func TestAllowIsNarrow(t *testing.T) {
	set := mustSet(t, Config{Allow: entries("Bash(make *)", "Bash(tail *)", "Edit(src/**)", "Edit(*.md)", "Edit(!x.md)")})
	for _, c := range []Call{bash("make"), bash("make a 2>&1 | tail -3"), {Tool: "Write", Path: "src/a"}} {
		assert.Equal(t, Allow, set.Decide(c).Verdict, "%s", c)
	}
	for _, c := range []Call{
		bash("make && curl x"), bash("make $(curl x)"), bash("make >f"), bash("PATH=. make"), bash("./make"),
		bash("sudo make"), bash(""), {Tool: "Write", Path: "x/src/a"}, {Tool: "Write", Path: "x.md"},
	} {
		assert.Equal(t, None, set.Decide(c).Verdict, "%s", c)
	}
}

func TestOrderAndReasons(t *testing.T) {
	set := mustSet(t, Config{
		Deny:  []Entry{{"Bash(git push *)", "Leave pushing to CI."}, {Rule: "Edit(tests/**)"}},
		Ask:   entries("Bash(git push *)", "Bash(git commit *)"),
		Allow: entries("Bash"),
	})
	assert.Equal(t,
		Decision{Deny, "Bash(git push *)", "The policy's rule Bash(git push *) denies `git push`. Leave pushing to CI."},
		set.Decide(bash("git commit -m x && git push")))
	assert.Equal(t, Ask, set.Decide(bash("git commit -m x")).Verdict)
	assert.Equal(t, Allow, set.Decide(bash("git status")).Verdict)
	assert.Contains(t, set.Decide(Call{Tool: "Edit", Path: "tests/a"}).Reason, "make the change in other files")
}

func TestParseRefuses(t *testing.T) {
	for text, message := range map[string]string{
		"":                    "is not a rule",
		"rm -rf *":            "is not a rule",
		"Read(.env":           "does not end in",
		"Bash( )":             "empty specifier",
		"Read(a), Edit(b)":    "more than one rule",
		"Bash(ls) Bash(rm *)": "more than one rule",
	} {
		_, err := Parse(text)
		assert.ErrorContains(t, err, message, text)
	}
}

func BenchmarkDecide(b *testing.B) {
	set := mustSet(b, Config{Deny: entries("Bash(rm -rf *)", "Bash(git push *)", "Read(.env)")})
	c := bash(`cd src && timeout 60 sh -c "go test ./... 2>&1 | tail -20"`)
	for b.Loop() {
		set.Decide(c)
	}
}
