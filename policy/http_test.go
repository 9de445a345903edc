package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
)

func TestMistakesInHTTPEntries(t *testing.T) {
	const secret = "network: {http: [{host: a.test, secret: T}]}\n"
	for text, cause := range map[string]string{
		"network: {http: [{methods: [GET]}]}":                             "names no host",
		"network: {http: ['https://a.test/x']}":                           `write "a.test"`,
		"network: {http: [{host: a.test, methods: []}]}":                  "methods is empty",
		"network: {http: [{host: a.test, methods: ['GET, POST']}]}":       "is not a method",
		"network: {http: [{host: a.test, methods: [trace]}]}":             "TRACE would",
		"network: {http: [{host: a.test, paths: []}]}":                    "paths is empty",
		"network: {http: [{host: a.test, paths: [repos]}]}":               "does not start with /",
		"network: {http: [{host: a.test, paths: ['/a?b=c']}]}":            "would match nothing",
		"network: {http: [{host: a.test, paths: [/a**]}]}":                "would match nothing",
		"network: {http: [{host: a.test, header: X-Key}]}":                "there is none",
		"network: {http: [{host: a.test, secret: T, header: host}]}":      "cannot carry a secret",
		"network: {http: [{host: a.test, secret: T, header: 'X: y'}]}":    "cannot carry a secret",
		"network: {http: [{host: '*.a.test', secret: T}]}":                "named exactly",
		"network: {http: [{host: a.test, secret: $T}]}":                   "not a variable's name",
		"setup: {http: [{host: a.test, secret: ANTHROPIC_API_KEY}]}":      "only the gateway may send",
		"setup: {env: {pass: [ANTHROPIC_API_KEY]}}":                       "must not enter",
		"setup: {env: {set: {HOME: /tmp}}}":                               "the agent's HOME",
		secret + "env: {pass: [T]}":                                       "line 2: env.pass[0]: T is the secret",
		secret + "setup: {env: {set: {T: a}}}":                            "line 2: setup.env.set.T: T is the secret",
		"setup: {http: [{host: a.test, secret: T}]}\nenv: {pass: [A, T]}": "line 2: env.pass[1]: T is the secret",
	} {
		_, err := Parse([]byte(text))
		require.ErrorContains(t, err, cause, text)
	}
}

func TestFloorsHoldHTTPEntries(t *testing.T) {
	const read = "network: {http: [{host: a.test, paths: [/a/**], secret: T}, {host: a.test, methods: [POST], paths: [/b]}]}"
	for _, c := range []struct{ floor, run, breach string }{
		{read, read, ""},
		{read, "setup: {run: x, http: [{host: 'A.test:443', methods: [get], paths: [/a/*/c], secret: T, header: authorization}]}", ""},
		{read, "network: {http: [{host: a.test, paths: [/a/b]}]}", ""},
		{read, "network: {http: [a.test]}", "more than are listed"},
		{read, "network: {http: [{host: a.test, methods: [POST], paths: [/a/b]}]}", "more than are listed"},
		{read, "network: {http: [{host: a.test, methods: [POST], paths: [/b], secret: T}]}", "the secret T is not named"},
		{read, "network: {http: [{host: a.test, paths: [/a], secret: U}]}", "the secret U is not named"},
		{read, "network: {http: [{host: a.test, paths: [/a], secret: T, header: X-Key}]}", "the secret T is not named"},
		{read, "network: {allow: [a.test]}", "listed only under http"},
		{read, "setup: {run: x, allow: ['a.test:8443']}", "listed only under http"},
		{read, "network: {http: [b.test]}", "b.test is not listed"},
		{read, "setup: {env: {pass: [T]}}", "T is a secret that stays outside"},
		{"limits: {cpus: 1}", "network: {http: [a.test]}", ""},
		{"limits: {cpus: 1}", "network: {http: ['localhost:80']}", "is not listed"},
		{"limits: {cpus: 1}", "network: {http: [{host: a.test, secret: T}]}", "the secret T is not named"},
		{"network: {allow: [a.test]}", "network: {http: [{host: a.test, methods: [PUT]}]}", ""},
		{"network: {allow: ['*.test'], http: [a.test]}", "network: {allow: ['*.test'], http: [a.test]}", ""},
		{"network: {allow: ['*.test'], http: [a.test]}", "network: {allow: ['*.test']}", "listed only under http"},
		{"setup: {http: [a.test]}", "network: {http: [a.test]}", "is not listed"},
		{"env: {pass: [A]}", "setup: {env: {pass: [A]}}", ""},
		{"env: {pass: [A]}", "setup: {env: {pass: [B]}}", "B is not listed"},
		{"env: {set: {A: a}}", "setup: {env: {set: {B: a}}}", "is not listed"},
		{"setup: {env: {pass: [A]}}", "env: {pass: [A]}", "A is not listed"},
	} {
		_, err := onFloors(t, t.TempDir(), c.run, c.floor)
		if c.breach == "" {
			assert.NoError(t, err, c)
		} else {
			assert.ErrorContains(t, err, c.breach, c)
		}
	}
}

// drawHosts gives a policy that is often within another, since both draw on the same entries.
func drawHosts(t *rapid.T, allow, http []string) string {
	some := func(items []string) string {
		return "[" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(items), 0, 2).Draw(t, "items"), ", ") + "]"
	}
	return fmt.Sprintf("network: {allow: %s, http: %s}\nsetup: {run: x, allow: %s, http: %s}",
		some(allow), some(http), some(allow), some(http))
}

// grants lists what a policy does with a request, as the runner decides it: "pass", and each secret with its header.
func grants(r reach, host hostrule.Host, port uint16, method, path string) (granted []string) {
	if !r.http.Reads(hostrule.Rule{Host: host, Port: port}) && r.allow.Allows(host, port) {
		return []string{"pass", "tunnel"}
	}
	for _, rule := range r.http.For(host, port).Passing(method, path) {
		granted = append(granted, "pass")
		if rule.Secret != "" {
			granted = append(granted, rule.Secret+rule.Header)
		}
	}
	return granted
}

func TestNoRequestOrSecretGetsPastAFloor(t *testing.T) {
	dir := t.TempDir()
	allow := []string{"a.test", "'*.test'", "'a.test:22'"}
	http := []string{
		"a.test", "'*.test'", "{host: 'a.test:443', paths: [/a/**]}", "{host: a.test, methods: [GET, POST], paths: [/a/*]}",
		"{host: a.test, secret: T}", "{host: a.test, paths: [/a/b], secret: T}", "{host: a.test, secret: T, header: X-Key}",
	}
	compared := 0
	rapid.Check(t, func(t *rapid.T) {
		floor := drawHosts(t, allow, http)
		for range 5 {
			p, err := onFloors(t, dir, drawHosts(t, allow, http), floor)
			if err != nil {
				require.ErrorContains(t, err, "goes past the floor")
				continue
			}
			compared++
			for _, setup := range []bool{false, true} {
				requireNoMoreGranted(t, p.reach(setup), p.Floors()[0].reach(setup))
			}
		}
	})
	assert.Greater(t, compared, 10)
}

func requireNoMoreGranted(t *rapid.T, run, floor reach) {
	for _, host := range []hostrule.Host{"a.test", "b.test"} {
		for _, port := range []uint16{22, 80, 443} {
			for _, request := range [][2]string{{"GET", "/"}, {"GET", "/a/b"}, {"GET", "/a/b/c"}, {"POST", "/a/b"}, {"POST", "/"}} {
				most := grants(floor, host, port, request[0], request[1])
				for _, granted := range grants(run, host, port, request[0], request[1]) {
					require.True(t, slices.Contains(most, granted), "%s for %s:%d %s", granted, host, port, request)
				}
			}
		}
	}
}
