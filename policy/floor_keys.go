package policy

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

// floorKeys says what each key of the policy means in a floor. A key stands for
// all below it. A test holds that none is missing.
var floorKeys = []struct {
	class func(j *joiner, key string)
	keys  []string
}{
	{ceiling, []string{"limits.cpus", "limits.memory", "limits.pids", "limits.tmp", "limits.disk", "limits.timeout"}},
	{ceiling, []string{"agent.max_turns", "agent.max_budget_usd", "agent.max_tokens"}},
	{highestMode, []string{"agent.mode"}},
	{namedImage, []string{"image"}},
	{fixed, []string{"agent.model", "agent.version", "workdir.copy"}},
	{noMoreVariables, []string{"env.pass", "env.set", "setup.env.pass", "setup.env.set"}},
	{noMore, []string{"network.server_tools", "workdir.unprotect", "permissions.allow"}},
	{noMore, []string{"packages", "agent.instructions", "agent.skills", "agent.subagents", "agent.mcp_servers", "services"}},
	{noMoreTools, []string{"agent.tools"}},
	{noMoreHosts, []string{"network.allow", "setup.allow"}},
	{noMoreRequests, []string{"network.http", "setup.http"}},
	{namedRanges, []string{"network.private_ranges"}},
	{namedApprover, []string{"permissions.approver"}},
	{addedRules, []string{"permissions.deny", "permissions.ask"}},
	{addedRedactions, []string{"hooks.redact"}},
	{addedContext, []string{"hooks.context"}},
	{addedHooks, []string{"hooks.custom"}},
	{addedGate, []string{"hooks.gate"}},
	{func(*joiner, string) {}, []string{"version", "setup.cache"}},
	{sameOrNone, []string{"setup.run", "workdir.cwd", "agent.output_schema"}},
}

// joiner puts a run's policy on its floors. It never writes into a list of the run's, which others share.
type joiner struct {
	// asked is the policy as it was given, and run what is made of it.
	asked, run *Policy
	floors     []*Policy
	// floor is the one being joined.
	floor    *Policy
	breaches []error
}

func (j *joiner) join() {
	for _, j.floor = range j.floors {
		for _, row := range floorKeys {
			for _, key := range row.keys {
				row.class(j, key)
			}
		}
		j.secretsStayOutside()
	}
	j.fitDefaults()
}

// fail notes that the run's value at a key goes past the floor's key.
func (j *joiner) fail(at, floorKey, format string, args ...any) {
	mistake := breach(j.floor, floorKey, at+": "+fmt.Sprintf(format, args...))
	if mistake.Line = j.run.Line(at); mistake.Line > 0 {
		mistake.File = j.run.File
	}
	if len(j.breaches) < yamlfile.MaxProblems {
		j.breaches = append(j.breaches, mistake)
	}
}

// lists reports whether the floor has a key, also with nothing under it.
func (j *joiner) lists(key string) bool { return j.floor.Line(key) > 0 }

// valueAt returns the field of a key such as "limits.cpus".
func valueAt(p *Policy, key string) (value reflect.Value, field yamlfile.Field) {
	value = reflect.ValueOf(p).Elem()
	for name := range strings.SplitSeq(key, ".") {
		fields := yamlfile.Fields(value.Type())
		field = fields[slices.IndexFunc(fields, func(f yamlfile.Field) bool { return f.Name == name })]
		value = value.Field(field.Index)
	}
	return value, field
}

// ceiling is a number that the run may only lower.
func ceiling(j *joiner, key string) {
	number := func(v reflect.Value) float64 { return v.Convert(reflect.TypeFor[float64]()).Float() }
	own, field := valueAt(j.run, key)
	most, _ := valueAt(j.floor, key)
	usual, _ := valueAt(&Policy{Limits: defaultLimits}, key)
	asked, _ := valueAt(j.asked, key)
	show := func(v reflect.Value) string {
		if field.Size {
			return size(v.Int())
		}
		return fmt.Sprint(v)
	}
	switch {
	case most.IsZero():
	case !asked.IsZero():
		if number(asked) > number(most) {
			j.fail(key, key, "%s is more than %s", show(asked), show(most))
		}
	case own.IsZero() && (usual.IsZero() || number(usual) > number(most)), number(own) > number(most):
		own.Set(most)
	}
}

// fitDefaults keeps a default for /tmp that a floor has lowered within the memory, as Fit does.
func (j *joiner) fitDefaults() {
	if limits := &j.run.Limits; j.asked.Limits.Tmp == 0 && limits.Memory > 0 {
		limits.Tmp = min(limits.Tmp, limits.Memory/2)
	}
}

func highestMode(j *joiner, key string) {
	if own, most := j.run.Agent.Mode, j.floor.Agent.Mode; most != "" && slices.Index(modes, own) > slices.Index(modes, most) {
		j.fail(key, key, "%s is above %s", own, most)
	}
}

// sameOrNone is a value of which the run may have no other than the floor's.
func sameOrNone(j *joiner, key string) {
	own, _ := valueAt(j.run, key)
	wanted, _ := valueAt(j.floor, key)
	if !wanted.IsZero() && !own.IsZero() && !own.Equal(wanted) {
		j.fail(key, key, "%v is not %v", own, wanted)
	}
}

// fixed is sameOrNone, where the floor's value also replaces the default.
func fixed(j *joiner, key string) {
	sameOrNone(j, key)
	if own, _ := valueAt(j.run, key); own.IsZero() {
		wanted, _ := valueAt(j.floor, key)
		own.Set(wanted)
	}
}

// noMore is a list or a mapping of which the run may have only what the floor has, if the floor has the key.
func noMore(j *joiner, key string) {
	if j.lists(key) {
		j.onlyListed(key, key, key)
	}
}

// onlyListed fails each of the run's entries at key that the floor has at none of the keys listedAt.
func (j *joiner) onlyListed(key, floorKey string, listedAt ...string) {
	own, _ := valueAt(j.run, key)
	for index, item := range own.Seq2() {
		found := false
		for _, at := range listedAt {
			listed, _ := valueAt(j.floor, at)
			for name, other := range listed.Seq2() {
				found = found || spelled(item) == spelled(other) && (own.Kind() != reflect.Map || name.Equal(index))
			}
		}
		switch {
		case found:
		case own.Kind() == reflect.Map:
			j.fail(yamlfile.Join(key, index.String()), floorKey, "this entry is not listed")
		default:
			j.fail(yamlfile.Index(key, int(index.Int())), floorKey, "%s is not listed", spelled(item))
		}
	}
}

// spelled writes an item so that equal ones read the same. It leaves out a rule's reason.
func spelled(item reflect.Value) string {
	if rule, ok := reflect.TypeAssert[Rule](item); ok {
		return rule.Rule
	}
	if item.Kind() == reflect.String {
		return item.String()
	}
	var keys strings.Builder
	writeKeys(&keys, "", item)
	return keys.String()
}

// noMoreTools also narrows the default, which is every tool.
func noMoreTools(j *joiner, key string) {
	listed := j.floor.Agent.Tools
	switch {
	case !j.lists(key):
	case j.asked.Agent.Tools != nil:
		noMore(j, key)
	case j.run.Agent.Tools == nil:
		j.run.Agent.Tools = append([]string{}, listed...)
	default:
		unlisted := func(tool string) bool { return !slices.Contains(listed, tool) }
		j.run.Agent.Tools = slices.DeleteFunc(slices.Clone(j.run.Agent.Tools), unlisted)
	}
}

func namedRanges(j *joiner, key string) {
	for i, entry := range j.run.Network.PrivateRanges {
		own, _ := hostrule.ParseRange(entry)
		holds := func(listed string) bool {
			outer, _ := hostrule.ParseRange(listed)
			return outer.Bits() <= own.Bits() && outer.Contains(own.Addr())
		}
		if !slices.ContainsFunc(j.floor.Network.PrivateRanges, holds) {
			j.fail(yamlfile.Index(key, i), key, "%s is a private range that is not listed", entry)
		}
	}
}

func namedApprover(j *joiner, key string) {
	if own := j.run.Permissions.Approver.Run; own != "" && own != j.floor.Permissions.Approver.Run {
		j.fail(key, key, "an approver runs on the host, and this one is not named")
	}
}
