package rules

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// runBy returns the paths of what a script in /w/ci runs when it starts in /w.
func runBy(line string) []string {
	files := Scan(line, Shell{Env: []string{"HOME=/h"}, Dirs: []string{"/w"}, ScriptDir: "/w/ci"})
	var paths []string
	for _, script := range files.Run {
		paths = append(paths, files.Paths(script.Text)...)
	}
	return paths
}

func TestScanFindsTheScript(t *testing.T) {
	for want, lines := range map[string][]string{
		"/w/t.sh": {
			"./t.sh", "/w/t.sh", "sh t.sh", "bash -euo pipefail t.sh", "bash -o errexit +x -O extglob -- t.sh", "/bin/bash ./t.sh a",
			"env -u A B=1 ./t.sh", "timeout -s KILL -k 1 5m sh t.sh", "nice -n 5 stdbuf -o L ./t.sh", "flock /l ./t.sh",
			`sh -c 'bash -ec "./t.sh"'`, "source t.sh", ". ./t.sh", "sh <t.sh", "bash -s a <t.sh", "eval ./t.sh", "exec ./t.sh",
			"bash <<E\n./t.sh\nE", "f=t.sh; sh $f", "f=a; f=t.sh; sh $f", `sh "${F:-t.sh}"`, `"$PWD/t.sh"`, "$SHELL t.sh",
			`"$(git rev-parse --show-toplevel)/t.sh"`, `"${CLAUDE_PROJECT_DIR:-.}"/t.sh`, `for f in a t; do sh "$f.sh"; done`,
			"PATH=.:$PATH t.sh", "env PATH=/w t.sh", "xvfb-run -a ./t.sh", "uv run --with x bash t.sh", "npx cross-env A=1 ./t.sh",
			"./t.sh | tee log", `[ "$(./t.sh)" = ok ]`, "if ! ./t.sh; then exit 1; fi", `cd "$(dirname "$0")/.." && ./t.sh`,
		},
		"/w/a/b/t.sh": {
			"cd a && cd b && ./t.sh", "cd /w/a/b; sh t.sh", "(cd -P a; sh b/t.sh)", "pushd a/b && . t.sh", "env -C a/b ./t.sh",
			"env --chdir=a sh b/t.sh", "sh -c 'cd a && b/t.sh'", "cd x && cd ../a/b && ./t.sh",
		},
		"/w/ci/lib.sh": {`. "$(dirname "$0")/lib.sh"`, `. "${0%/*}/lib.sh"`, `d=$(cd "${BASH_SOURCE[0]%/*}" && pwd); source $d/lib.sh`},
		"/h/t.sh":      {"~/t.sh", `sh "$HOME/t.sh"`},
		"/w/t.py": {
			"python3 t.py", "python3.12 -W ignore -X dev -u t.py", "python -m t", "python -Bmt", "python <t.py", "python - <t.py",
			"uv run t.py", "poetry run python t.py", "python -m coverage run --source a t.py", "coverage run -m t",
			"~/venv/bin/python t.py", "${PYTHON:-python3} t.py",
		},
		"/w/a/t/__main__.py": {"python3 -m a.t", "python3 a/t"},
		"/w/t.js": {
			"node --no-warnings t.js", "node --require ./s.js --import=x t.js", "node t", "deno run -A t.js", "npx -y tsx t.js",
		},
		"/w/t.rb": {"bundle exec ruby -I lib -Itest t.rb"},
	} {
		for _, line := range lines {
			assert.Contains(t, runBy(line), want, line)
		}
	}
}

func TestScanTakesNoDataForAScript(t *testing.T) {
	for _, line := range []string{
		"cat t.sh", "sh -n t.sh", "echo ./t.sh", "t.sh", "true # ./t.sh", "sh -c true t.sh", "node --check t.js", "ruby -c t.rb",
		"python3 -c pass t.py", "command -v ./t.sh", "make >t.sh", "sh 'open", "",
	} {
		assert.Empty(t, runBy(line), line)
	}
	assert.Equal(t, []string{"/w/t.py"}, runBy("python3 t.py -m other data.py"))
}

func TestScanTellsWhoseOutputIsTaken(t *testing.T) {
	files := Scan(`./a 2>&1 >/dev/null; x=$(./b); sh -c ./c | cat; ./d >out; diff <(./e) x; ./f`, Shell{})
	var captured []string
	for _, script := range files.Run {
		if script.Captured {
			captured = append(captured, script.Text)
		}
	}
	assert.Len(t, files.Run, 6)
	assert.Equal(t, []string{"./b", "./c", "./d", "./e"}, captured)
}

func TestNoDisguiseHidesAScript(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		line := disguise(t, respelled(t, "bash")+" -euo pipefail "+respelled(t, "t.sh"))
		require.Contains(t, runBy(line), "/w/t.sh", line)
	})
}

func TestOperandsAreWhereScanSays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		line := shellSoup.Draw(t, "line")
		for _, operand := range Scan(line, Shell{}).Operands {
			again := Scan("x "+line[operand.Start:operand.End], Shell{}).Operands
			require.Equal(t, operand.Text, again[1].Text, line)
		}
	})
}

func TestScanIsBounded(t *testing.T) {
	loops := strings.Repeat("for a in 1 2 3 4 5 6 7 8 9; do ", 30) + "cd $a; ./t" + strings.Repeat("; done", 30)
	files := Scan(loops, Shell{Dirs: []string{"."}})
	assert.Less(t, len(files.Named), maxWork)
	assert.LessOrEqual(t, len(files.Dirs), maxDirs)
}
