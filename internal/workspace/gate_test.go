package workspace

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/policy"
)

func TestTheGatesScriptsAreReadOnly(t *testing.T) {
	for _, c := range []struct{ gate, setUp, want string }{
		{"bash -euo pipefail c.sh", "put c.sh", "read-only:c.sh"},
		{"/workspace/c.sh app.py", "put c.sh; put app.py", "read-only:c.sh"},
		{"cd /workspace/a && timeout 9 python3 -m c", "put a/c.py", "pinned:a read-only:a/c.py"},
		{"./c.sh", "put real; ln -s /workspace/real c.sh", "read-only:real"},
		{"sh l/c.sh", "put d/c.sh; ln -s d l", "pinned:d read-only:d/c.sh"},
		{`for t in t/*.sh; do sh "$t"; done`, "put t/a.sh; put t/data", "pinned:t read-only:t/a.sh"},
		{"PATH=bin:$PATH c", "put bin/c '#!/bin/sh'", "pinned:bin read-only:bin/c"},
		{
			"sh d/c.sh", `put d/c.sh '. "$(dirname "$0")/lib"; ./in'; put d/lib 'sh d/c.sh'; put in '#!/usr/bin/env bash'`,
			"pinned:d read-only:d/c.sh read-only:d/lib read-only:in",
		},
		{"sh c.sh", `put c.sh '[ "$(sh app.sh)" = a ] && python3 app.py'; put app.sh; put app.py`, "read-only:c.sh"},
		{
			"npm test", `put package.json '{"scripts": {"test": "npm run u", "u": "sh c.sh", "s": "sh s.sh"}}'; put c.sh; put s.sh`,
			"read-only:c.sh",
		},
		{"make -C a t", `mkdir a; printf 'x:\nt: u\nu:\n\t@sh c.sh\ns:\n\tsh s.sh\n' >a/Makefile; put a/c.sh; put a/s.sh`,
			"pinned:a read-only:a/c.sh"},
		{"node src; $LINT a.js; out/t; .venv/bin/t", "put src/a; put a.js; put .gitignore out; put out/t; put .venv/bin/t", ""},
	} {
		t.Run(c.gate, func(t *testing.T) {
			r := newRig(t, c.setUp)
			r.policy.Hooks.Gate.Run = c.gate
			w := r.prepare()
			assert.Equal(t, c.want, mounted(w))
			assert.Empty(t, r.finish(w, "").Warnings)
		})
	}
}

func TestAChangeToWhatDefinesTheGateGivesAWarning(t *testing.T) {
	const npm = `put package.json '{"scripts": {"test": "jest"}}'; `
	warning := regexp.MustCompile(`^the run (\w+) (\S+), which .*gate`)
	for i, c := range []struct{ gate, setUp, work, want string }{
		{"npm test", npm, `put package.json '{"scripts": {"test": "true"}}'`, "changed:package.json"},
		{"npm test", npm, `put package.json '{"dependencies": {"a": "1"},"scripts":{"test":"jest"}}'; put a/package.json {}`, ""},
		{"pnpm -r test", npm, "put .npmrc; put a/vitest.config.ts; put Makefile", "made:.npmrc made:a/vitest.config.ts"},
		{"npm test", npm + "put .gitignore dist", "put node_modules/a/.npmrc; put dist/jest.config.js", ""},
		{"npm test", npm, "rm package.json; ln -s /tmp/p package.json", "changed:package.json"},
		{"make test", `printf 'P = pytest\ntest:\n\t$(P)\n' >Makefile`, "put a.mk; put conftest.py", "made:a.mk made:conftest.py"},
		{"make", "put Makefile 'include a.inc'; put a.inc", "put a.inc y", "changed:a.inc"},
		{"just t", "put real; ln -s real justfile", "put real y", "changed:justfile"},
		{"pytest", "put tox.ini", "rm tox.ini; put .gitignore t; put t/conftest.py", "made:t/conftest.py removed:tox.ini"},
		{"pytest", "put pyproject.toml; put app.py", "touch pyproject.toml; put app.py y", ""},
		{"python3 -m pytest", "", "put pytest.py", "made:pytest.py"},
		{"sh c.sh", "put c.sh 'python3 c.py'; put c.py", "put c.py y", "changed:c.py"},
		{"python3 c.py", `put c.py 'run(["./in.sh"])'; put in.sh`, "put in.sh y", "changed:in.sh"},
		{"cargo test", "", "put .cargo/config.toml", "made:.cargo/config.toml"},
		{"unknown --with=a b", "put a; put b", "put a y; put b y", "changed:a changed:b"},
		{`python3 -c "exec(open('a').read())"`, "put a", "put a y", "changed:a"},
		{"cat a | sh", "put a", "put a y", "changed:a"},
		{"./c.sh", "put .gitignore c.sh; put c.sh", "put c.sh y", "changed:c.sh"},
		{"grep -q y a && ./built >log && .venv/bin/t", "put a; put log", "put a y; put log y; cp /bin/sh built; put .venv/bin/t", ""},
	} {
		t.Run(c.gate, func(t *testing.T) {
			r := newRig(t, c.setUp)
			r.policy.Hooks.Gate.Run = c.gate
			r.policy.Workdir.Copy = i%2 == 0
			var got []string
			for _, line := range r.run(c.work).Warnings {
				if match := warning.FindStringSubmatch(line); match != nil {
					got = append(got, match[1]+":"+match[2])
				}
			}
			assert.Equal(t, c.want, strings.Join(got, " "))
		})
	}
}

func TestAHooksToolsCanBeInstalled(t *testing.T) {
	r := newRig(t, "put h.sh '. ./lib.sh; .venv/bin/python h.py'; put lib.sh")
	r.policy.Hooks.Custom = []policy.Hook{{Run: "bash -o pipefail h.sh"}, {Run: "PATH=.venv/bin lint; .venv/bin/python -V"}}
	w := r.prepare()
	assert.Equal(t, "read-only:h.sh read-only:lib.sh", mounted(w))
	assert.Empty(t, r.finish(w, "put .venv/bin/python; put .venv/bin/lint").Violations)
}

func TestAnExceptionFreesADirectory(t *testing.T) {
	const setUp = "put credentials; put node_modules/p/credentials.js; put a/node_modules/credentials/i.js"
	for _, exception := range []string{"node_modules/**", "node_modules", "**/node_modules/", "node_*/**/*"} {
		w := newRig(t, setUp, "Read(**/*credentials*)", "Read(!"+exception+")").prepare()
		assert.Equal(t, "hidden:credentials", mounted(w), exception)
		assert.Empty(t, w.Warnings())
	}
	for _, deny := range []string{
		"Read(*credentials*)", "Read(!node_modules/**) Read(*credentials*)", "Read(/**/*credentials*) Read(!node_modules/**)",
		"Read(*credentials*) Read(!node_*)",
	} {
		w := newRig(t, setUp, strings.Fields(deny)...).prepare()
		assert.Contains(t, mounted(w), "hidden:node_modules/p/credentials.js", deny)
		assert.Contains(t, fmt.Sprint(w.Warnings()), "add the deny rule Read(!node_modules/**) after it", deny)
	}
	assert.Empty(t, newRig(t, setUp, "Read(node_modules/p/*.js)").prepare().Warnings())

	r := newRig(t, "put gen/a.pem; put k/a.pem", "Edit(*.pem)", "Edit(!gen/)")
	assert.Len(t, r.run("put gen/a.pem y; put gen/d/b.pem; put b.pem").Violations, 1)
}

func TestAnExceptionThatLiftsNothingGivesAWarning(t *testing.T) {
	w := newRig(t, "put keys/a.pub", "Read(keys/**)", "Read(!*.pub)").prepare()
	assert.Equal(t, "hidden:keys", mounted(w))
	assert.Contains(t, fmt.Sprint(w.Warnings()), "Read(!*.pub) lifts nothing in a directory that Read(keys/**) covers whole")
}

func TestProtectedFilesAreComparedAfterTheRun(t *testing.T) {
	const setUp = "put .envrc a; put .env; put .idea/w; put tests/t; sleep 0.02"
	outcome := newRig(t, setUp, "Read(.env)", "Edit(tests)").run(
		"cp -p .envrc ../old; put .envrc b; touch -r ../old .envrc; put .env yy; put .idea/new; rm tests/t")
	assert.Len(t, outcome.Violations, 1)
	assert.Contains(t, fmt.Sprint(outcome.Violations), ".envrc changed during the run")
	for _, name := range []string{".env", ".idea/new", "tests/t"} {
		assert.Contains(t, fmt.Sprint(outcome.Warnings), name+" changed during the run")
	}

	r := newRig(t, setUp, "Edit(tests)")
	r.policy.Workdir.Copy = true
	assert.Contains(t, fmt.Sprint(r.run("put tests/t yy").Violations), "tests/t changed during the run")
}
