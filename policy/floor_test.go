package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

// onFloors joins a policy and floors, each of which starts on its second line.
func onFloors(t require.TestingT, dir, run string, floors ...string) (*Policy, error) {
	var files []string
	for i, content := range append([]string{run}, floors...) {
		files = append(files, filepath.Join(dir, fmt.Sprint(i, ".yaml")))
		require.NoError(t, os.WriteFile(files[i], []byte("version: 1\n"+content), 0o644))
	}
	p, err := Load(files[0])
	require.NoError(t, err)
	return p.WithFloors(files[1:]...)
}

func TestEveryKeyHasAMeaningInAFloor(t *testing.T) {
	var classed []string
	for _, row := range floorKeys {
		classed = append(classed, row.keys...)
	}
	var keys []string
	var walk func(key string, typ reflect.Type)
	walk = func(key string, typ reflect.Type) {
		if slices.Contains(classed, key) || typ.Kind() != reflect.Struct {
			keys = append(keys, key)
			return
		}
		for _, field := range yamlfile.Fields(typ) {
			walk(yamlfile.Join(key, field.Name), typ.Field(field.Index).Type)
		}
	}
	walk("", reflect.TypeFor[Policy]())
	assert.ElementsMatch(t, keys, classed, "give each key one class in floorKeys, and its row in docs/floors.md")
}

const hostHook = "hooks: {custom: [{event: Stop, run: notify, where: host}]}"

func TestABreachNamesBothLines(t *testing.T) {
	for _, c := range [][2]string{
		{"limits: {memory: 1g}", "limits: {memory: 1025m}"},
		{"limits: {cpus: 1}", "limits: {cpus: 1.5}"},
		{"limits: {timeout: 1m}", "limits: {timeout: 61s}"},
		{"agent: {max_budget_usd: 1}", "agent: {max_budget_usd: 2}"},
		{"agent: {mode: dontAsk}", "agent: {mode: default}"},
		{"agent: {model: a}", "agent: {model: b}"},
		{"agent: {tools: [Read]}", "agent: {tools: [Read, Bash]}"},
		{"agent: {mcp_servers: {a: {command: x}}}", "agent: {mcp_servers: {a: {command: y}}}"},
		{"image: a", "image: b"},
		{"env: {pass: []}", "env: {pass: [A]}"},
		{"env: {pass: }", "env: {pass: [A]}"},
		{"network: {server_tools: []}", "network: {server_tools: [web_search]}"},
		{"network: {allow: []}", "setup: {run: x, allow: [a.test]}"},
		{"setup: {allow: [a.test]}", "network: {allow: [a.test]}"},
		{"network: {allow: [a.test]}", "network: {allow: ['*.a.test']}"},
		{"network: {allow: ['*.a.test']}", "network: {allow: [a.test]}"},
		{"network: {allow: ['a.test:443']}", "network: {allow: [a.test]}"},
		{"network: {private_ranges: [10.1.0.0/16]}", "network: {private_ranges: [10.0.0.0/8]}"},
		{"permissions: {approver: a}", "permissions: {approver: b}"},
		{"permissions: {deny: [Read(*.a), Read(!x.a)]}", "permissions: {deny: [Read(*.b), Read(!y.a)]}"},
		{"hooks: {custom: [{event: Stop, run: notify}]}", hostHook},
	} {
		dir := t.TempDir()
		_, err := onFloors(t, dir, c[1], c[0])
		require.Error(t, err, c)
		assert.Regexp(t, "^"+dir+`/0.yaml: line 2: .* goes past the floor \(`+dir+`/1.yaml: line 2\)`, err.Error(), c)
	}
}

func TestWhatReachesTheHostMustBeNamed(t *testing.T) {
	const floor = "permissions: {ask: [Bash]}"
	for _, run := range []string{
		hostHook, "permissions: {approver: a}", "network: {allow: ['localhost:5432']}", "network: {private_ranges: [10.0.0.0/8]}",
		"hooks: {custom: [{event: PermissionRequest, run: approve}]}",
	} {
		_, err := onFloors(t, t.TempDir(), run, floor)
		require.ErrorContains(t, err, "goes past the floor", run)
		_, err = onFloors(t, t.TempDir(), run, run)
		require.NoError(t, err, run)
	}
	_, err := onFloors(t, t.TempDir(), "", floor, hostHook)
	require.ErrorContains(t, err, "2.yaml: line 2: hooks.custom[0]: this hook runs on the host")
	_, err = onFloors(t, t.TempDir(), "", hostHook, floor)
	require.NoError(t, err)
}

func TestWhatAFloorMakesOfAPolicy(t *testing.T) {
	for _, c := range [][3]string{
		{"network: {allow: [a.test]}\nenv: {pass: [A]}\nagent: {mode: auto}\npermissions: {approver: a}", "", ""},
		{"limits: {memory: 1g, pids: 9999}\nagent: {max_turns: 5}", "", "limits: {memory: 1g}\nagent: {max_turns: 5}"},
		{"limits: {memory: 1g, tmp: 900m}", "limits: {memory: 512m}", "limits: {memory: 512m, tmp: 256m}"},
		{"network: {allow: ['*.a.test']}", "network: {allow: ['B.a.test:443', '*.c.a.test']}", "="},
		{"limits: {cpus: 4}", "network: {allow: [a.test]}\nenv: {pass: [A]}", "="},
		{"agent: {tools: [Read]}\nworkdir: {copy: true}", "", "agent: {tools: [Read]}\nworkdir: {copy: true}"},
		{"hooks: {gate: lint}", "hooks: {gate: 'exit 0 #'}", `hooks: {gate: "bash --norc -c 'exit 0 #' && bash --norc -c lint"}`},
		{"hooks: {redact: [a], context: A}", "hooks: {redact: [b, a], context: B}", `hooks: {redact: [a, b], context: "A\n\nB"}`},
		{
			"hooks: {custom: [{event: PreToolUse, run: f}, {event: Stop, run: g}]}", "hooks: {custom: [{event: Stop, run: h}]}",
			"hooks: {custom: [{event: Stop, run: g}, {event: Stop, run: h}, {event: PreToolUse, run: f}]}",
		},
	} {
		got, err := onFloors(t, t.TempDir(), c[1], c[0])
		require.NoError(t, err, c)
		want, err := Parse([]byte(strings.Replace(c[2], "=", c[1], 1)))
		require.NoError(t, err)
		assert.Equal(t, want.Digest(), got.Digest(), "%q gave %+v", c, got)
		again, err := got.WithFloors()
		require.NoError(t, err)
		assert.Equal(t, got.Digest(), again.Digest(), c)
	}
}

func TestAFloorCannotBeShakenOff(t *testing.T) {
	dir := t.TempDir()
	p, err := onFloors(t, dir, "", "permissions: {deny: [Bash]}\nhooks: {gate: lint}\nagent: {mode: plan}")
	require.NoError(t, err)
	stripped := *p
	stripped.Permissions.Deny = nil
	stripped.Hooks.Gate = Gate{}
	again, err := stripped.WithFloors()
	require.NoError(t, err)
	assert.Equal(t, p.Digest(), again.Digest())

	t.Setenv(floorVariable, filepath.Join(dir, "1.yaml"))
	p, err = new(Policy).WithFloors()
	require.NoError(t, err)
	mode, err := p.CapMode(ModeBypass)
	assert.Equal(t, ModePlan, mode)
	require.ErrorContains(t, err, "1.yaml: line 4")

	require.NoError(t, os.WriteFile(filepath.Join(dir, "bad.yaml"), []byte("permissions: {deny: [Raed(a)]}"), 0o644))
	for _, file := range []string{"", dir, filepath.Join(dir, "none.yaml"), filepath.Join(dir, "bad.yaml")} {
		_, err = new(Policy).WithFloors(file)
		require.ErrorContains(t, err, "floor", file)
	}
}

func drawPolicy(t *rapid.T) string {
	list := func(items ...string) string {
		return "[" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(items), 0, 4).Draw(t, "items"), ", ") + "]"
	}
	paths := []string{"Read(*.env)", "Read(a.env)", "Read(!a.env)", "Read(d/**)", "Read(!d/**)", "Read(!*)", "Bash(rm *)"}
	hosts := []string{"a.test", "'*.a.test'", "b.a.test", "'b.a.test:443'", "'a.test:22'"}
	lines := []string{"permissions: {deny: " + list(paths...) + ", ask: " + list(paths...) + "}"}
	for _, line := range []string{
		"network: {allow: " + list(hosts...) + "}",
		"setup: {allow: " + list(hosts...) + "}",
		"env: {pass: " + list("A", "B") + "}",
		fmt.Sprintf("limits: {pids: %d}", rapid.IntRange(900, 1100).Draw(t, "pids")),
		"agent: {mode: " + string(rapid.SampledFrom(modes).Draw(t, "mode")) + "}",
	} {
		if rapid.IntRange(0, 2).Draw(t, "has") == 0 {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n")
}

func decide(t *rapid.T, p *Policy, call rules.Call) rules.Verdict {
	var config rules.Config
	for _, r := range p.Permissions.Deny {
		config.Deny = append(config.Deny, rules.Entry(r))
	}
	for _, r := range p.Permissions.Ask {
		config.Ask = append(config.Ask, rules.Entry(r))
	}
	set, err := rules.NewSet(config)
	require.NoError(t, err)
	return set.Decide(call).Verdict
}

func opens(host hostrule.Host, port uint16, lists ...[]string) bool {
	list, _ := hostrule.ParseList(slices.Concat(lists...))
	return list.Allows(host, port)
}

func TestWhateverAFloorForbidsStaysForbidden(t *testing.T) {
	dir := t.TempDir()
	joined := 0
	rapid.Check(t, func(t *rapid.T) {
		p, err := onFloors(t, dir, drawPolicy(t), rapid.SliceOfN(rapid.Custom(drawPolicy), 1, 2).Draw(t, "floors")...)
		if err != nil {
			require.ErrorContains(t, err, "goes past the floor")
			return
		}
		joined++
		own, err := Load(p.File)
		require.NoError(t, err)
		for _, alone := range append(slices.Clone(p.Floors()), own) {
			for _, path := range []string{"a.env", "b.env", "d/a.env", "d/x", "x"} {
				call := rules.Call{Tool: "Read", Path: "/workspace/" + path}
				require.GreaterOrEqual(t, decide(t, p, call), decide(t, alone, call), path)
			}
		}
		for _, floor := range p.Floors() {
			requireWithin(t, p, floor)
		}
	})
	assert.Positive(t, joined)
}

func requireWithin(t *rapid.T, p, floor *Policy) {
	limits, err := p.Limits.Fit(2, 8<<30)
	require.NoError(t, err)
	require.True(t, floor.Limits.Pids == 0 || limits.Pids <= floor.Limits.Pids)
	mode, _ := p.CapMode(ModeBypass)
	if most := slices.Index(modes, floor.Agent.Mode); most >= 0 {
		require.LessOrEqual(t, max(slices.Index(modes, mode), slices.Index(modes, p.Agent.Mode)), most)
	}
	if floor.Env.Pass != nil {
		require.Subset(t, floor.Env.Pass, p.Env.Pass)
	}
	if floor.Network.Allow == nil && floor.Setup.Allow == nil {
		return
	}
	for _, host := range []hostrule.Host{"a.test", "b.a.test", "c.a.test"} {
		for _, port := range []uint16{22, 80, 443} {
			require.True(t, !opens(host, port, p.Network.Allow) || opens(host, port, floor.Network.Allow))
			require.True(t, !opens(host, port, p.Setup.Allow) || opens(host, port, floor.Network.Allow, floor.Setup.Allow))
		}
	}
}
